"""Element-wise ops and reductions, which work in any axis order. Keyword arguments are ONNX's attributes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from .tensors import LaidOut, aligned


def broadcast(function: Callable[..., Any], *operands: LaidOut) -> LaidOut:
    tensors, order = aligned(operands)
    # The converter fuses a constant into the layer before it only if it has no leading axes of length 1.
    short = [_without_leading_ones(t) if isinstance(t, np.ndarray) else t for t in tensors]
    return LaidOut(function(*short), order)


def _without_leading_ones(array: np.ndarray) -> np.ndarray:
    return array.reshape(next((array.shape[axis:] for axis, size in enumerate(array.shape) if size != 1), ()))


def _each(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    return lambda x, **attributes: x.like(function(x.tensor, **attributes))


def _pairwise(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    return lambda *operands: functools.reduce(functools.partial(broadcast, function), operands)


def _divide_integers(x: Any, y: Any) -> Any:
    """ONNX rounds towards zero. TFLite rounds downwards, and in 32 bits only."""
    a, b = tf.cast(x, tf.int32), tf.cast(y, tf.int32)
    return tf.cast(tf.where((a < 0) == (b < 0), a // b, -(-a // b)), x.dtype)


def _divide(x: LaidOut, y: LaidOut) -> LaidOut:
    if tf.as_dtype(x.tensor.dtype).is_integer:
        return broadcast(_divide_integers, x, y)
    if y.is_constant:  # integer kernels multiply, but do not divide
        return broadcast(tf.multiply, x, y.like(np.asarray(1 / y.tensor)))
    return broadcast(tf.divide, x, y)


def _power(x: LaidOut, y: LaidOut) -> LaidOut:
    if y.is_constant and not y.rank and y.constant in (2, 3):
        return x.like(functools.reduce(tf.multiply, [x.tensor] * int(y.constant)))
    return broadcast(lambda base, exponent: tf.pow(base, tf.cast(exponent, base.dtype)), x, y)


def _clip(x: LaidOut, low: LaidOut | None = None, high: LaidOut | None = None) -> LaidOut:
    if low and high and low.is_constant and high.is_constant and (low.constant, high.constant) == (0, 6):
        return x.like(tf.nn.relu6(x.tensor))
    x = broadcast(tf.maximum, x, low) if low else x
    return broadcast(tf.minimum, x, high) if high else x


def _reduction(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    def reduce(x: LaidOut, given: LaidOut | None = None, *, axes: Any = (), keepdims: int = 1, **rest: int) -> LaidOut:
        axes = [axis % x.rank for axis in (given.constant.tolist() if given else axes)]
        if not axes and rest.get("noop_with_empty_axes"):
            return x
        axes = axes or list(range(x.rank))
        result = function(x.tensor, sorted(map(x.position, axes)), keepdims=bool(keepdims))
        kept = [axis for axis in x.order if keepdims or axis not in axes]
        return LaidOut(result, [sorted(kept).index(axis) for axis in kept])

    return reduce


def _along_last(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    return lambda x, axis=-1: _each(function)(x.with_last(axis))


def _top_k(x: LaidOut, count: LaidOut, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[LaidOut]:
    x = x.with_last(axis)
    values, indices = tf.math.top_k(x.tensor if largest else -x.tensor, count.constant.item())
    return [x.like(values if largest else -values), x.like(tf.cast(indices, tf.int64))]


def _cast(x: Any, to: int, saturate: int = 1) -> Any:
    return tf.cast(x, onnx.helper.tensor_dtype_to_np_dtype(to))


OPS: dict[str, Callable[..., Any]] = {
    "Abs": _each(tf.abs),
    "Add": _pairwise(tf.add),
    "And": _pairwise(tf.logical_and),
    "Cast": _each(_cast),
    "Clip": _clip,
    "Cos": _each(tf.cos),
    "Div": _divide,
    "Equal": _pairwise(tf.equal),
    "Exp": _each(tf.exp),
    "Floor": _each(tf.floor),
    "Gelu": _each(lambda x, approximate=b"none": tf.nn.gelu(x, approximate == b"tanh")),
    "GlobalAveragePool": lambda x: _reduction(tf.reduce_mean)(x, axes=range(2, x.rank)),
    "Greater": _pairwise(tf.greater),
    "HardSigmoid": _each(lambda x, alpha=0.2, beta=0.5: tf.nn.relu6(x * (6 * alpha) + 6 * beta) * (1 / 6)),
    "HardSwish": _each(lambda x: x * tf.nn.relu6(x + 3) * (1 / 6)),
    "Identity": lambda x: x,
    "LeakyRelu": _each(lambda x, alpha=0.01: tf.nn.leaky_relu(x, alpha)),
    "Less": _pairwise(tf.less),
    "Log": _each(tf.math.log),
    "LogSoftmax": _along_last(tf.nn.log_softmax),
    "Max": _pairwise(tf.maximum),
    "Min": _pairwise(tf.minimum),
    "Mul": _pairwise(tf.multiply),
    "Neg": _each(lambda x: x * -1),
    "Not": _each(tf.logical_not),
    "Or": _pairwise(tf.logical_or),
    "Pow": _power,
    "PRelu": _pairwise(lambda x, slope: tf.nn.relu(x) + tf.minimum(x, 0) * slope),
    "Reciprocal": _each(lambda x: 1 / x),
    "ReduceL2": _reduction(lambda x, *axes, **keep: tf.sqrt(tf.reduce_sum(x * x, *axes, **keep))),
    "ReduceMax": _reduction(tf.reduce_max),
    "ReduceMean": _reduction(tf.reduce_mean),
    "ReduceMin": _reduction(tf.reduce_min),
    "ReduceSum": _reduction(tf.reduce_sum),
    "Relu": _each(tf.nn.relu),
    "Sigmoid": _each(tf.sigmoid),
    "Sin": _each(tf.sin),
    "Softmax": _along_last(tf.nn.softmax),
    "Sqrt": _each(tf.sqrt),
    "Sub": _pairwise(tf.subtract),
    "Sum": _pairwise(tf.add),
    "Tanh": _each(tf.tanh),
    "TopK": _top_k,
    "Where": functools.partial(broadcast, tf.where),
}
