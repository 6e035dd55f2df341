"""Ops on tensors with many axes, written as ops on at most four. All of them need fixed sizes."""

import math
from collections.abc import Sequence
from dataclasses import replace

from ..ir import ops
from ..ir.builder import Builder
from ..ir.op import Op
from ..ir.values import Value
from .base import rewrite

_MOST_AXES = 4


def _grouped(builder: Builder, x: Value, shape: Sequence[int], *cuts: int) -> Value:
    """Reshapes x, whose elements lie as in `shape`, to one axis for each run of axes between the cuts."""
    bounds = zip((0, *cuts), (*cuts, len(shape)), strict=True)
    return builder.reshape(x, [math.prod(shape[start:stop]) for start, stop in bounds])


@rewrite(ops.Transpose)
def transpose_in_steps(builder: Builder, op: ops.Transpose) -> None:
    """Brings one run of axes at a time to its place.

    Before: x [1, 8, 8, 2, 6] ─ TRANSPOSE (0, 1, 2, 4, 3)
    After:  x ─ RESHAPE [64, 2, 6, 1] ─ TRANSPOSE (0, 2, 1, 3) ─ RESHAPE
    """
    if op.x.rank <= _MOST_AXES or not op.permutation.is_constant:
        return
    x, sizes = op.x, op.x.shape
    wanted = [axis % x.rank for axis in op.permutation.integers if sizes[axis] != 1]
    order = sorted(wanted)
    for place, axis in enumerate(wanted):
        if (start := order.index(axis)) == place:
            continue
        stop = start + 1
        while stop < len(order) and order[stop] == wanted[place + stop - start]:
            stop += 1
        x = builder.transpose(_grouped(builder, x, [sizes[each] for each in order], place, start, stop), [0, 2, 1, 3])
        order[place:stop] = order[start:stop] + order[place:start]
    builder.reshape(x, op.result)


@rewrite(ops.Slice, ops.StridedSlice)
def slice_in_steps(builder: Builder, op: ops.Move) -> None:
    """Slices one axis at a time.

    Before: x [1, 3, 8, 8, 6] ─ STRIDED_SLICE of the last axis
    After:  x ─ RESHAPE [192, 6, 1] ─ STRIDED_SLICE ─ RESHAPE
    """
    if op.x.rank <= _MOST_AXES or not op.result.size or not all(value.is_constant for value in op.inputs[1:]):
        return
    x, shape = op.x, op.x.shape
    if isinstance(op, ops.Slice):
        kept = [range(start, start + size) for start, size in zip(op.begin.integers, op.result.shape, strict=True)]
    else:
        assert isinstance(op, ops.StridedSlice)
        entries = (entry for entry in op.index() if entry is not None)
        slices = (entry if isinstance(entry, slice) else slice(entry, entry + 1 or None) for entry in entries)
        kept = [range(size)[entry] for size, entry in zip(shape, slices, strict=True)]
    for axis, rows in enumerate(kept):
        if rows != range(shape[axis]):
            bounds = map(builder.constant, ([0, rows.start, 0], [0, rows.stop, 0], [1, rows.step, 1]))
            to_the_end = 0b111 if rows.stop < 0 else 0b101  # going backwards, no index stands for "past the first"
            x = _grouped(builder, x, shape, axis, axis + 1)
            x, shape[axis] = builder.add(ops.StridedSlice([x, *bounds], end_mask=to_the_end)), len(rows)
    builder.reshape(x, op.result)


@rewrite(ops.Pad, ops.PadV2)
def pad_in_steps(builder: Builder, op: ops.Padding) -> None:
    """Pads one axis at a time.

    Before: x [1, 3, 8, 8, 6] ─ PAD of the second axis
    After:  x ─ RESHAPE [1, 1, 3, 384] ─ PAD ─ RESHAPE
    """
    if op.x.rank <= _MOST_AXES or not op.paddings.is_constant:
        return
    x, shape = op.x, op.x.shape
    for axis, ends in enumerate(op.paddings.constant.tolist()):
        if any(ends):
            x = _grouped(builder, x, shape, 0, axis, axis + 1)
            x = builder.add(replace(op, inputs=[x, builder.constant([[0, 0], [0, 0], ends, [0, 0]]), *op.inputs[2:]]))
            shape[axis] += sum(ends)
    builder.reshape(x, op.result)


@rewrite(ops.L2Normalization, ops.FullyConnected)
def rows_as_matrix(builder: Builder, op: Op) -> None:
    """Merges all axes but the last, for an op that works on each row by itself.

    Before: x [1, 3, 8, 8, 6] ─ L2_NORMALIZATION
    After:  x ─ RESHAPE [192, 6] ─ L2_NORMALIZATION ─ RESHAPE
    """
    if op.result.rank > 2:
        rows = _grouped(builder, op.x, op.x.shape, op.x.rank - 1)
        builder.reshape(builder.add(replace(op, inputs=[rows, *op.inputs[1:]]), op.result.quantization), op.result)


@rewrite(ops.BatchMatMul)
def product_over_one_batch(builder: Builder, op: ops.BatchMatMul) -> None:
    """Merges the batch axes, if each operand has either all of them or a single matrix.

    Before: BATCH_MATMUL of [2, 3, 4, 5, 6] and [2, 3, 4, 6, 7]
    After:  BATCH_MATMUL of [24, 5, 6] and [24, 6, 7], between RESHAPEs
    """
    counts = {math.prod(value.shape[:-2]) for value in (op.x, op.y, op.result)}
    if op.result.rank > _MOST_AXES and len(counts - {1}) <= 1:
        merged = [_grouped(builder, value, value.shape, value.rank - 2, value.rank - 1) for value in op.inputs]
        builder.reshape(builder.add(replace(op, inputs=merged), op.result.quantization), op.result)
