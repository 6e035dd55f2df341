"""Lets onnx2tf convert TopK under NumPy 2.4 and later.

It calls int() on ONNX's one-element K, and NumPy answers "only 0-dimensional arrays can be converted to Python
scalars". Delete it when onnx2tf/ops/TopK.py no longer does that.
"""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

from .probe import source_of


def needed() -> bool:
    import numpy as np

    try:
        with warnings.catch_warnings(action="ignore"):
            int(np.ones(1))
    except TypeError:
        return "int(k_tensor)" in source_of("onnx2tf", "ops/TopK.py")
    return False


@contextlib.contextmanager
def applied() -> Iterator[None]:
    import onnx_graphsurgeon as gs
    from onnx2tf.ops import TopK

    original = TopK.make_node

    def make_node(*, graph_node: Any, **arguments: Any) -> None:
        count = graph_node.inputs[1]
        if isinstance(count, gs.Constant):  # a new one, since other nodes may share the old
            graph_node.inputs[1] = gs.Constant(f"{count.name}_scalar", count.values.reshape(()))
        original(graph_node=graph_node, **arguments)

    with mock.patch.object(TopK, "make_node", make_node):
        yield
