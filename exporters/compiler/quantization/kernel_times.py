"""Estimates the time of one op as it stands, in nanoseconds on the CPU on which `kernel_table` was measured."""

import itertools
import math
from typing import NamedTuple

from ..ir import ops
from ..ir.op import Op
from ..ir.values import Value
from .kernel_table import TIMES

LANES = 16  # kernels work on about so many channels at once, however few there are
_DOT_PRODUCT = 8  # and an 8-bit convolution reads so many
_DEPTHWISE_TAPS = 25  # XNNPACK computes a larger window as one small convolution for each channel
_JOINED_OPERANDS = 5  # the most that XNNPACK concatenates
_UNLISTED = (400.0, 2.0, 0.0, 0.1)  # a plain loop, as most of LiteRT's own kernels are


class Terms(NamedTuple):
    """What an op does. The table has a time for one of each."""

    calls: int
    elements: int
    runs: int  # of its inner loop after the first, or for a product the weights that it loads
    products: int  # multiply-adds, or the values that its windows cover


def kernel_time(op: Op) -> float:
    """The op's time. For an op that XNNPACK leaves to LiteRT, that includes leaving XNNPACK and returning to it."""
    if not op.inputs or not op.outputs:
        return _UNLISTED[0]
    by_type = TIMES.get(kernel_name(op), {})
    dtype = (op.result if isinstance(op, ops.Quantize) else op.x).dtype
    times = by_type.get({"uint8": "int8", "int32": "float32"}.get(dtype, dtype), _UNLISTED)
    return sum(time * count for time, count in zip(times, terms(op), strict=True))


def lookup_time(result: Value) -> float:
    """The time for looking up each element in a table, which is how XNNPACK computes an 8-bit LOGISTIC."""
    call, element, *_ = TIMES[ops.Logistic.builtin]["int8"]
    return call + element * result.size


def kernel_name(op: Op) -> str:
    """The op's row in the table. Forms of an op that get another kernel have rows of their own."""
    match op:
        case ops.DepthwiseConv2D() if op.depth_multiplier > 1 or math.prod(op.weights.shape[1:3]) > _DEPTHWISE_TAPS:
            return f"{op.name} by groups"
        case ops.BatchMatMul() if op.y.quantization and op.y.quantization.zero_point:
            return f"{op.name} asymmetric"
        case ops.StridedSlice() if op.strides.is_constant and set(op.strides.integers) != {1}:
            return f"{op.name} strided"
        case ops.Concatenation() if len(op.inputs) > _JOINED_OPERANDS:
            return f"{op.name} of many"
        case ops.LeakyRelu() if op.x.quantization and abs(op.alpha) * op.x.quantized.scale < _least_step(op):
            return ops.Prelu.builtin  # XNNPACK refuses so flat a slope, and LiteRT's two kernels are alike
    return op.name


def terms(op: Op) -> Terms:
    """Counts what the op does."""
    computed = [value.size for value in op.inputs if not value.is_constant]
    written = sum(value.size for value in op.outputs)
    if isinstance(op, ops.Layer | ops.BatchMatMul):
        weights, depth = op.weights if isinstance(op, ops.Layer) else op.y, max(op.result.shape[-1], 1)
        if isinstance(op, ops.DepthwiseConv2D) and kernel_name(op) != op.name:
            depth = op.depth_multiplier
        lanes = _filled(depth, LANES)
        products = op.multiply_adds() * lanes
        if isinstance(op, ops.Conv2D) and op.x.dtype == "int8":
            products *= _filled(weights.shape[-1], _DOT_PRODUCT)
        return Terms(1, round(written * lanes), weights.size, round(products))
    elements = written if op.result.size and isinstance(op, ops.Move) else max([written, *computed])
    window = math.prod(op.window) * written if isinstance(op, ops.Pool2D) else 0
    return Terms(1, elements, max(elements // max(_run_length(op), 1) - 1, 0), window)


def _filled(count: int, width: int) -> float:
    """The factor by which a count grows when it is filled up to a multiple of the width."""
    return math.ceil(count / width) * width / max(count, 1)


def _least_step(op: Op) -> float:
    return op.result.quantized.scale / 256


def _run_length(op: Op) -> int:
    """How many elements the op's inner loop goes through without a jump."""
    shape = op.result.shape
    match op:
        case ops.Binary():
            axes = [sizes for sizes in zip(*(_padded(v, len(shape)) for v in op.inputs), strict=True) if max(sizes) > 1]
            groups = itertools.groupby(reversed(axes), key=lambda sizes: [size > 1 for size in sizes])
            return next((math.prod(map(max, run)) for _, run in groups), 1)
        case ops.Elementwise() | ops.Reshape() | ops.Squeeze() | ops.ExpandDims():
            return op.result.size
        case ops.Gather() | ops.Unpack():
            return math.prod(op.x.shape[op.axis :][1:])
        case ops.Pack():
            return math.prod(shape[op.axis :][1:])
        case ops.Concatenation():
            return math.prod(shape[op.axis :]) // len(op.inputs)
        case ops.Slice() | ops.Split() | ops.SplitV() | ops.StridedSlice() if op.x.rank == len(shape):
            cut = max((axis for axis, size in enumerate(op.x.shape) if size != shape[axis]), default=0)
            return math.prod(shape[-1 if kernel_name(op) != op.name else cut :])
        case ops.Reduction() | ops.ArgReduction() | ops.SpaceToDepth():
            shape = op.x.shape
    return math.prod(shape[-1:])


def _padded(value: Value, rank: int) -> list[int]:
    return [1] * (rank - value.rank) + value.shape
