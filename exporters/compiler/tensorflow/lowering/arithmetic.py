"""Element-wise ops of several operands, which work in any axis order. Keyword arguments are ONNX's attributes."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .tensors import LaidOut, aligned, constant


def broadcast(function: Callable[..., Any], *operands: LaidOut) -> LaidOut:
    tensors, order = aligned(operands)
    if len(order) > 5:
        return LaidOut(_with_fewer_axes(function, tensors), order)
    if all(operand.is_constant for operand in operands):
        with tf.init_scope():  # so that the result stays a constant while tracing
            return LaidOut(np.asarray(function(*tensors)), order)
    # The converter fuses a constant into a layer only if it has no leading axes of length 1. It would also fuse one
    # that widens the result, and get that wrong.
    full = np.broadcast_shapes(*(tuple(t.shape) for t in tensors))
    if any(tuple(t.shape) == full for t in tensors if not isinstance(t, np.ndarray)):
        tensors = [_without_leading_ones(t) if isinstance(t, np.ndarray) else t for t in tensors]
    return LaidOut(function(*tensors), order)


def _with_fewer_axes(function: Callable[..., Any], tensors: list[Any]) -> Any:
    """Kernels broadcast over five axes at most, so neighbours that broadcast alike are merged."""
    full = np.broadcast_shapes(*(tuple(t.shape) for t in tensors))
    long = [axis for axis, size in enumerate(full) if size != 1]
    runs = [list(run) for _, run in itertools.groupby(long, lambda axis: [t.shape[axis] == 1 for t in tensors])]
    merged = [tf.reshape(t, [math.prod(t.shape[axis] for axis in run) for run in runs]) for t in tensors]
    return tf.reshape(function(*merged), full)


def _without_leading_ones(array: np.ndarray) -> np.ndarray:
    return array.reshape(next((array.shape[axis:] for axis, size in enumerate(array.shape) if size != 1), ()))


def _pairwise(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    return lambda *operands: functools.reduce(functools.partial(broadcast, function), operands)


add, subtract, multiply, maximum = map(_pairwise, (tf.add, tf.subtract, tf.multiply, tf.maximum))


def scaled(x: LaidOut, factor: float) -> LaidOut:
    return x if factor == 1 else multiply(x, constant(factor))


def select(condition: LaidOut, x: LaidOut, y: LaidOut) -> LaidOut:
    if x.dtype == bool:  # TFLite does not select among booleans
        return broadcast(lambda c, a, b: tf.logical_and(c, a) | tf.logical_and(tf.logical_not(c), b), condition, x, y)
    return broadcast(tf.where, condition, x, y)


def _product(x: LaidOut, y: LaidOut) -> LaidOut:
    """Models multiply by 0 to keep an unused input. The converter would leave a float CAST of the constant behind."""
    if x.dtype.kind == "i" and any(factor.is_constant and not factor.constant.any() for factor in (x, y)):
        return constant(np.zeros(np.broadcast_shapes(tuple(x.shape), tuple(y.shape))), x.dtype)
    return multiply(x, y)


def _divide_integers(x: Any, y: Any) -> Any:
    """ONNX rounds towards zero. TFLite rounds downwards, and in 32 bits only."""
    a, b = tf.cast(x, tf.int32), tf.cast(y, tf.int32)
    return tf.cast(tf.where((a < 0) == (b < 0), a // b, -(-a // b)), x.dtype)


def _divide(x: LaidOut, y: LaidOut) -> LaidOut:
    if x.dtype.kind in "iu":
        return broadcast(_divide_integers, x, y)
    if y.is_constant:  # integer kernels multiply, but do not divide
        with np.errstate(divide="ignore", over="ignore"):
            return multiply(x, y.like(np.asarray(1 / y.tensor)))
    return broadcast(tf.divide, x, y)


def _truncated_remainder(x: Any, y: Any) -> Any:
    size = tf.math.floormod(tf.maximum(x, -x), tf.maximum(y, -y))
    return tf.where(x < 0, -size, size)


def _modulo(x: LaidOut, y: LaidOut, *, fmod: int = 0) -> LaidOut:
    return broadcast(_truncated_remainder if fmod else tf.math.floormod, x, y)


# Unlike POW, these have integer kernels.
_ROOTS = {0.5: tf.sqrt, -0.5: tf.math.rsqrt}


def power(x: LaidOut, y: LaidOut) -> LaidOut:
    if y.is_constant and y.size == 1 and y.rank <= x.rank:
        if (exponent := y.constant.item()) in (1, 2, 3, 4):
            return x.like(functools.reduce(tf.multiply, [x.tensor] * int(exponent)))
        if exponent in _ROOTS and x.dtype.kind == "f":
            return x.like(_ROOTS[exponent](x.tensor))
    working = np.float32 if "f" in (x.dtype.kind, y.dtype.kind) else np.int32  # all that TFLite has
    return broadcast(tf.pow, x.cast(working), y.cast(working)).cast(x.dtype)


def _clip(x: LaidOut, low: LaidOut | None = None, high: LaidOut | None = None) -> LaidOut:
    # No integer range could hold a limit that stands for "none".
    low, high = (None if y and y.is_constant and abs(y.constant.item()) > 3e38 else y for y in (low, high))
    is_fixed = low and high and low.is_constant and high.is_constant and x.dtype.kind == "f"
    if is_fixed and low and high and (low.constant, high.constant) == (0, 6):
        return x.like(tf.nn.relu6(x.tensor))
    x = maximum(x, low) if low else x
    return broadcast(tf.minimum, x, high) if high else x


def _prelu(x: LaidOut, slope: LaidOut) -> LaidOut:
    if slope.is_constant and slope.size == 1 and x.dtype.kind == "f" and 0 <= slope.constant.item() <= 1:
        return x.like(tf.nn.leaky_relu(x.tensor, slope.constant.item()))
    if x.rank > 4:  # more than PRELU takes
        return add(x.like(tf.nn.relu(x.tensor)), multiply(x.like(tf.minimum(x.tensor, 0)), slope))
    (tensor, slopes), order = aligned([x, slope])
    if x.rank > 1 and slopes.shape[0] == 1:  # the converter makes one PRELU of just this form
        slopes = slopes[0]
    return LaidOut(tf.nn.relu(tensor) + tf.multiply(-slopes, tf.nn.relu(-tensor)), order)


def _equal(x: LaidOut, y: LaidOut) -> LaidOut:
    return broadcast(tf.equal, *(t.cast(np.int32) if t.dtype == bool else t for t in (x, y)))


def _bits_in_both(x: Any, y: Any) -> Any:
    """TFLite has only XOR, and x + y is their XOR plus twice their AND. Halving first leaves room for the carry."""
    a, b = x // 2, y // 2
    return a + b - tf.bitwise.bitwise_xor(a, b) + (x % 2) * (y % 2)


def _bitwise(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    def apply(x: LaidOut, y: LaidOut) -> LaidOut:
        if x.dtype != np.int32:
            raise NotImplementedError(f"TFLite has no bitwise ops for {x.dtype}")
        return broadcast(function, x, y)

    return apply


def _shift(x: LaidOut, by: LaidOut, *, direction: bytes) -> LaidOut:
    def shifted(value: Any, count: Any) -> Any:
        count = tf.where(count < 0, 32, tf.minimum(count, 32))  # either way, every bit is shifted out
        if direction == b"RIGHT":
            return tf.bitwise.right_shift(value, tf.minimum(count, 31))
        return value * tf.gather((1 << np.arange(33, dtype=np.int64)).astype(np.int32), count)

    return _bitwise(shifted)(x, by)


OPS: dict[str, Callable[..., Any]] = {
    "Add": add,
    "And": _pairwise(tf.logical_and),
    "BitShift": _shift,
    "BitwiseAnd": _bitwise(_bits_in_both),
    "BitwiseOr": _bitwise(lambda x, y: tf.bitwise.bitwise_xor(x, y) + _bits_in_both(x, y)),
    "BitwiseXor": _bitwise(tf.bitwise.bitwise_xor),
    "Clip": _clip,
    "Div": _divide,
    "Equal": _equal,
    "Greater": _pairwise(tf.greater),
    "GreaterOrEqual": _pairwise(tf.greater_equal),
    "Less": _pairwise(tf.less),
    "LessOrEqual": _pairwise(tf.less_equal),
    "Max": maximum,
    "Mean": lambda *operands: scaled(add(*operands), 1 / len(operands)),
    "Min": _pairwise(tf.minimum),
    "Mod": _modulo,
    "Mul": _product,
    "Or": _pairwise(tf.logical_or),
    "Pow": power,
    "PRelu": _prelu,
    "Sub": subtract,
    "Sum": add,
    "Where": select,
    "Xor": _pairwise(lambda x, y: tf.logical_or(x, y) & ~tf.logical_and(x, y)),
}
