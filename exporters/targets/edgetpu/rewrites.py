"""Ops that the Edge TPU lacks, written with ops that it has.

LiteRT's reference kernels give the same integers, except for the passes that say `exact=False`.
"""

import math
from dataclasses import replace

import numpy as np

from ...compiler.ir import ops
from ...compiler.ir.builder import Builder
from ...compiler.ir.op import Activation
from ...compiler.ir.values import Quantization
from ...compiler.passes.base import rewrite

_GELU_SLOPE = 1.702  # x * sigmoid(1.702 x) stays within 0.021 of GELU


@rewrite(ops.LeakyRelu)
def leaky_relu_as_prelu(builder: Builder, op: ops.LeakyRelu) -> None:
    """Makes the slope an operand.

    Before: x ─ LEAKY_RELU
    After:  x ─ PRELU, with alpha for every channel
    """
    if 1 <= op.x.rank <= 4:  # the limit of the PRELU kernel
        alpha = builder.scalar(op.alpha, op.x, [1] * (op.x.rank - 2) + op.x.shape[-1:])
        builder.add(ops.Prelu([op.x, alpha]), op.result)


@rewrite(ops.Relu0To1)
def unit_clamp_as_two_clamps(builder: Builder, op: ops.Relu0To1) -> None:
    """Clamps from below, and then from above.

    Before: x ─ RELU_0_TO_1
    After:  x ─ RELU ─ RELU_N1_TO_1
    """
    builder.add(ops.ReluN1To1([builder.add(ops.Relu([op.x]), op.result.quantization)]), op.result)


@rewrite(ops.SplitV)
def split_v_as_slices(builder: Builder, op: ops.SplitV) -> None:
    """Cuts out each part by itself.

    Before: x ─ SPLIT_V
    After:  x ─ SLICE, for each result
    """
    if op.axis.is_constant:
        (axis,), start = op.axis.integers, 0
        for part in op.outputs:
            start += builder.slice(op.x, axis, start, part.shape[axis], part).shape[axis]


@rewrite(ops.Unpack)
def unpack_as_slices(builder: Builder, op: ops.Unpack) -> None:
    """Cuts out each index by itself.

    Before: x ─ UNPACK
    After:  x ─ SLICE ─ RESHAPE, for each result
    """
    for index, part in enumerate(op.outputs):
        builder.reshape(builder.slice(op.x, op.axis, index, 1), part)


@rewrite(ops.Gather)
def gather_as_slice(builder: Builder, op: ops.Gather) -> None:
    """Takes a constant run of indices as a slice.

    Before: x ─ GATHER [1, 2, 3]
    After:  x ─ SLICE, and a RESHAPE unless the indices have one axis
    """
    if not op.indices.is_constant or op.batch_dims or op.x.quantization != op.result.quantization:
        return
    picked = op.indices.integers
    if picked and picked[0] >= 0 and np.all(np.diff(picked) == 1):
        run = builder.slice(op.x, op.axis, picked[0], len(picked), op.result if op.indices.rank == 1 else None)
        if run != op.result:
            builder.reshape(run, op.result)


@rewrite(ops.Squeeze)
def squeeze_as_reshape(builder: Builder, op: ops.Squeeze) -> None:
    """Drops an inner axis by reshaping.

    Before: x [1, 64, 1, 4] ─ SQUEEZE to [1, 64, 4]
    After:  x ─ RESHAPE
    """
    if not squeezes_only_leading_axes(op):
        builder.reshape(op.x, op.result)


def squeezes_only_leading_axes(op: ops.Squeeze) -> bool:
    return op.x.shape[op.x.rank - op.result.rank :] == op.result.shape


@rewrite(ops.PadV2)
def padv2_as_pad(builder: Builder, op: ops.PadV2) -> None:
    """Pads with zeros. Any other value is then put on the border by a mask that lets the inside through.

    Before: x ─ PADV2
    After:  x ─ PAD ─ MINIMUM or MAXIMUM with the mask
    """
    quantization = op.result.quantized
    if not (op.paddings.is_constant and op.fill.is_constant and op.fill.quantization == quantization):
        return
    (fill,), widths, limits = op.fill.integers, op.paddings.constant, np.iinfo(quantization.dtype)
    if fill == quantization.zero_point:
        builder.add(ops.Pad([op.x, op.paddings]), op.result)
        return
    kind, neutral = (ops.Minimum, limits.max) if fill < quantization.zero_point else (ops.Maximum, limits.min)
    inside = [size if width.any() else 1 for size, width in zip(op.x.shape, widths, strict=True)]
    mask = builder.constant(np.pad(np.full(inside, neutral), widths, constant_values=fill), quantization)
    builder.add(kind([builder.add(ops.Pad([op.x, op.paddings]), quantization), mask]), op.result)


@rewrite(ops.Convolution)
def equalise_dilation(builder: Builder, op: ops.Convolution) -> None:
    """Gives both axes one dilation. The rest of it becomes zeros between the taps, or nothing along a side of 1.

    Before: x ─ CONV_2D 3x3, with dilations (1, 3)
    After:  x ─ CONV_2D 3x7, with dilations (1, 1)
    """
    (down, across), weights = op.dilations, op.weights
    if down == across or not weights.is_constant:
        return
    filters, height, width, depth = weights.shape
    if height == 1 or width == 1:
        shared = across if height == 1 else down
    else:
        shared = math.gcd(down, across)
        down, across = down // shared, across // shared
        shape = filters, (height - 1) * down + 1, (width - 1) * across + 1, depth
        spread = np.full(shape, weights.quantized.zero_point)
        spread[:, ::down, ::across] = weights.constant
        weights = builder.constant(spread, weights.quantized)
    equalised = replace(op, inputs=list(op.inputs), dilations=(shared, shared))
    equalised.weights = weights
    builder.add(equalised, op.result)


@rewrite(ops.HardSwish, exact=False)
def hard_swish_as_product(builder: Builder, op: ops.HardSwish) -> None:
    """Multiplies x by a gate, which is rounded to 8 bits.

    Before: HARD_SWISH(x)
    After:  x * (RELU6(x + 3) * 1/6)
    """
    x, lowest = op.x, np.iinfo(op.x.dtype).min
    shifted = ops.Add([x, builder.scalar(3, x)], activation=Activation.relu6)
    clamped = builder.add(shifted, Quantization(x.dtype, 6 / 255, lowest))
    gate = builder.add(ops.Mul([clamped, builder.scalar(1 / 6, x)]), Quantization(x.dtype, 1 / 255, lowest))
    builder.add(ops.Mul([x, gate]), op.result)


@rewrite(ops.Gelu, exact=False)
def gelu_as_sigmoid_product(builder: Builder, op: ops.Gelu) -> None:
    """Multiplies x by a sigmoid, which is rounded to 8 bits.

    Before: GELU(x)
    After:  x * LOGISTIC(1.702 * x)
    """
    x, quantization = op.x, op.x.quantized
    product = ops.Mul([x, builder.scalar(_GELU_SLOPE, x)])
    steeper = builder.add(product, quantization.with_scale(quantization.scales[0] * _GELU_SLOPE))
    gate = builder.add(ops.Logistic([steeper]), Quantization(x.dtype, 1 / 256, np.iinfo(x.dtype).min))
    builder.add(ops.Mul([x, gate]), op.result)
