"""Pooling over any number of axes. Keyword arguments are ONNX's attributes."""

import functools
import math
from dataclasses import replace
from typing import Protocol, Unpack

import numpy as np

from ...ir import ops
from ...ir.dims import is_open
from .arithmetic import maximum, power, total
from .indexing import gather
from .movement import concat, filled, pad_with, take
from .reductions import position_of
from .tensors import NHWC, LaidOut, Step, builder, constant, emit
from .windows import Geometry, Window, is_same, windows_over


class _Planar(Protocol):
    def __call__(self, picture: LaidOut, *windows: Window) -> LaidOut: ...


def _pooled(x: LaidOut, windows: list[Window], planar: _Planar) -> LaidOut:
    """TFLite pools pictures only. A pool can be taken axis by axis, so other ranks are viewed as pictures."""
    if len(windows) == 2:
        return planar(x.in_order(NHWC), *windows)
    if len(windows) == 1:
        return _pooled(x.with_unit_axis(2), [Window(), *windows], planar).at(2, 0)
    (batch, channels, *sizes), (first, *others) = x.shape, windows
    swap = [0, 2, 1, *range(3, x.rank)]
    y = _pooled(x.transposed(swap).reshaped([batch * first.size, channels, *sizes[1:]]), others, planar)
    counts = y.shape[2:]
    rows = y.reshaped([batch, first.size, channels, math.prod(counts)]).transposed(swap[:4])
    return _pooled(rows, [first, Window(math.prod(counts))], planar).reshaped([batch, channels, first.count, *counts])


def _pool(kind: type[ops.Pool2D], picture: LaidOut, *windows: Window) -> LaidOut:
    rows, columns = windows
    strides, pads = (rows.stride, columns.stride), (rows.pads, columns.pads)
    return emit(kind([picture.read(NHWC)], window=(rows.kernel, columns.kernel), strides=strides, pads=pads), NHWC)


def _unpadded(window: Window) -> Window:
    return replace(window, before=0, after=0)


def _zero_padded(kind: type[ops.Pool2D], picture: LaidOut, *windows: Window) -> LaidOut:
    padded = pad_with(picture, {axis: window.pads for axis, window in enumerate(windows, 2)})
    return _pool(kind, padded, *map(_unpadded, windows))


def _planar_max(picture: LaidOut, *windows: Window) -> LaidOut:
    """A pool's own padding can only be SAME. The lowest float would not do for any other, since INT8 cannot hold it."""
    if is_same(windows):
        return _pool(ops.MaxPool2D, picture, *windows)
    source = next((op for op in reversed(builder().ops) if picture.value in op.outputs), None)
    if isinstance(source, ops.Relu | ops.Relu6 | ops.Logistic):  # never negative
        return _zero_padded(ops.MaxPool2D, picture, *windows)
    for axis, window in enumerate(windows, 2):  # a window that reaches the padding also covers the edge
        first, last = (picture.sliced({axis: slice(start, start + 1)}) for start in (0, window.size - 1))
        picture = concat(*[first] * window.before, picture, *[last] * window.after, axis=axis)
    return _pool(ops.MaxPool2D, picture, *map(_unpadded, windows))


def _windows(x: LaidOut, geometry: Geometry, ceil_mode: int) -> list[Window]:
    return [window.rounded_up() if ceil_mode else window for window in windows_over(x.shape[2:], geometry)]


def _taps_inside(window: Window) -> np.ndarray:
    """A tap in the padding reads the window's first element instead, which changes no maximum."""
    taps = window.taps
    is_inside = (taps >= 0) & (taps < window.size)
    return np.where(is_inside, taps, np.take_along_axis(taps, is_inside.argmax(1)[:, None], 1))


