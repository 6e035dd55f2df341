"""Rules that compute constants ahead of time, and drop or merge ops that only move values."""

from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.dims import broadcast, is_fixed_at, is_open, is_same_shape, product
from ..ir.op import Op
from ..ir.values import Value
from ..tflite.running import Session
from .peephole import Editor, rule

LARGEST_GROWN_CONSTANT = 2**20  # in elements
_NEUTRAL: dict[type[Op], int] = {ops.Add: 0, ops.Sub: 0, ops.Mul: 1, ops.Div: 1}
# If one of these has as many elements in its only result as in x, they are the same ones in the same order.
_ORDER_KEEPING = (
    *(ops.Squeeze, ops.ExpandDims, ops.Concatenation, ops.Pack, ops.Unpack, ops.Split, ops.SplitV, ops.Slice, ops.Tile),
    *(ops.BroadcastTo, ops.Padding, ops.Mean, ops.Sum, ops.ReduceMax, ops.ReduceMin),
)


@rule(Op)
def fold_constants(editor: Editor, op: Op) -> list[Value] | None:
    """Runs an op whose inputs are all constant, unless that would undo compression or make the file much larger.

    Before: constant ─ SQRT ─ op
    After:  constant ─ op
    """
    if not all(v.is_constant and not v.holds_open_sizes for v in op.inputs) or isinstance(op, ops.Dequantize):
        return None
    if not all(value.has_fixed_shape for value in op.outputs) or (
        isinstance(op, ops.Windowed) and op.pads != ops.NO_PADS
    ):
        return None
    given, made = (sum(value.size for value in side) for side in (op.inputs, op.outputs))
    if made > max(given, LARGEST_GROWN_CONSTANT):
        return None
    try:
        results = Session(editor.graph.excerpt([op], [], op.outputs)).run([])
    except (RuntimeError, ValueError):  # LiteRT has no such kernel, and another writer may have one
        return None
    return [editor.constant(data, value.dtype) for data, value in zip(results, op.outputs, strict=True)]


@rule(ops.Binary)
def simplify_operands(editor: Editor, op: ops.Binary) -> Value | None:
    """Puts a constant second and without leading axes of length 1, and leaves repeating to the op's own broadcasting.

    Before: constant [1, 1, 8], x ─ MUL      x, (y [4, 1] ─ TILE ─ [4, 8]) ─ DIV
    After:  x, constant [8] ─ MUL            x, y ─ DIV
    """
    x, y = op.inputs
    if x.is_constant and not y.is_constant and isinstance(op, ops.Add | ops.Mul | ops.Extremum):
        x, y = y, x
    if isinstance(op, ops.Arithmetic) and y.is_constant and 0 < y.rank <= x.rank and y.shape[0] == 1:
        y = editor.constant(y.constant[0], y.dtype)
    if isinstance(op, ops.Arithmetic) and op.result.rank <= 4:
        x = _before_repeating(editor, x, y)
        y = _before_repeating(editor, y, x)
    return None if [x, y] == op.inputs else editor.rebuild(replace(op, inputs=[x, y]), op.result)


def _before_repeating(editor: Editor, value: Value, other: Value) -> Value:
    if not (op := editor.writer(value, ops.Tile) or editor.writer(value, ops.BroadcastTo)):
        return value
    is_broadcast = all(size in (1, full) for size, full in zip(op.x.dims[::-1], value.dims[::-1], strict=False))
    return op.x if is_broadcast and broadcast(op.x.dims, other.dims) == broadcast(value.dims, other.dims) else value


@rule(Op)
def remove_identity(editor: Editor, op: Op) -> Value | None:
    """Drops an op whose result is its input.

    Before: x ─ MUL(1) ─ ADD(0) ─ CAST to its own type ─ RESHAPE to its own shape ─ op
    After:  x ─ op
    """
    match op:
        case ops.Arithmetic() if not op.activation and op.y.is_constant:
            is_identity = bool((op.y.constant == _NEUTRAL[type(op)]).all())
        case ops.Transpose() if op.permutation.is_constant:
            is_identity = op.permutation.integers == list(range(op.x.rank))
        case _:
            is_identity = isinstance(op, ops.Reshape | ops.Cast | ops.Resize) and op.x.dtype == op.result.dtype
    return op.x if is_identity and is_same_shape(op.x.dims, op.result.dims) else None


@rule(Op)
def move_as_reshape(editor: Editor, op: Op) -> Value | None:
    """Writes an op that leaves every element in its place as a RESHAPE, which merges with its neighbours.

    Before: x [1, 1, 1, 8] ─ TRANSPOSE ─ [1, 8, 1, 1]
    After:  x ─ RESHAPE
    """
    match op:
        case ops.Transpose() if op.permutation.is_constant:
            long_axes = [axis for axis in op.permutation.integers if not is_fixed_at(op.x.dims[axis], 1)]
            keeps_order = long_axes == sorted(long_axes)
        case ops.StridedSlice() if op.strides.is_constant:
            keeps_order = min(op.strides.integers, default=1) > 0
        case _:
            keeps_order = isinstance(op, _ORDER_KEEPING) and len(op.outputs) == 1 and not op.activation
    if keeps_order and product(op.x.dims) == product(op.result.dims) != 0 and sum(map(is_open, op.result.dims)) < 2:
        return editor.reshape(op.x, op.result.dims)
    return None


@rule(ops.Reshape, ops.Transpose)
def merge_moves(editor: Editor, op: ops.Move) -> Value | None:
    """Makes one op of two reshapes, or of two transposes.

    Before: x ─ RESHAPE ─ RESHAPE ─ TRANSPOSE ─ TRANSPOSE
    After:  x ─ RESHAPE ─ TRANSPOSE
    """
    match editor.writer(op.x, Op), op:
        case ops.Reshape(x=x), ops.Reshape():
            return editor.rebuild(replace(op, inputs=[x, *op.inputs[1:]]), op.result)
        case ops.Transpose(x=x, permutation=inner), ops.Transpose(permutation=outer):
            if inner.is_constant and outer.is_constant:
                return editor.transpose(x, np.take(inner.constant, outer.constant).tolist())
    return None


SIMPLIFICATIONS = fold_constants, simplify_operands, remove_identity, move_as_reshape, merge_moves
