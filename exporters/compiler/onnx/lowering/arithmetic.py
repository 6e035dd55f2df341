"""Elementwise ops of several operands, which work in any axis order. Keyword arguments are ONNX's attributes."""

import functools
import operator
from collections.abc import Callable

import numpy as np

from ...axes import aligned
from ...ir import ops
from .tensors import NHWC, LaidOut, Operand, Step, constant, elementwise, emit, function_of, with_constants

minimum, relu, rsqrt, sqrt = map(function_of, (ops.Minimum, ops.Relu, ops.Rsqrt, ops.Sqrt))

_CLIPS: dict[tuple[float, ...], type[ops.Clip]] = {kind.bounds: kind for kind in (ops.Relu6, ops.ReluN1To1)}
_ROOTS = {0.5: sqrt, -0.5: rsqrt}  # unlike POW, these have integer kernels


def _number(x: LaidOut, beside: LaidOut) -> float | None:
    """The only element of a constant that does not widen the other tensor, or else None."""
    return x.constant.item() if x.is_constant and x.size == 1 and x.rank <= beside.rank else None


def total(*terms: LaidOut) -> LaidOut:
    """The sum of the terms."""
    return functools.reduce(operator.add, terms)


def maximum(x: LaidOut, y: Operand) -> LaidOut:
    """The larger of the two. With 0 it is a RELU, which a layer can fuse."""
    x, y = with_constants(x, y)
    return relu(x) if x.is_float and _number(y, x) == 0 else elementwise(ops.Maximum, x, y)


def clamp(x: LaidOut, low: float, high: float) -> LaidOut:
    """Limits x to a fixed range, in one op where TFLite has one."""
    if x.is_float and (low, high) in _CLIPS:
        return elementwise(_CLIPS[low, high], x)
    return minimum(maximum(x, low), high)


def select(condition: LaidOut, x: Operand, y: Operand) -> LaidOut:
    """x where the condition holds, and y elsewhere."""
    x, y = with_constants(x, y)
    if x.dtype == bool:  # TFLite does not select among booleans
        return (condition & x) | (~condition & y)
    return elementwise(ops.SelectV2, condition, x, y)


def equal(x: LaidOut, y: LaidOut) -> LaidOut:
    """Whether the two are equal, element by element."""
    return elementwise(ops.Equal, *(each.cast(np.int32) if each.dtype == bool else each for each in (x, y)))


def power(x: LaidOut, y: LaidOut) -> LaidOut:
    """x to the power of y, as products or a root where the exponent allows."""
    if (exponent := _number(y, x)) in (1, 2, 3, 4):
        return functools.reduce(operator.mul, [x] * int(exponent))
    if exponent in _ROOTS and x.is_float:
        return _ROOTS[exponent](x)
    working = np.float32 if x.is_float or y.is_float else np.int32  # all that TFLite has
    return elementwise(ops.Pow, x.cast(working), y.cast(working)).cast(x.dtype)


def _multiply(x: LaidOut, y: LaidOut) -> LaidOut:
    """Models multiply an integer input by 0 to keep it, though they do not use it."""
    if x.dtype.kind == "i" and any(factor.is_constant and not factor.constant.any() for factor in (x, y)):
        return constant(np.zeros(np.broadcast_shapes(x.shape, y.shape)), x.dtype)
    return x * y


def divide(x: LaidOut, y: LaidOut) -> LaidOut:
    """x / y. A constant divisor becomes a factor."""
    if x.is_float:
        return x * (1 / y) if y.is_constant else x / y  # integer kernels multiply, but do not divide
    a, b = x.cast(np.int32), y.cast(np.int32)  # ONNX rounds towards zero. TFLite rounds down, and in 32 bits only.
    return select(elementwise(ops.Equal, a < 0, b < 0), a // b, -(-a // b)).cast(x.dtype)


def _both(x: LaidOut, y: LaidOut) -> LaidOut:
    """With a constant False the result is constant, which is how a loop's counter ends the loop."""
    is_false = x.shape == y.shape and False in (_number(x, y), _number(y, x))
    return constant(np.zeros(x.shape), bool) if is_false else x & y


def _modulo(x: LaidOut, y: LaidOut, *, fmod: int = 0) -> LaidOut:
    if not fmod:
        return x % y
    size = abs(x) % abs(y)
    return select(x < 0, -size, size)


def _clip(x: LaidOut, low: LaidOut | None = None, high: LaidOut | None = None) -> LaidOut:
    # No integer range could hold a limit that stands for "none".
    low, high = (None if y and y.is_constant and abs(y.constant.item()) > 3e38 else y for y in (low, high))
    if low and high and low.is_constant and high.is_constant:
        return clamp(x, low.constant.item(), high.constant.item())
    x = maximum(x, low) if low else x
    return minimum(x, high) if high else x


def _prelu(x: LaidOut, slope: LaidOut) -> LaidOut:
    if x.is_float and (alpha := _number(slope, x)) is not None and 0 <= alpha <= 1:
        return x.like(ops.LeakyRelu([x.value], alpha=alpha))
    if x.rank > 4 or not x.is_float:  # which PRELU does not take
        return maximum(x, 0) + minimum(x, 0) * slope
    (x, slope), order = aligned([x, slope], NHWC)
    slope = slope.transposed(order)
    if x.rank > 1 and slope.shape[0] == 1:  # delegates want the slopes without a batch axis
        slope = slope.at(0, 0)
    return emit(ops.Prelu([x.read(order), slope.read()]), order)


def _bits_in_both(x: LaidOut, y: LaidOut) -> LaidOut:
    """TFLite has only XOR, and x + y is their XOR plus twice their AND. Halving first leaves room for the carry."""
    a, b = x // 2, y // 2
    return a + b - (a ^ b) + (x % 2) * (y % 2)


def _bitwise(function: Callable[..., LaidOut]) -> Step:
    def apply(x: LaidOut, y: LaidOut, **attributes: bytes) -> LaidOut:
        if x.dtype != np.int32:
            raise NotImplementedError(f"TFLite has no bitwise ops for {x.dtype}")
        return function(x, y, **attributes)

    return apply


def _shift(x: LaidOut, count: LaidOut, *, direction: bytes) -> LaidOut:
    count = select(count < 0, 32, minimum(count, 32))  # either way, every bit is shifted out
    if direction == b"RIGHT":
        return elementwise(ops.RightShift, x, minimum(count, 31))
    powers = LaidOut.of(1 << np.arange(33, dtype=np.int64)).cast(np.int32)
    return x * count.like(ops.Gather([powers.value, count.value]))


OPS: dict[str, Step] = {
    "Add": operator.add,
    "And": _both,
    "BitShift": _bitwise(_shift),
    "BitwiseAnd": _bitwise(_bits_in_both),
    "BitwiseOr": _bitwise(lambda x, y: (x ^ y) + _bits_in_both(x, y)),
    "BitwiseXor": _bitwise(operator.xor),
    "Clip": _clip,
    "Div": divide,
    "Equal": equal,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Max": lambda *operands: functools.reduce(maximum, operands),
    "Mean": lambda *operands: total(*operands) * (1 / len(operands)),
    "Min": lambda *operands: functools.reduce(minimum, operands),
    "Mod": _modulo,
    "Mul": _multiply,
    "Or": operator.or_,
    "Pow": power,
    "PRelu": _prelu,
    "Sub": operator.sub,
    "Sum": total,
    "Where": select,
    "Xor": lambda x, y: (x | y) & ~(x & y),
}
