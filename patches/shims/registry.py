"""Applies the shims that this toolchain needs."""

import contextlib
from collections.abc import Iterable, Iterator
from types import ModuleType

from . import onnx2tf_max_pool, onnx2tf_sample_download, onnx2tf_top_k, onnx_helper_float_casts

GRAPHSURGEON = (onnx_helper_float_casts,)
# graphsurgeon's comes first, since onnx2tf cannot be imported without it.
ONNX2TF = (*GRAPHSURGEON, onnx2tf_sample_download, onnx2tf_top_k, onnx2tf_max_pool)


def name_of(shim: ModuleType) -> str:
    return shim.__name__.rpartition(".")[2]


@contextlib.contextmanager
def shimmed(shims: Iterable[ModuleType]) -> Iterator[list[str]]:
    """Gives the names of those that were applied."""
    with contextlib.ExitStack() as stack:
        active = []
        for shim in shims:
            if shim.needed():
                stack.enter_context(shim.applied())
                active.append(name_of(shim))
        yield active
