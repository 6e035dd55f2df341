"""Ops that work along axes. Keyword arguments are ONNX's attributes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .arithmetic import broadcast, multiply, power
from .movement import pad_with
from .tensors import LaidOut, constant


def _reduction(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    def reduce(
        x: LaidOut,
        given: LaidOut | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> LaidOut:
        axes = [axis % x.rank for axis in (given.constant.ravel().tolist() if given else axes)]
        if not axes and not noop_with_empty_axes:
            axes = list(range(x.rank))
        if not axes:  # each element is still squared, or whatever else the op does besides reducing
            return x.like(tf.reshape(function(tf.reshape(x.tensor, [-1, 1]), [1], keepdims=False), x.tensor.shape))
        result = function(x.tensor, sorted(map(x.position, axes)), keepdims=bool(keepdims))
        kept = [axis for axis in x.order if keepdims or axis not in axes]
        return LaidOut(result, [sorted(kept).index(axis) for axis in kept])

    return reduce


def _largest(x: Any, axes: list[int], keepdims: bool) -> Any:
    return (tf.reduce_any if x.dtype == tf.bool else tf.reduce_max)(x, axes, keepdims)


def _smallest(x: Any, axes: list[int], keepdims: bool) -> Any:
    return (tf.reduce_all if x.dtype == tf.bool else tf.reduce_min)(x, axes, keepdims)


def _log_sum_exp(x: Any, axes: list[int], keepdims: bool) -> Any:
    limits = np.finfo(np.float32)
    peak = tf.clip_by_value(tf.reduce_max(x, axes, keepdims=True), limits.min, limits.max)
    logarithm = tf.math.log(tf.reduce_sum(tf.exp(x - peak), axes, keepdims))
    return logarithm + tf.reshape(peak, logarithm.shape)


reduce_sum, _mean, _max = map(_reduction, (tf.reduce_sum, tf.reduce_mean, _largest))


def _norm(x: LaidOut, axes: Sequence[int], p: int) -> LaidOut:
    total = reduce_sum(power(x if p == 2 else x.like(tf.abs(x.tensor)), constant(p)), axes=axes)
    return power(total, constant(1 / p))


def _normalized(x: LaidOut, *, axis: int = -1, p: int = 2) -> LaidOut:
    tiny = np.finfo(np.float32).tiny  # zeros stay zeros
    if p == 2:  # the converter makes one op of this, which has an integer kernel
        return x.like(tf.math.l2_normalize(x.tensor, x.position(axis), tiny))
    return broadcast(lambda values, norm: values / tf.maximum(norm, tiny), x, _norm(x, [axis], p))


def _position(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    def find(x: LaidOut, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> LaidOut:
        axis %= x.rank
        x = x.sliced({axis: slice(None, None, -1)}) if select_last_index else x
        x = x.cast(np.int32) if x.dtype == np.int64 else x  # TFLite compares in 32 bits
        found = function(x.tensor, x.position(axis), tf.int64)
        found = x.shape[axis] - 1 - found if select_last_index else found
        result = LaidOut(found, [other - (other > axis) for other in x.order if other != axis])
        return result.reshaped([*x.shape[:axis], 1, *x.shape[axis + 1 :]]) if keepdims else result

    return find


def _along_last(function: Callable[..., Any]) -> Callable[..., LaidOut]:
    def apply(x: LaidOut, *, opset: int, axis: int | None = None) -> LaidOut:
        if opset < 13:  # it then worked on all axes from this one to the last
            axis = 1 if axis is None else axis % x.rank
            rows = x.reshaped([*x.shape[:axis], math.prod(x.shape[axis:])])
            return apply(rows, opset=13).reshaped(x.shape)
        x = x.with_last(-1 if axis is None else axis)
        return x.like(function(x.tensor))

    return apply


def _top_k(x: LaidOut, count: LaidOut, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[LaidOut]:
    x = x.with_last(axis)
    values, indices = tf.math.top_k(x.tensor if largest else -x.tensor, count.constant.item())
    return [x.like(values if largest else -values), x.like(tf.cast(indices, tf.int64))]


def _running_sum(x: LaidOut, axis: LaidOut, *, exclusive: int = 0, reverse: int = 0) -> LaidOut:
    return x.like(tf.cumsum(x.tensor, x.position(axis.constant.item()), bool(exclusive), bool(reverse)))


def _running_product(x: LaidOut, axis: LaidOut, *, exclusive: int = 0, reverse: int = 0) -> LaidOut:
    """TFLite has no builtin. Each round doubles the number of factors that every element holds."""
    along = axis.constant.item() % x.rank

    def delayed(values: LaidOut, steps: int) -> LaidOut:
        return pad_with(values, {along: (-steps, steps) if reverse else (steps, -steps)}, 1)

    x = delayed(x, 1) if exclusive else x
    for doubling in range((x.shape[along] - 1).bit_length()):
        x = multiply(x, delayed(x, 2**doubling))
    return x


OPS: dict[str, Callable[..., Any]] = {
    "ArgMax": _position(tf.argmax),
    "ArgMin": _position(tf.argmin),
    "CumProd": _running_product,
    "CumSum": _running_sum,
    "GlobalAveragePool": lambda x: _mean(x, axes=range(2, x.rank)),
    "GlobalLpPool": lambda x, p=2: _norm(x, range(2, x.rank), p),
    "GlobalMaxPool": lambda x: _max(x, axes=range(2, x.rank)),
    "Hardmax": _along_last(lambda x: tf.one_hot(tf.argmax(x, -1, tf.int32), x.shape[-1])),
    "LogSoftmax": _along_last(tf.nn.log_softmax),
    "LpNormalization": _normalized,
    "ReduceL1": _reduction(lambda x, axes, keepdims: tf.reduce_sum(tf.abs(x), axes, keepdims)),
    "ReduceL2": _reduction(lambda x, axes, keepdims: tf.sqrt(tf.reduce_sum(x * x, axes, keepdims))),
    "ReduceLogSum": _reduction(lambda x, axes, keepdims: tf.math.log(tf.reduce_sum(x, axes, keepdims))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _max,
    "ReduceMean": _mean,
    "ReduceMin": _reduction(_smallest),
    "ReduceProd": _reduction(tf.reduce_prod),
    "ReduceSum": reduce_sum,
    "ReduceSumSquare": _reduction(lambda x, axes, keepdims: tf.reduce_sum(x * x, axes, keepdims)),
    "Softmax": _along_last(tf.nn.softmax),
    "TopK": _top_k,
}
