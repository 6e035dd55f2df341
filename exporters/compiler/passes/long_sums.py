"""Splits sums that have too many terms for one of LiteRT's kernels.

In float, a kernel adds its terms one by one, so its rounding error grows with their number. A normalization over a
large map then magnifies that. In integers, the terms could overflow the accumulator.
"""

import math
from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.builder import Builder
from ..ir.dims import is_open
from ..ir.values import Quantization, Value
from .accumulators import overflows, reach
from .base import rewrite
from .sizes import has_fixed_sizes

_FLOAT_TERMS = 2**12  # so many equal ones lose about 2e-5 of their sum
_INTEGER_TERMS = 2**15  # so many 16-bit values fit, and so many products of two 8-bit ones


@rewrite(ops.Mean, ops.Sum, exact=False)
def reduce_in_steps(builder: Builder, op: ops.Reduction) -> None:
    """Shortens the longest reduced axis until the op itself has few enough terms left.

    Before: x [1, 256, 256, 8] ─ MEAN(1, 2)
    After:  x ─ MEAN(1) ─ [1, 1, 256, 8] ─ MEAN(1, 2)
    """
    if not op.axes.is_constant or not op.x.has_fixed_shape:
        return
    x, most = op.x, _INTEGER_TERMS if op.x.quantization else _FLOAT_TERMS
    while math.prod(x.shape[axis] for axis in op.reduced_axes()) > most:
        axis = max(op.reduced_axes(), key=x.shape.__getitem__)
        x = (_along if x.shape[axis] <= most else _in_blocks)(builder, type(op), x, axis)
    if builder.ops:
        builder.add(replace(op, inputs=[x, op.axes]), op.result)


@rewrite(ops.Mean, ops.Sum, exact=False)
def reduce_open_axes_in_turn(builder: Builder, op: ops.Reduction) -> None:
    """Reduces one open axis at a time in float, since the caller may make them all long.

    Before: x [1, height, width, 8] ─ MEAN(1, 2)
    After:  x ─ MEAN(1) ─ [1, 1, width, 8] ─ MEAN(1, 2)
    """
    x = op.x
    for axis in [axis for axis in op.reduced_axes() if is_open(x.dims[axis])][:-1] * (x.dtype == "float32"):
        x = builder.add(type(op)([x, builder.constant([axis])], keep_dims=True))
    if builder.ops:
        builder.add(replace(op, inputs=[x, op.axes]), op.result)


def _along(builder: Builder, kind: type[ops.Reduction], x: Value, axis: int) -> Value:
    gain = x.shape[axis] if kind is ops.Sum else 1
    return builder.add(kind([x, builder.constant([axis])], keep_dims=True), _widened(x, gain))


def _in_blocks(builder: Builder, kind: type[ops.Reduction], x: Value, axis: int) -> Value:
    """Reduces blocks of an axis to one value each. Zeros fill up the last, which a mean then has to make up for."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    blocks = -(-length // (each := math.isqrt(length)))
    if missing := blocks * each - length:
        x = builder.add(ops.Pad([x, builder.constant([[0, missing * (other == axis)] for other in range(x.rank)])]))
    x = _along(builder, kind, builder.reshape(x, [math.prod(before), blocks, each, math.prod(after)]), 2)
    x, gain = builder.reshape(x, [*before, blocks, *after]), blocks * each / length
    return (
        x if kind is ops.Sum or not missing else builder.add(ops.Mul([x, builder.scalar(gain, x)]), _widened(x, gain))
    )


def _widened(x: Value, gain: float) -> Quantization | None:
    """The quantization that holds so many times the values of x."""
    return x.quantization and x.quantization.with_scale(x.quantization.scales[0] * gain)


@rewrite(ops.BatchMatMul, exact=False, requires=[has_fixed_sizes])
def multiply_in_parts(builder: Builder, op: ops.BatchMatMul) -> None:
    """Multiplies slices of the shared axis, and adds the products up. Each may be as large as the whole.

    Before: x, y ─ BATCH_MATMUL
    After:  x[..., :n], y[..., :n, :] ─ BATCH_MATMUL ─┬─ ADD
            x[..., n:], y[..., n:, :] ─ BATCH_MATMUL ─┘
    """
    result, axes = op.result, (-2 if op.adj_x else -1, -1 if op.adj_y else -2)
    wide = Quantization(result.dtype, result.quantized.scales * reach(result) / np.iinfo(result.dtype).max)
    length, products = op.x.shape[axes[0]], []
    for start in range(0, length, _INTEGER_TERMS):
        count = min(_INTEGER_TERMS, length - start)
        parts = [builder.slice(x, axis, start, count) for x, axis in zip(op.inputs, axes, strict=True)]
        products.append(builder.add(replace(op, inputs=parts), wide))
    total, *others = products
    for product in others:
        total = builder.add(ops.Add([total, product]), result if product == others[-1] else None)


split_float_sums = reduce_in_steps.where(lambda op: op.result.dtype == "float32")
SPLIT_INTEGER_SUMS = reduce_in_steps.where(overflows), multiply_in_parts.where(overflows)
