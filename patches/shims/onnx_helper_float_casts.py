"""Gives onnx.helper back two functions that onnx-graphsurgeon 0.5 needs at import.

onnx 1.20 removed them: "module 'onnx.helper' has no attribute 'float32_to_bfloat16'". Delete it when graphsurgeon
0.5 is no longer supported.
"""

import contextlib
from collections.abc import Iterator
from unittest import mock

from .probe import source_of


def needed() -> bool:
    exporter = source_of("onnx_graphsurgeon", "exporters/onnx_exporter.py")
    relies_on_them = "onnx.helper.float32_to_bfloat16" in exporter and "except AttributeError" not in exporter
    return relies_on_them and "def float32_to_bfloat16" not in source_of("onnx", "helper.py")


@contextlib.contextmanager
def applied() -> Iterator[None]:
    import onnx.helper

    with mock.patch.multiple(
        onnx.helper, create=True, float32_to_bfloat16=float32_to_bfloat16, float32_to_float8e4m3=float32_to_float8e4m3
    ):
        yield


def float32_to_bfloat16(value: float) -> int:
    """The bits of the nearest bfloat16, ties to even."""
    import ml_dtypes
    import numpy as np

    return int(np.float32(value).astype(ml_dtypes.bfloat16).view(np.uint16))


def float32_to_float8e4m3(value: float, fn: bool = True, uz: bool = False) -> int:
    """The bits of the nearest float8, ties to even. Values beyond its range saturate, as ONNX specifies."""
    import ml_dtypes
    import numpy as np

    kind = ml_dtypes.float8_e4m3fnuz if uz else ml_dtypes.float8_e4m3fn
    largest = np.float32(ml_dtypes.finfo(kind).max)
    return int(np.clip(np.float32(value), -largest, largest).astype(kind).view(np.uint8))