def _max_pool(
    x: LaidOut, *, output_count: int, ceil_mode: int = 0, storage_order: int = 0, **geometry: Unpack[Geometry]
) -> list[LaidOut]:
    windows = _windows(x, geometry, ceil_mode)
    y = values = x.cast(np.float32)
    if all(window.dilation == 1 for window in windows):
        y = _pooled(y, windows, _planar_max)
    else:
        for axis, window in enumerate(windows, 2):
            y = functools.reduce(maximum, [take(y, tap, axis) for tap in _taps_inside(window).T])
    return [y.cast(x.dtype), *([_winners(values, windows, storage_order)] if output_count > 1 else [])]


def _winners(x: LaidOut, windows: list[Window], storage_order: int) -> LaidOut:
    """Where each maximum lies in the flattened input."""
    sizes, counts, count = x.shape[2:], [window.count for window in windows], len(windows)
    taps = [
        np.expand_dims(_taps_inside(window), [other for other in range(2 * count) if other % count != axis])
        for axis, window in enumerate(windows)
    ]
    read, reported = (
        np.ravel_multi_index(taps, sizes, order=order).reshape(math.prod(counts), -1).astype(np.int32)
        for order in ("C", "F" if storage_order else "C")
    )
    planes = math.prod(x.shape[:2])
    candidates = gather(x.reshaped([planes, math.prod(sizes)]), LaidOut.of(read), axis=1)
    best = position_of(ops.ArgMax, candidates, 2) + np.arange(0, read.size, read.shape[1])
    found = gather(LaidOut.of(reported.ravel()), best) + np.arange(planes)[:, None] * math.prod(sizes)
    return found.cast(np.int64).reshaped([*x.shape[:2], *counts])


def _mean_with_zeros(x: LaidOut, windows: list[Window]) -> LaidOut:
    if all(window.dilation == 1 for window in windows):
        return _pooled(x, windows, functools.partial(_zero_padded, ops.AveragePool2D))
    for axis, window in enumerate(windows, 2):
        padded = pad_with(x, {axis: window.pads})
        x = total(*(take(padded, tap + window.before, axis) for tap in window.taps.T)) * (1 / window.kernel)
    return x


def _average_pool(
    x: LaidOut, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Unpack[Geometry]
) -> LaidOut:
    windows = _windows(x, geometry, ceil_mode)
    if not count_include_pad and is_same(windows) and all(window.dilation == 1 for window in windows):
        return _pooled(x, windows, functools.partial(_pool, ops.AveragePool2D))
    if is_open(*x.shape[2:]):
        return _open_average(x, windows, windows_over(x.shape[2:], geometry) if count_include_pad else [])
    shares = []
    for window, own in zip(windows, windows_over(x.shape[2:], geometry), strict=True):
        low, high = (-own.before, own.size + own.after) if count_include_pad else (0, own.size)
        shares.append(((window.taps >= low) & (window.taps < high)).mean(1))
    return _mean_with_zeros(x, windows) * (1 / functools.reduce(np.multiply.outer, shares))


def _open_average(x: LaidOut, windows: list[Window], counted: list[Window]) -> LaidOut:
    """The pads of the `counted` windows are part of the mean. A pool of ones finds each window's share that is."""
    counted = counted or list(map(_unpadded, windows))
    if windows == counted:
        return _mean_with_zeros(x, windows)
    sizes = [own.size + own.before + own.after for own in counted]
    pairs = zip(windows, counted, sizes, strict=True)
    rest = [replace(w, size=size, before=w.before - own.before, after=w.after - own.after) for w, own, size in pairs]
    return _mean_with_zeros(x, windows) / _mean_with_zeros(filled([1, 1, *sizes], 1), rest)


def _lp_pool(x: LaidOut, *, ceil_mode: int = 0, p: int = 2, **geometry: Unpack[Geometry]) -> LaidOut:
    windows = _windows(x, geometry, ceil_mode)
    mean = _mean_with_zeros(power(abs(x), constant(p)), windows)
    return power(mean * math.prod(window.kernel for window in windows), constant(1 / p))


OPS: dict[str, Step] = {"AveragePool": _average_pool, "LpPool": _lp_pool, "MaxPool": _max_pool}
