"""Functions of one tensor, from ops that TFLite has builtins for. Keyword arguments are ONNX's attributes."""

import math
import operator
from collections.abc import Callable

import numpy as np

from ....patches.graph.erf_polynomial import LIMIT, POLYNOMIAL
from ...ir import ops
from .arithmetic import clamp, maximum, minimum, relu, select, sqrt
from .tensors import LaidOut, elementwise, function_of

exp, floor, log, rounded = map(function_of, (ops.Exp, ops.Floor, ops.Log, ops.Round))
_atan2, _cos, _sin, _tanh = map(function_of, (ops.Atan2, ops.Cos, ops.Sin, ops.Tanh))


def _erf(x: LaidOut) -> LaidOut:
    x = clamp(x, -LIMIT, LIMIT)
    square = x * x
    polynomial = square * POLYNOMIAL[0] + POLYNOMIAL[1]
    for coefficient in POLYNOMIAL[2:]:
        polynomial = square * polynomial + coefficient
    return _tanh(x * polynomial)


def _expm1(x: LaidOut) -> LaidOut:
    half = _tanh(x * 0.5)
    return select(abs(x) < 0.5, 2 * half / (1 - half), exp(x) - 1)


def _log1p(x: LaidOut) -> LaidOut:
    """Near zero, 1 + x would lose the digits of x, so the series of 2 atanh(x / (2 + x)) is used."""
    ratio = x / (2 + x)
    square = ratio * ratio
    return select(abs(x) < 0.1, ratio * (2 + square * (2 / 3 + square * (2 / 5))), log(1 + x))


def _sign(x: LaidOut) -> LaidOut:
    return elementwise(ops.Sign, x) if x.is_float else clamp(x, -1, 1)


def _asinh(x: LaidOut) -> LaidOut:
    size = abs(x)
    return _sign(x) * _log1p(size + size * size / (1 + sqrt(size * size + 1)))


def _other_side(x: LaidOut) -> LaidOut:
    return sqrt((1 - x) * (1 + x))


def _elu(x: LaidOut, alpha: float = 1.0) -> LaidOut:
    return elementwise(ops.Elu, x) if alpha == 1 else relu(x) + elementwise(ops.Elu, minimum(x, 0)) * alpha


def _is_inf(x: LaidOut, detect_negative: int = 1, detect_positive: int = 1) -> LaidOut:
    largest = float(np.finfo(np.float32).max)
    return (x > (largest if detect_positive else math.inf)) | (x < -(largest if detect_negative else math.inf))


def _softplus(x: LaidOut) -> LaidOut:
    """Two bounds of log(1 + small) give back the digits that the sum loses. Unlike a SELECT, they suit INT8."""
    small = exp(-abs(x))
    return relu(x) + minimum(maximum(log(1 + small), small * (1 + small * -0.5)), small)


OPS: dict[str, Callable[..., LaidOut]] = {
    "Abs": abs,
    "Acos": lambda x: _atan2(_other_side(x), x),
    "Acosh": lambda x: log(x + sqrt(x - 1) * sqrt(x + 1)),
    "Asin": lambda x: _atan2(x, _other_side(x)),
    "Asinh": _asinh,
    "Atan": lambda x: x.like(ops.Atan2([x.value, LaidOut.of(np.ones(x.sizes, np.float32)).value])),
    "Atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "BitwiseNot": lambda x: -1 - x,
    "Ceil": function_of(ops.Ceil),
    "Cos": _cos,
    "Cosh": lambda x: (exp(x) + exp(-x)) * 0.5,
    "Elu": _elu,
    "Erf": _erf,
    "Exp": exp,
    "Expm1": _expm1,
    "Floor": floor,
    "Gelu": lambda x, approximate=b"none": x.like(ops.Gelu([x.value], approximate=approximate == b"tanh")),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: clamp(x * (6 * alpha) + 6 * beta, 0, 6) * (1 / 6),
    "HardSwish": function_of(ops.HardSwish),
    "IsInf": _is_inf,
    "IsNaN": lambda x: elementwise(ops.NotEqual, x, x),
    "LeakyRelu": lambda x, alpha=0.01: x.like(ops.LeakyRelu([x.value], alpha=alpha)),
    "Log": log,
    "Log1p": _log1p,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: maximum(x, 0),
    "Round": rounded,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: _elu(x, alpha) * gamma,
    "Shrink": lambda x, bias=0.0, lambd=0.5: select(abs(x) > lambd, x - _sign(x) * bias, 0),
    "Sigmoid": function_of(ops.Logistic),
    "Sign": _sign,
    "Sin": _sin,
    "Sinh": lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Sqrt": sqrt,
    "Tan": lambda x: _sin(x) / _cos(x),
    "Tanh": _tanh,
}
