"""The ONNX forms of ops that treat each element alike."""

import functools
import math
from dataclasses import replace

from ...axes import aligned
from ...ir import ops
from .network import Network
from .translating import Scope, real_type, translate
from .views import View

OPSET_OF_GELU = 20
_NUDGE = 2**-17  # well above float rounding, and a quarter of a step at most, even in 16 bits
_SAME_NAME = (
    *(ops.Abs, ops.Add, ops.BitwiseXor, ops.Ceil, ops.Cos, ops.Div, ops.Elu, ops.Equal, ops.Exp, ops.Floor),
    *(ops.Greater, ops.HardSwish, ops.Less, ops.Log, ops.Mul, ops.Neg, ops.Pow, ops.Round, ops.Sign, ops.Sin),
    *(ops.Sqrt, ops.Sub, ops.Tanh),
)
_ONE_NODE: dict[type[ops.Elementwise], str] = {
    **{kind: kind.__name__ for kind in _SAME_NAME},
    **{ops.GreaterEqual: "GreaterOrEqual", ops.LessEqual: "LessOrEqual", ops.Maximum: "Max", ops.Minimum: "Min"},
    **{ops.LogicalAnd: "And", ops.LogicalNot: "Not", ops.LogicalOr: "Or", ops.Logistic: "Sigmoid", ops.Prelu: "PRelu"},
}


@translate.register
def _clip(op: ops.Clip, scope: Scope) -> View:
    return scope[op.x].clipped(op.bounds)


@translate.register
def _convert(op: ops.Cast | ops.Quantize | ops.Dequantize, scope: Scope) -> View:
    return scope[op.x].cast(real_type(op.result))  # the caller quantizes every result


@translate.register
def _elementwise(op: ops.Elementwise | ops.Select, scope: Scope) -> View:
    operands = [scope[value] for value in op.inputs]
    if len(operands) == 1:
        return operands[0].mapped(lambda x: _nodes(op, scope.net, x), real_type(op.result))
    if isinstance(op, ops.Add | ops.Sub):
        operands = [_nudged(operands[0], 1), _nudged(operands[1], 1 if isinstance(op, ops.Add) else -1)]
    elif isinstance(op, ops.Select):  # its condition may be one for each row
        operands[0] = operands[0].reshaped(op.condition.shape + [1] * (op.x.rank - op.condition.rank))
    operands, order = aligned(operands)
    return scope.view(op.result, _nodes(op, scope.net, *(x.read(order) for x in operands)), order)


def _nodes(op: ops.Elementwise | ops.Select, net: Network, x: str, *others: str) -> str:
    node, dtype = net.node, real_type(op.result)
    match op:
        case ops.Elementwise() if type(op) in _ONE_NODE:
            return node(_ONE_NODE[type(op)], x, *others)
        case ops.AddN():
            return functools.reduce(functools.partial(node, "Add"), others, x)
        case ops.Atan2():
            return _atan2(net, x, *others)
        case ops.FloorDiv():
            return _floor_div(net, dtype, x, *others)
        case ops.FloorMod():
            return _floor_mod(net, dtype, x, *others)
        case ops.Gelu() if net.opset < OPSET_OF_GELU:
            return _spelled_out_gelu(net, x, op.approximate)
        case ops.Gelu():
            return node("Gelu", x, approximate="tanh" if op.approximate else "none")
        case ops.LeakyRelu():
            return node("LeakyRelu", x, alpha=float(op.alpha))
        case ops.NotEqual():
            return node("Not", node("Equal", x, *others))
        case ops.RightShift():  # ONNX shifts only unsigned numbers
            divisor = node("Gather", net.indices(1 << bits for bits in range(63)), net.cast(others[0], "int64"))
            return net.cast(_floor_div(net, "int64", net.cast(x, "int64"), divisor), dtype)
        case ops.Rsqrt():
            return node("Reciprocal", node("Sqrt", x))
        case ops.Select() | ops.SelectV2():
            return where(net, dtype, x, *others)
        case ops.Square() | ops.SquaredDifference():
            x = node("Sub", x, *others) if others else x
            return node("Mul", x, x)
    raise NotImplementedError("edgebake has no ONNX form for that op")


def _nudged(term: View, sign: int) -> View:
    """Moves a constant term up a little, since it can put every sum halfway between two steps, as a hard sigmoid's 3.

    LiteRT then rounds them all up, and later layers were fitted to that. ONNX would round half of them down.
    """
    if isinstance(term.source, str) or not (given := term.quantization) or term.size != 1:
        return term
    direction = sign * (1 if term.source.item() > given.zero_point else -1)
    return replace(term, quantization=given.with_scale(given.scale * (1 + direction * _NUDGE)))


def _spelled_out_gelu(net: Network, x: str, approximate: bool) -> str:
    """Writes GELU as PyTorch exports it to older opsets, which is the form that NPU toolchains recognise."""

    def by(kind: str, operand: str, number: float) -> str:
        return net.node(kind, operand, net.constant(number, "float32"))

    if approximate:
        cubic = net.node("Add", x, by("Mul", by("Pow", x, 3), 0.044715))
        gate = net.node("Tanh", by("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = net.node("Erf", by("Div", x, math.sqrt(2)))
    return by("Mul", net.node("Mul", x, by("Add", gate, 1)), 0.5)


def _atan2(net: Network, y: str, x: str) -> str:
    node, (zero, ahead, behind) = net.node, (net.constant(value, "float32") for value in (0, math.pi, -math.pi))
    angle = node("Where", node("Equal", y, zero), zero, node("Atan", node("Div", y, node("Abs", x))))
    mirrored = node("Sub", node("Where", node("Less", y, zero), behind, ahead), angle)
    return node("Where", node("Less", x, zero), mirrored, angle)


def _floor_mod(net: Network, dtype: str, x: str, y: str) -> str:
    if dtype != "float32":
        return net.node("Mod", x, y)
    rest = net.node("Mod", x, y, fmod=1)  # which has the sign of x, and should have that of y
    is_opposed = net.node("Less", net.node("Mul", net.node("Sign", rest), y), net.constant(0, "float32"))
    return net.node("Where", is_opposed, net.node("Add", rest, y), rest)


def _floor_div(net: Network, dtype: str, x: str, y: str) -> str:
    if dtype == "float32":
        return net.node("Floor", net.node("Div", x, y))
    return net.node("Div", net.node("Sub", x, net.node("Mod", x, y)), y)


def where(net: Network, dtype: str, condition: str, chosen: str, otherwise: str) -> str:
    """Adds a Where of any type, though ONNX Runtime has kernels for only three."""
    if dtype in ("float32", "int32", "int64"):
        return net.node("Where", condition, chosen, otherwise)
    return net.cast(net.node("Where", condition, net.cast(chosen, "int32"), net.cast(otherwise, "int32")), dtype)
