"""Rules that recognize a function that exporters spell out in several ops, and that TFLite has as one."""

import math

import numpy as np
from numpy.polynomial import Polynomial

from ..ir import ops
from ..ir.dims import is_same_shape
from ..ir.op import Activation, Op
from ..ir.values import Value
from .fusing import clip_bounds
from .peephole import Editor, rule

_INSIDE_GELU = Polynomial([0, 1, 0, 0.044715]) * math.sqrt(2 / math.pi)
_SHORTEST_LENGTH = 1e-6  # L2_NORMALIZATION divides by no less


@rule(ops.Mul, ops.Div, exact=False)
def fuse_gated_activation(editor: Editor, op: ops.Arithmetic) -> Value | None:
    """Recognizes hard swish, and GELU's approximation by tanh, with their factors in any order.

    Before: x * relu6(x + 3) / 6      0.5 * x * (1 + tanh(0.798 * (x + 0.0447 * x³)))
    After:  HARD_SWISH                GELU
    """
    coefficient, factors = _factors(editor, op.result)
    for x, gate in (factors, factors[::-1]) if len(factors) == 2 else ():
        if not (last := editor.writer(gate, Op)) or not is_same_shape(x.dims, op.result.dims):
            continue
        is_relu6 = isinstance(last, ops.Relu6) or last.activation == Activation.relu6
        if is_relu6 and _is_close(coefficient * 6, 1) and _is_close(_before_clip(editor, last, x), Polynomial([3, 1])):
            return editor.add(ops.HardSwish([x]))
        tanh = editor.writer(last.x, ops.Tanh)
        is_gate = tanh and coefficient == 0.5 and _is_close(_polynomial(editor, gate, tanh.result), Polynomial([1, 1]))
        if tanh and is_gate and _is_close(_polynomial(editor, tanh.x, x), _INSIDE_GELU):
            return editor.add(ops.Gelu([x], approximate=True))
    return None


@rule(ops.Add, ops.Sub, ops.Maximum)
def fuse_prelu(editor: Editor, op: ops.Binary) -> Value | None:
    """Recognizes a ReLU with slopes for its negative side.

    Before: relu(x) + slopes * min(x, 0)      relu(x) - slopes * relu(-x)      max(x, 0.1 * x)
    After:  PRELU                             PRELU                            LEAKY_RELU
    """
    for first, second in [op.inputs] if isinstance(op, ops.Sub) else [op.inputs, op.inputs[::-1]]:
        product, relu = editor.writer(second, ops.Mul), editor.writer(first, ops.Relu)
        if not product or not product.y.is_constant or product.activation or op.activation or first.dtype != "float32":
            continue
        slopes, part = product.y.constant * (-1 if isinstance(op, ops.Sub) else 1), editor.writer(product.x, Op)
        if isinstance(op, ops.Maximum):
            if product.x == first and not slopes.ndim and 0 < slopes < 1:
                return editor.add(ops.LeakyRelu([first], alpha=float(slopes)))
        elif relu and part and 0 < first.rank <= 4 and is_same_shape(first.dims, op.result.dims):
            is_relu = isinstance(part, ops.Relu) or part.activation == Activation.relu
            if is_relu and _is_close(_before_clip(editor, part, relu.x), Polynomial([0, -1])):
                return editor.add(ops.Prelu([relu.x, editor.constant(-slopes, "float32")]))
            if part.x == relu.x and clip_bounds(part) == (-math.inf, 0):
                return editor.add(ops.Prelu([relu.x, editor.constant(slopes, "float32")]))
    return None


@rule(ops.Div, exact=False)
def multiply_by_reciprocal_root(editor: Editor, op: ops.Div) -> Value | None:
    """Writes a normalization without its division, which integer kernels and NPUs lack.

    Before: x / sqrt(y)
    After:  x * RSQRT(y)
    """
    if not (root := editor.private_writer(op.y, ops.Sqrt)):
        return None
    return editor.add(ops.Mul([op.x, editor.add(ops.Rsqrt([root.x]))], activation=op.activation))


@rule(ops.Mul, exact=False)
def fuse_l2_normalization(editor: Editor, op: ops.Mul) -> Value | None:
    """Recognizes a division of vectors by their length. Results may differ for vectors shorter than 1e-6.

    Before: x * rsqrt(max(sum(x * x), 1e-12)), with or without the max
    After:  L2_NORMALIZATION
    """
    x, root = op.x, editor.writer(op.y, ops.Rsqrt)
    if not root or op.activation:
        return None
    floor = editor.writer(root.x, ops.Maximum)
    if floor and (not (bounds := clip_bounds(floor)) or bounds[0] > _SHORTEST_LENGTH**2 * 1.001):
        return None
    total = editor.writer((floor or root).x, ops.Sum)
    if not total or not total.keep_dims or not total.axes.is_constant or total.reduced_axes() != [x.rank - 1]:
        return None
    is_of_squares = _is_close(_polynomial(editor, total.x, x), Polynomial([0, 0, 1]))
    return editor.add(ops.L2Normalization([x])) if is_of_squares and x.rank <= 4 else None


