"""Ops that treat each element alike."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from ..tflite.clips import CLIPS
from .operation import Op, Translator
from .views import View, aligned

_NUDGE = 2**-17  # well above float rounding, and a quarter of a step at most, even in 16 bits
_UNARY = {
    **{name: name.title() for name in ("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "LOG", "NEG", "ROUND", "SIGN")},
    **{name: name.title() for name in ("SIN", "SQRT", "TANH")},
    "HARD_SWISH": "HardSwish",
    "LOGICAL_NOT": "Not",
    "LOGISTIC": "Sigmoid",
}
_BROADCASTING = {
    **{name: name.title() for name in ("DIV", "EQUAL", "GREATER", "LESS", "MUL", "POW")},
    "BITWISE_XOR": "BitwiseXor",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "PRELU": "PRelu",
}


def clipped(x: View, low: float, high: float) -> View:
    if (low, high) == CLIPS["RELU"] and x.dtype == "float32":
        return x.mapped(lambda name: x.net.node("Relu", name))
    bounds = [x.net.constant(bound, x.dtype) for bound in (low, high) if math.isfinite(bound)]
    return x.mapped(lambda name: x.net.node("Clip", name, *bounds))


def _unary(function: Callable[[Op, str], str]) -> Translator:
    return lambda op, x: x.mapped(functools.partial(function, op), op.dtypes[0])


def _broadcasting(function: Callable[..., str]) -> Translator:
    def translate(op: Op, *operands: View) -> View:
        views, order = aligned(operands)
        return op.result(function(op, *(view.read(order) for view in views)), order)

    return translate


def _as_node(kind: str) -> Callable[..., str]:
    return lambda op, *operands: op.net.node(kind, *operands)


def _sum(kind: str, signs: tuple[int, int]) -> Translator:
    """Adding a number can put every result halfway between two steps, as a hard sigmoid's 3 does.

    LiteRT then rounds them all up, and later layers were fitted to that. ONNX would round half of them down.
    """

    def nudged(x: View, sign: int) -> View:
        if not (x.is_constant and x.grid and x.size == 1):
            return x
        direction = sign * (1 if x.constant.item() > x.grid.zeros[0] else -1)
        return replace(x, grid=replace(x.grid, scales=(x.grid.scales[0] * (1 + direction * _NUDGE),)))

    return lambda op, *terms: _broadcasting(_as_node(kind))(op, *map(nudged, terms, signs))


def _square(op: Op, x: str) -> str:
    return op.net.node("Mul", x, x)


def _atan2(op: Op, y: str, x: str) -> str:
    node, (zero, ahead, behind) = op.net.node, (op.net.constant(value, "float32") for value in (0, math.pi, -math.pi))
    angle = node("Where", node("Equal", y, zero), zero, node("Atan", node("Div", y, node("Abs", x))))
    mirrored = node("Sub", node("Where", node("Less", y, zero), behind, ahead), angle)
    return node("Where", node("Less", x, zero), mirrored, angle)


def _floor_mod(op: Op, x: str, y: str) -> str:
    node = op.net.node
    if op.dtypes[0] != "float32":
        return node("Mod", x, y)
    rest = node("Mod", x, y, fmod=1)  # which has the sign of x, and should have that of y
    is_opposed = node("Less", node("Mul", node("Sign", rest), y), op.net.constant(0, "float32"))
    return node("Where", is_opposed, node("Add", rest, y), rest)


def _floor_div(op: Op, x: str, y: str) -> str:
    node = op.net.node
    if op.dtypes[0] == "float32":
        return node("Floor", node("Div", x, y))
    return node("Div", node("Sub", x, node("Mod", x, y)), y)


def _right_shift(op: Op, x: str, count: str) -> str:
    """ONNX shifts only unsigned numbers."""
    net = op.net
    divisor = net.node("Gather", net.indices(1 << bits for bits in range(63)), net.cast(count, "int64"))
    return net.cast(_floor_div(op, net.cast(x, "int64"), divisor), op.dtypes[0])


def where(op: Op, condition: str, chosen: str, otherwise: str) -> str:
    net = op.net
    if op.dtypes[0] in ("float32", "int32", "int64"):  # ONNX Runtime has no others
        return net.node("Where", condition, chosen, otherwise)
    return net.cast(net.node("Where", condition, net.cast(chosen, "int32"), net.cast(otherwise, "int32")), op.dtypes[0])


def _select(op: Op, condition: View, chosen: View, otherwise: View) -> View | list[View]:
    """Its condition may be one for each row."""
    condition = condition.reshaped(condition.shape + [1] * (chosen.rank - condition.rank))
    return _broadcasting(where)(op, condition, chosen, otherwise)


OPS: dict[str, Translator] = {
    **{name: _unary(_as_node(kind)) for name, kind in _UNARY.items()},
    **{name: _broadcasting(_as_node(kind)) for name, kind in _BROADCASTING.items()},
    **{name: lambda _, x, bounds=bounds: clipped(x, *bounds) for name, bounds in CLIPS.items()},
    **dict.fromkeys(("DEQUANTIZE", "QUANTIZE"), lambda op, x: x.cast(op.dtypes[0])),  # every result goes to its grid
    "ADD": _sum("Add", (1, 1)),
    "ADD_N": _broadcasting(lambda op, *terms: functools.reduce(functools.partial(op.net.node, "Add"), terms)),
    "ATAN2": _broadcasting(_atan2),
    "CAST": lambda op, x: x.cast(op.dtypes[0]),
    "FLOOR_DIV": _broadcasting(_floor_div),
    "FLOOR_MOD": _broadcasting(_floor_mod),
    "GELU": _unary(lambda op, x: op.net.node("Gelu", x, approximate="tanh" if op.options.approximate else "none")),
    "LEAKY_RELU": _unary(lambda op, x: op.net.node("LeakyRelu", x, alpha=op.options.alpha)),
    "NOT_EQUAL": _broadcasting(lambda op, x, y: op.net.node("Not", op.net.node("Equal", x, y))),
    "RIGHT_SHIFT": _broadcasting(_right_shift),
    "RSQRT": _unary(lambda op, x: op.net.node("Reciprocal", op.net.node("Sqrt", x))),
    "SELECT": _select,
    "SELECT_V2": _broadcasting(where),
    "SQUARE": _unary(_square),
    "SQUARED_DIFFERENCE": _broadcasting(lambda op, x, y: _square(op, op.net.node("Sub", x, y))),
    "SUB": _sum("Sub", (1, -1)),
}
