"""Tells planning, which may not use the reader, whether and how a .tflite file is quantized."""

import contextlib
import mmap
import struct
from collections import Counter
from pathlib import Path

from ...planner.source import Quantized
from ...records.quantization import Kernels
from .tables import Table

# Positions of fields, and values, in TFLite's schema.
_OPERATOR_CODES, _SUBGRAPHS, _TENSORS, _INPUTS, _OUTPUTS, _TYPE, _QUANTIZATION, _SCALES = 1, 2, 0, 1, 2, 1, 4, 2
_FLOAT32, _UINT8, _INT16, _INT8 = 0, 3, 7, 9
_CUSTOM, _FUSED_LSTM, _QUANTIZE = 32, 44, 114


def read_quantized(path: Path) -> Quantized | None:
    """Returns None for a float file. A damaged one is left for the reader to explain."""
    with (
        contextlib.suppress(OSError, ValueError, IndexError, struct.error),
        path.open("rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return _quantized(Table.root(content)) if content[4:8] == b"TFL3" else None
    return None


def _quantized(model: Table) -> Quantized | None:
    subgraphs, codes = model.tables(_SUBGRAPHS), {code.byte(0) for code in model.tables(_OPERATOR_CODES)}
    tensors = [tensor for each in subgraphs for tensor in each.tables(_TENSORS)]
    if not (types := Counter(tensor.byte(_TYPE) for tensor in tensors if _has_scale(tensor))):
        return None
    if _QUANTIZE not in codes and not any(_has_scale(tensors[index]) for index in subgraphs[0].integers(_INPUTS)):
        return Quantized("tflite_dynamic")
    if types[_INT16] > types[_INT8] + types[_UINT8]:
        return Quantized("tflite_int16x8")
    # The fused LSTM would keep its state between runs. Early files have uint8 weights, which only these NPUs prefer.
    kernels = set() if _FUSED_LSTM in codes else set(Kernels)
    if types[_UINT8] > types[_INT8]:
        kernels &= {Kernels.vela, Kernels.edgetpu}
    ends = sum(len(each.integers(side)) for each in subgraphs for side in (_INPUTS, _OUTPUTS))
    if _CUSTOM in codes or sum(tensor.byte(_TYPE) == _FLOAT32 for tensor in tensors) > ends:
        kernels -= {Kernels.edgetpu}  # whose target needs float ops cut off
    return Quantized("tflite_int8", frozenset(kernels))


def _has_scale(tensor: Table) -> bool:
    return tensor.byte(_TYPE) != _FLOAT32 and bool(
        (given := tensor.table(_QUANTIZATION)) and any(given.floats(_SCALES))
    )
