"""Ops that old runtimes, TFLite Micro or an NPU lack, written with ones that they have."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...patches.graph.erf_polynomial import LIMIT, POLYNOMIAL
from ..ir import ops
from ..ir.builder import Builder
from ..ir.op import Activation, Op
from ..ir.values import Quantization, Value
from .base import rewrite

_TANH_GELU = (0.044715 * math.sqrt(2 / math.pi), math.sqrt(2 / math.pi))
_FUNCTIONS: dict[type[Op], Callable[[np.ndarray], np.ndarray]] = {
    ops.Abs: np.abs,
    ops.Cos: np.cos,
    ops.Elu: lambda x: np.where(x < 0, np.expm1(x), x),
    ops.Exp: np.exp,
    ops.Gelu: lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    ops.Log: np.log,
    ops.Relu0To1: lambda x: np.clip(x, 0, 1),
    ops.ReluN1To1: lambda x: np.clip(x, -1, 1),
    ops.Rsqrt: lambda x: 1 / np.sqrt(x),
    ops.Sin: np.sin,
    ops.Sqrt: np.sqrt,
}


@rewrite(*_FUNCTIONS)
def function_as_table(builder: Builder, op: Op) -> None:
    """Looks an int8 function up in a table of its 256 results. Old kernels cast only unsigned bytes to indices.

    Before: x ─ GELU
    After:  x ─ QUANTIZE to uint8 ─ CAST to int32 ─ GATHER from the table
    """
    if op.x.dtype == "int8" and op.x.quantization:
        unsigned = builder.add(ops.Quantize([op.x]), op.x.quantization.retyped("uint8"))
        _look_up(builder, op, builder.add(ops.Cast([unsigned]), "int32"))


@rewrite(*_FUNCTIONS)
def function_as_signed_table(builder: Builder, op: Op) -> None:
    """Looks an int8 function up in a table, for TFLite Micro, which casts only signed bytes.

    Before: x ─ GELU
    After:  x ─ CAST to int32 ─ ADD 128 ─ GATHER from the table
    """
    if op.x.dtype == "int8" and op.x.quantization:
        _look_up(builder, op, builder.binary(ops.Add, builder.add(ops.Cast([op.x]), "int32"), 128))


def _look_up(builder: Builder, op: Op, indices: Value) -> None:
    x = (np.arange(-128, 128) - op.x.quantized.zero_point) * op.x.quantized.scale
    with np.errstate(all="ignore"):
        if isinstance(op, ops.Gelu) and op.approximate:
            y = x * (1 + np.tanh(x * np.polyval(_TANH_GELU, x * x))) / 2
        else:
            y = _FUNCTIONS[type(op)](x)
        table = builder.constant(op.result.quantized.quantize(np.nan_to_num(y)), op.result.quantized)
    builder.add(ops.Gather([table, indices]), op.result)


@rewrite(ops.Gelu, exact=False)
def gelu_as_tanh(builder: Builder, op: ops.Gelu) -> None:
    """Writes either form of a float GELU with TANH and a polynomial P.

    Before: GELU(x)
    After:  x / 2 * (1 + TANH(u * P(u * u))), where u is x, or for the exact form x / sqrt(2) within limits
    """
    if op.x.dtype != "float32":
        return
    binary, u = builder.binary, op.x
    if not op.approximate:
        u = binary(ops.Maximum, binary(ops.Minimum, binary(ops.Mul, u, 0.5**0.5), LIMIT), -LIMIT)
    first, second, *others = _TANH_GELU if op.approximate else POLYNOMIAL
    square = binary(ops.Mul, u, u)
    series = binary(ops.Add, binary(ops.Mul, square, first), second)
    for coefficient in others:
        series = binary(ops.Add, binary(ops.Mul, series, square), coefficient)
    gate = builder.add(ops.Tanh([binary(ops.Mul, series, u)]))
    binary(ops.Mul, binary(ops.Mul, op.x, 0.5), binary(ops.Add, gate, 1), op.result)


@rewrite(ops.Relu0To1, ops.ReluN1To1)
def clamp_as_bounds(builder: Builder, op: ops.Clip) -> None:
    """Applies the two bounds of a float clamp one after the other.

    Before: x ─ RELU_0_TO_1
    After:  x ─ MINIMUM 1 ─ MAXIMUM 0
    """
    if op.x.dtype == "float32":
        low, high = op.bounds
        builder.binary(ops.Maximum, builder.binary(ops.Minimum, op.x, high), low, op.result)


@rewrite(ops.TransposeConv, ops.Pool2D, ops.Concatenation)
def unfuse_activation(builder: Builder, op: Op) -> None:
    """Gives a fused activation an op of its own, or drops it if the result's integers saturate within its bounds.

    Before: x ─ TRANSPOSE_CONV with RELU
    After:  x ─ TRANSPOSE_CONV ─ RELU
    """
    if not (clip := ops.CLIPS.get(op.activation)):
        return
    plain, quantization = replace(op, inputs=list(op.inputs)), op.result.quantization
    plain.activation = Activation.none
    if quantization and clip.bounds[0] <= quantization.bounds[0] and quantization.bounds[1] <= clip.bounds[1]:
        builder.add(plain, op.result)
    else:
        unclamped = builder.add(plain, builder.value(op.result.dims, quantization or op.result.dtype))
        builder.add(clip([unclamped]), op.result)


@rewrite(ops.Tile, ops.BroadcastTo)
def repeat_as_concatenation(builder: Builder, op: Op) -> None:
    """Repeats a tensor by joining it to itself. Doubling keeps the number of operands small.

    Before: x ─ TILE 5 times
    After:  a = CONCATENATION(x, x), and then CONCATENATION(a, a, x)
    """
    x, full = op.x, op.result.shape
    if not all(value.is_constant for value in op.inputs if value != x) or not op.result.size:
        return
    if x.rank < len(full):
        x = builder.reshape(x, [1] * (len(full) - x.rank) + x.shape)
    for axis in reversed(range(len(full))):
        unit = x
        for digit in f"{full[axis] // unit.shape[axis]:b}"[1:]:
            joined = ops.Concatenation([x, x, *[unit] * int(digit)], axis=axis)
            x = builder.add(joined, op.result if list(joined.result_shape()) == full else None)
    if x != op.result:
        builder.reshape(x, op.result)


@rewrite(ops.MirrorPad)
def mirror_pad_as_slices(builder: Builder, op: ops.MirrorPad) -> None:
    """Copies the mirrored rows one by one.

    Before: x ─ MIRROR_PAD
    After:  x ─ a SLICE for each added row ─ CONCATENATION around x, for each padded axis
    """
    if not op.paddings.is_constant or op.x.quantization != op.result.quantization:
        return
    x, axes = op.x, [(axis, ends) for axis, ends in enumerate(op.paddings.constant.tolist()) if any(ends)]
    for axis, (before, after) in axes:
        rows = np.pad(np.arange(x.shape[axis]), (before, after), "symmetric" if op.is_symmetric else "reflect").tolist()
        edges = [builder.slice(x, axis, row, 1) for row in (*rows[:before], *rows[len(rows) - after :])]
        joined = ops.Concatenation([*edges[:before], x, *edges[before:]], axis=axis)
        x = builder.add(joined, op.result if axis == axes[-1][0] else None)


@rewrite(ops.DepthToSpace)
def depth_to_space_as_transpose_conv(builder: Builder, op: ops.DepthToSpace) -> None:
    """Makes each value of the result one value of x times a weight of exactly 1.

    Before: x ─ DEPTH_TO_SPACE
    After:  x ─ TRANSPOSE_CONV, with the block as its kernel and its stride
    """
    if op.x.dtype != "int8" or op.x.quantization != op.result.quantization:
        return
    block, depth = op.block_size, op.x.shape[-1]
    selection = np.eye(depth, dtype=np.int8).reshape(block, block, -1, depth).transpose(2, 0, 1, 3)
    weights = builder.constant(selection, Quantization("int8", np.ones(len(selection))))
    operands = [builder.constant(op.result.shape), weights, op.x]
    builder.add(ops.TransposeConv(operands, strides=(block, block)), op.result)


@rewrite(ops.Sum, exact=False)
def sum_as_mean(builder: Builder, op: ops.Sum) -> None:
    """Writes an int8 sum as a mean, since old kernels let a sum wrap around, and clamp a mean.

    The Edge TPU averages channels only in fours, so summed channels are padded with zeros.

    Before: x ─ SUM
    After:  x ─ PAD ─ MEAN ─ MUL by the count
    """
    x, quantization = op.x, op.result.quantization
    if op.result.dtype != "int8" or not quantization or not op.axes.is_constant:
        return
    if x.rank - 1 in op.reduced_axes() and (missing := -x.shape[-1] % 4):
        x = builder.add(ops.Pad([x, builder.constant([*[[0, 0]] * (x.rank - 1), [0, missing]])]))
    count = math.prod(x.shape[axis] for axis in op.reduced_axes())
    mean = ops.Mean([x, op.axes], keep_dims=op.keep_dims)
    averaged = builder.add(mean, quantization.with_scale(quantization.scale / count))
    builder.add(ops.Mul([averaged, builder.scalar(count, op.result)]), op.result)


@rewrite(ops.Binary)
def broadcast_over_fewer_axes(builder: Builder, op: ops.Binary) -> None:
    """Merges neighbouring axes that broadcast alike, if that leaves at most four.

    Before: MUL of [2, 4, 2, 4, 4] and [4, 2, 1, 4]
    After:  MUL of [2, 8, 4, 4] and [1, 8, 1, 4], between RESHAPEs
    """
    shapes = [[1] * (op.result.rank - value.rank) + value.shape for value in (op.x, op.y, op.result)]
    axes = [sizes for sizes in zip(*shapes, strict=True) if sizes[-1] > 1]
    runs = [list(run) for _, run in itertools.groupby(axes, key=lambda sizes: [size > 1 for size in sizes])]
    if not 0 < len(runs) <= 4 < op.result.rank:
        return
    merged = []
    for side, value in enumerate(op.inputs):
        shape = [math.prod(sizes[side] for sizes in run) for run in runs]
        if value.is_constant:
            merged.append(builder.constant(value.constant.reshape(shape), value.quantization or value.dtype))
        else:
            merged.append(builder.reshape(value, shape))
    builder.reshape(builder.add(replace(op, inputs=merged), op.result.quantization), op.result)


@rewrite(Op, exact=False)
def computed_in_float(builder: Builder, op: Op) -> None:
    """Computes an op in float whose x and result are quantized, where its integer kernel is missing or wrong.

    Before: x ─ EXP in int16
    After:  x ─ DEQUANTIZE ─ EXP ─ QUANTIZE
    """
    if not op.x.quantization:
        return
    in_float = replace(op, inputs=list(op.inputs))
    if op.x.is_constant:
        in_float.x = builder.constant(op.x.quantization.dequantize(op.x.constant), "float32")
    else:
        in_float.x = builder.add(ops.Dequantize([op.x]))
    builder.add(ops.Quantize([builder.add(in_float, builder.value(op.result.dims, "float32"))]), op.result)


@rewrite(ops.Select)
def select_as_broadcasting(builder: Builder, op: ops.Select) -> None:
    """Uses the later form of the op, which means the same if the condition has the result's shape.

    Before: SELECT(condition, x, y)
    After:  SELECT_V2(condition, x, y)
    """
    if op.condition.shape == op.result.shape:
        builder.add(ops.SelectV2(op.inputs), op.result)
