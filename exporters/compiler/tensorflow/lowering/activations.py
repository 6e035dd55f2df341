"""Functions of one tensor, from ops that TFLite has builtins for. Keyword arguments are ONNX's attributes."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from ....patches.graph.erf_polynomial import LIMIT, POLYNOMIAL
from .tensors import LaidOut


def _erf(x: Any) -> Any:
    x = tf.minimum(tf.maximum(x, -LIMIT), LIMIT)
    square, total = x * x, POLYNOMIAL[0]
    for coefficient in POLYNOMIAL[1:]:
        total = square * total + coefficient
    return tf.tanh(x * total)


def _expm1(x: Any) -> Any:
    half = tf.tanh(x * 0.5)
    return tf.where(tf.abs(x) < 0.5, 2 * half / (1 - half), tf.exp(x) - 1)


def _log1p(x: Any) -> Any:
    """Near zero, 1 + x would lose the digits of x, so the series of 2 atanh(x / (2 + x)) is used."""
    ratio = x / (2 + x)
    square = ratio * ratio
    return tf.where(tf.abs(x) < 0.1, ratio * (2 + square * (2 / 3 + square * (2 / 5))), tf.math.log(1 + x))


def _asinh(x: Any) -> Any:
    size = tf.abs(x)
    return tf.sign(x) * _log1p(size + size * size / (1 + tf.sqrt(size * size + 1)))


def _other_side(x: Any) -> Any:
    return tf.sqrt((1 - x) * (1 + x))


def _elu(x: Any, alpha: float = 1.0) -> Any:
    return tf.nn.elu(x) if alpha == 1 else tf.nn.relu(x) + tf.nn.elu(tf.minimum(x, 0)) * alpha


def _is_inf(x: Any, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return (x > (x.dtype.max if detect_positive else math.inf)) | (x < (x.dtype.min if detect_negative else -math.inf))


def _softplus(x: Any) -> Any:
    """Two bounds of log(1 + small) give back the digits that the sum loses. Unlike a SELECT, they suit INT8."""
    small = tf.exp(tf.abs(x) * -1)
    return tf.nn.relu(x) + tf.minimum(tf.maximum(tf.math.log(1 + small), small * (1 + small * -0.5)), small)


def _sign(x: Any) -> Any:
    return tf.sign(x) if x.dtype.is_floating else tf.minimum(tf.maximum(x, -1), 1)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Abs": lambda x: tf.abs(x) if x.dtype.is_floating else tf.maximum(x, -x),
    "Acos": lambda x: tf.atan2(_other_side(x), x),
    "Acosh": lambda x: tf.math.log(x + tf.sqrt(x - 1) * tf.sqrt(x + 1)),
    "Asin": lambda x: tf.atan2(x, _other_side(x)),
    "Asinh": _asinh,
    "Atan": lambda x: tf.atan2(x, tf.ones(x.shape)),
    "Atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "BitwiseNot": lambda x: -1 - x,
    "Ceil": tf.math.ceil,
    "Cos": tf.cos,
    "Cosh": lambda x: (tf.exp(x) + tf.exp(-x)) * 0.5,
    "Elu": _elu,
    "Erf": _erf,
    "Exp": tf.exp,
    "Expm1": _expm1,
    "Floor": tf.floor,
    "Gelu": lambda x, approximate=b"none": tf.nn.gelu(x, approximate == b"tanh"),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: tf.nn.relu6(x * (6 * alpha) + 6 * beta) * (1 / 6),
    "HardSwish": lambda x: x * tf.nn.relu6(x + 3) * (1 / 6),
    "IsInf": _is_inf,
    "IsNaN": lambda x: tf.not_equal(x, x),
    "LeakyRelu": lambda x, alpha=0.01: tf.nn.leaky_relu(x, alpha),
    "Log": tf.math.log,
    "Log1p": _log1p,
    "Neg": lambda x: x * -1,
    "Not": tf.logical_not,
    "Reciprocal": lambda x: 1 / x,
    "Relu": lambda x: tf.nn.relu(x) if x.dtype.is_floating else tf.maximum(x, 0),
    "Round": tf.round,
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: _elu(x, alpha) * gamma,
    "Shrink": lambda x, bias=0.0, lambd=0.5: tf.where(tf.abs(x) > lambd, x - tf.sign(x) * bias, 0.0),
    "Sigmoid": tf.sigmoid,
    "Sign": _sign,
    "Sin": tf.sin,
    "Sinh": lambda x: (_expm1(x) - _expm1(-x)) * 0.5,
    "Softplus": _softplus,
    "Softsign": lambda x: x / (1 + tf.abs(x)),
    "Sqrt": tf.sqrt,
    "Tan": lambda x: tf.sin(x) / tf.cos(x),
    "Tanh": tf.tanh,
}


def _each(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    return lambda x, **attributes: x.like(function(x.tensor, **attributes))


OPS: dict[str, Callable[..., Any]] = {name: _each(function) for name, function in FUNCTIONS.items()}