@rule(ops.Reshape)
def repeats_as_resize(editor: Editor, op: ops.Reshape) -> Value | None:
    """Recognizes upsampling by repeating rows and columns, as Keras 3 spells it. NPUs take no tensor of five axes.

    Before: x [1, 4, 4, 8] ─ RESHAPE ─ TILE ─ RESHAPE ─ TILE ─ RESHAPE ─ [1, 8, 8, 8]
    After:  x ─ RESIZE_NEAREST_NEIGHBOR
    """
    chain, found = list[Op]([op]), None
    if op.result.rank != 4 or not op.result.has_fixed_shape or op.x.dtype != "float32":
        return None
    while isinstance(before := editor.private_writer(chain[0].x, Op), ops.Reshape | ops.ExpandDims | ops.Tile):
        if not before.x.has_fixed_shape or not all(value.is_constant for value in before.inputs[1:]):
            break
        chain.insert(0, before)
        found = before.x if _repeats_pixels(chain) else found
    size = op.result.shape[1:3]
    return found and editor.add(ops.ResizeNearestNeighbor([found, editor.constant(size)], half_pixel_centers=True))


def _repeats_pixels(chain: list[Op]) -> bool:
    """Whether these ops make a block of each pixel. It follows the position of every element through them."""
    before, after = chain[0].x.shape, chain[-1].result.shape
    if len(before) != 4 or before[::3] != after[::3] or before == after:
        return False
    moved = places = np.arange(math.prod(before), dtype=np.int32).reshape(before)
    for op in chain:
        moved = np.tile(moved, op.multiples.integers) if isinstance(op, ops.Tile) else moved.reshape(op.result.shape)
    return np.array_equal(moved, places.repeat(after[1] // before[1], 1).repeat(after[2] // before[2], 2))


def _number(value: Value) -> float | None:
    return value.constant.item() if value.is_constant and not value.rank and value.dtype == "float32" else None


def _factors(editor: Editor, value: Value, depth: int = 2) -> tuple[float, list[Value]]:
    """The value as a number times other values. Only products that nothing else reads are taken apart."""
    op = (editor.writer if depth == 2 else editor.private_writer)(value, ops.Arithmetic) if depth else None
    if isinstance(op, ops.Mul | ops.Div) and not op.activation:
        coefficient, factors = _factors(editor, op.x, depth - 1)
        if number := _number(op.y):
            return coefficient * number if isinstance(op, ops.Mul) else coefficient / number, factors
        if isinstance(op, ops.Mul):
            other, more = _factors(editor, op.y, depth - 1)
            return coefficient * other, factors + more
    return 1, [value]


def _polynomial(editor: Editor, value: Value, x: Value, depth: int = 6) -> Polynomial | None:
    """The value as a polynomial in x, if a few ops with scalar constants compute it so."""
    if (number := _number(value)) is not None:
        return Polynomial([number])
    if value == x:
        return Polynomial([0, 1])
    op = editor.writer(value, ops.Elementwise)
    return _evaluate(editor, op, x, depth - 1) if op and depth and not op.activation else None


def _before_clip(editor: Editor, op: Op, x: Value) -> Polynomial | None:
    """What a clamp, or an op's fused activation, is applied to."""
    return _polynomial(editor, op.x, x) if isinstance(op, ops.Clip) else _evaluate(editor, op, x, 2)


def _evaluate(editor: Editor, op: Op, x: Value, depth: int) -> Polynomial | None:
    if not isinstance(op, ops.Add | ops.Sub | ops.Mul | ops.Pow | ops.Neg | ops.Square):
        return None
    match op, *(_polynomial(editor, value, x, depth) for value in op.inputs):
        case ops.Neg() | ops.Square(), Polynomial() as first:
            return -first if isinstance(op, ops.Neg) else first * first
        case ops.Pow(y=power), Polynomial() as first, _ if _number(power) in (2, 3):
            return first ** int(power.constant)
        case ops.Arithmetic(), Polynomial() as first, Polynomial() as second:
            return (
                first * second if isinstance(op, ops.Mul) else first + (second if isinstance(op, ops.Add) else -second)
            )
    return None


def _is_close(found: Polynomial | float | None, wanted: Polynomial | float) -> bool:
    """Exporters write such constants with as few as six digits."""
    if found is None:
        return False
    ours, theirs = (np.array(getattr(each, "coef", each)) for each in (found, wanted))
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-5, atol=0)


PATTERNS = fuse_gated_activation, fuse_prelu, multiply_by_reciprocal_root, fuse_l2_normalization
