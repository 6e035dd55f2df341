"""Ops that work along axes. Keyword arguments are ONNX's attributes."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...ir import ops
from ...ir.values import DType
from .activations import exp, log
from .arithmetic import clamp, maximum, power, rsqrt, sqrt
from .movement import pad_with
from .tensors import LaidOut, Step, builder, constant, emit, integers

_Reduce = Callable[[LaidOut, Sequence[int], bool], LaidOut]  # takes the axes, and whether they stay with size 1
_FLOAT32 = np.finfo(np.float32)
_OF_BOOLEANS: dict[type[ops.Reduction], type[ops.Reduction]] = {
    ops.ReduceMax: ops.ReduceAny,
    ops.ReduceMin: ops.ReduceAll,
}


def _without(x: LaidOut, axes: Sequence[int]) -> list[int]:
    """The order of a result that lacks these axes."""
    kept = [axis for axis in x.order if x.position(axis) not in x.positions(axes)]
    return [sorted(kept).index(axis) for axis in kept]


def _reduced(kind: type[ops.Reduction], x: LaidOut, axes: Sequence[int], keep: bool = True) -> LaidOut:
    if not axes:
        return x
    kind = _OF_BOOLEANS[kind] if x.dtype == bool else kind
    op = kind([x.value, integers(sorted(x.positions(axes)))], keep_dims=keep)
    return emit(op, x.order if keep else _without(x, axes))


mean, summed, _largest = (functools.partial(_reduced, kind) for kind in (ops.Mean, ops.Sum, ops.ReduceMax))


def _reduction(function: _Reduce) -> Step:
    def reduce(
        x: LaidOut,
        given: LaidOut | None = None,
        *,
        axes: Sequence[int] = (),
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> LaidOut:
        axes = given.constant.ravel().tolist() if given else axes
        return function(x, axes if axes or noop_with_empty_axes else range(x.rank), bool(keepdims))

    return reduce


def _log_sum_exp(x: LaidOut, axes: Sequence[int], keep: bool) -> LaidOut:
    peak = clamp(_largest(x, axes), float(_FLOAT32.min), float(_FLOAT32.max))
    logarithm = log(summed(exp(x - peak), axes, keep))
    return logarithm + peak.reshaped(logarithm.shape)


def _length(x: LaidOut, axes: Sequence[int], keep: bool) -> LaidOut:
    return sqrt(summed(x * x, axes, keep).cast(np.float32)).cast(x.dtype)


def _norm(x: LaidOut, axes: Sequence[int], p: int) -> LaidOut:
    return power(summed(power(x if p == 2 else abs(x), constant(p)), axes), constant(1 / p))


def _normalized(x: LaidOut, *, axis: int = -1, p: int = 2) -> LaidOut:
    """Zeros stay zeros. L2_NORMALIZATION is wrong for lengths below 1e-6, so it is left to a pass that is checked."""
    if p != 2:
        return x / maximum(_norm(x, [axis], p), float(_FLOAT32.tiny))
    return x * rsqrt(maximum(summed(x * x, [axis]), float(_FLOAT32.tiny)))


def position_of(kind: type[ops.ArgReduction], x: LaidOut, axis: int, dtype: DType = DType.int32) -> LaidOut:
    """The first position of the extreme value along an axis, without that axis."""
    return emit(kind([x.value, integers(x.position(axis))], output_type=dtype), _without(x, [axis]))


def _position(kind: type[ops.ArgReduction]) -> Step:
    def find(x: LaidOut, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> LaidOut:
        axis %= x.rank
        x = x.sliced({axis: slice(None, None, -1)}) if select_last_index else x
        x = x.cast(np.int32) if x.dtype == np.int64 else x  # TFLite compares in 32 bits
        found = position_of(kind, x, axis, DType.int64)
        found = x.shape[axis] - 1 - found if select_last_index else found
        return found.with_unit_axis(axis) if keepdims else found

    return find


def _along_last(function: Callable[[LaidOut], LaidOut]) -> Callable[..., LaidOut]:
    def apply(x: LaidOut, *, opset: int, axis: int | None = None) -> LaidOut:
        if opset < 13:  # it then worked on all axes from this one to the last
            axis = 1 if axis is None else axis % x.rank
            rows = x.reshaped([*x.shape[:axis], math.prod(x.shape[axis:])])
            return apply(rows, opset=13).reshaped(x.shape)
        return function(x.with_last(-1 if axis is None else axis))

    return apply


def _hardmax(x: LaidOut) -> LaidOut:
    best = position_of(ops.ArgMax, x, x.order[-1])
    return x.like(ops.OneHot([best.value, integers(x.sizes[-1]), constant(1).value, constant(0).value], axis=-1))


def top_k(x: LaidOut, count: LaidOut, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[LaidOut]:
    """ONNX's TopK, with int32 positions."""
    x = x.with_last(axis)
    op = ops.TopKV2([(x if largest else -x).value, integers(count.constant.item())])
    values, indices = (LaidOut(result, x.order) for result in builder().add_all(op))
    return [values if largest else -values, indices]


def _top_k(x: LaidOut, count: LaidOut, **attributes: int) -> list[LaidOut]:
    values, indices = top_k(x, count, **attributes)
    return [values, indices.cast(np.int64)]


def _running_sum(x: LaidOut, axis: LaidOut, *, exclusive: int = 0, reverse: int = 0) -> LaidOut:
    position = integers(x.position(axis.constant.item()))
    return x.like(ops.Cumsum([x.value, position], exclusive=bool(exclusive), reverse=bool(reverse)))


def _running_product(x: LaidOut, axis: LaidOut, *, exclusive: int = 0, reverse: int = 0) -> LaidOut:
    """TFLite has no builtin. Each round doubles the number of factors that every element holds."""
    along = axis.constant.item() % x.rank

    def delayed(values: LaidOut, steps: int) -> LaidOut:
        return pad_with(values, {along: (-steps, steps) if reverse else (steps, -steps)}, 1)

    x = delayed(x, 1) if exclusive else x
    for doubling in range((x.shape[along] - 1).bit_length()):
        x = x * delayed(x, 2**doubling)
    return x


OPS: dict[str, Step] = {
    "ArgMax": _position(ops.ArgMax),
    "ArgMin": _position(ops.ArgMin),
    "CumProd": _running_product,
    "CumSum": _running_sum,
    "GlobalAveragePool": lambda x: mean(x, range(2, x.rank)),
    "GlobalLpPool": lambda x, p=2: _norm(x, range(2, x.rank), p),
    "GlobalMaxPool": lambda x: _largest(x, range(2, x.rank)),
    "Hardmax": _along_last(_hardmax),
    "LogSoftmax": _along_last(lambda x: x.like(ops.LogSoftmax([x.value]))),
    "LpNormalization": _normalized,
    "ReduceL1": _reduction(lambda x, axes, keep: summed(abs(x), axes, keep)),
    "ReduceL2": _reduction(_length),
    "ReduceLogSum": _reduction(lambda x, axes, keep: log(summed(x, axes, keep))),
    "ReduceLogSumExp": _reduction(_log_sum_exp),
    "ReduceMax": _reduction(_largest),
    "ReduceMean": _reduction(mean),
    "ReduceMin": _reduction(functools.partial(_reduced, ops.ReduceMin)),
    "ReduceProd": _reduction(functools.partial(_reduced, ops.ReduceProd)),
    "ReduceSum": _reduction(summed),
    "ReduceSumSquare": _reduction(lambda x, axes, keep: summed(x * x, axes, keep)),
    "Softmax": _along_last(lambda x: x.like(ops.Softmax([x.value]))),
    "TopK": _top_k,
}
