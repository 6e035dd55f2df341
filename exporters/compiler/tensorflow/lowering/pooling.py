"""Pooling over any number of axes. Keyword arguments are ONNX's attributes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ....patches.shims.onnx2tf_max_pool import padded_with_edges
from .arithmetic import add, maximum, multiply, power, scaled
from .indexing import gather
from .movement import pad_with, take
from .tensors import NHWC, LaidOut, constant
from .windows import Window, is_same, windows_over

_Planar = Callable[[Any, list[Window]], Any]


def _pooled(x: LaidOut, windows: list[Window], planar: _Planar) -> LaidOut:
    """TFLite pools pictures only. A pool can be taken axis by axis, so other ranks are viewed as pictures."""
    if len(windows) == 2:
        return LaidOut(planar(x.arranged(NHWC), windows), NHWC)
    if len(windows) == 1:
        y = _pooled(x.reshaped([*x.shape[:2], 1, x.shape[2]]), [Window(), *windows], planar)
        return y.reshaped([*y.shape[:2], y.shape[3]])
    outer = windows[:-2]
    rows = x.with_last(1).arranged([0, *range(2, x.rank), 1])
    planes = planar(tf.reshape(rows, [-1, *rows.shape[-3:]]), windows[-2:])
    y = LaidOut(tf.reshape(planes, [*rows.shape[:-3], *planes.shape[1:]]), [0, *range(2, x.rank), 1])
    for axis, window in enumerate(outer, 2):
        y = y.along(axis, functools.partial(_down_rows, window=window, planar=planar, channels=x.shape[1]))
    return y


def _down_rows(rows: Any, window: Window, planar: _Planar, channels: int) -> Any:
    pooled = planar(tf.reshape(rows, [*rows.shape[:2], -1, channels]), [window, Window(rows.shape[2] // channels)])
    return tf.reshape(pooled, [rows.shape[0], -1, rows.shape[2]])


def _native(pool: Callable[..., Any], picture: Any, windows: list[Window], padding: str) -> Any:
    return pool(picture, [1, *(w.kernel for w in windows), 1], [1, *(w.stride for w in windows), 1], padding)


def _paddings(windows: list[Window]) -> list[list[int]]:
    return [[0, 0], *(window.pads for window in windows), [0, 0]]


def _planar_max(picture: Any, windows: list[Window]) -> Any:
    if is_same(windows):
        return _native(tf.nn.max_pool2d, picture, windows, "SAME")
    if np.any(paddings := _paddings(windows)):
        # Only a traced tensor knows its op. Where zeros are right, they give what the edges gave in the eager trial.
        never_negative = hasattr(picture, "op") and picture.op.type in ("Relu", "Relu6", "Sigmoid")
        picture = tf.pad(picture, paddings) if never_negative else padded_with_edges(tf, picture, paddings)
    return _native(tf.nn.max_pool2d, picture, windows, "VALID")


def _planar_mean(picture: Any, windows: list[Window]) -> Any:
    paddings = _paddings(windows)
    return _native(tf.nn.avg_pool2d, tf.pad(picture, paddings) if np.any(paddings) else picture, windows, "VALID")


def _taps_inside(window: Window) -> np.ndarray:
    """A tap in the padding reads the window's first element instead, which changes no maximum."""
    taps = window.taps
    is_inside = (taps >= 0) & (taps < window.size)
    return np.where(is_inside, taps, np.take_along_axis(taps, is_inside.argmax(1)[:, None], 1))


def _max_pool(
    x: LaidOut, *, output_count: int, ceil_mode: int = 0, storage_order: int = 0, **geometry: Any
) -> list[LaidOut]:
    windows = [window.rounded_up() if ceil_mode else window for window in windows_over(x.shape[2:], **geometry)]
    y = values = x.cast(np.float32)
    if all(window.dilation == 1 for window in windows):
        y = _pooled(y, windows, _planar_max)
    else:
        for axis, window in enumerate(windows, 2):
            y = maximum(*(take(y, tap, axis) for tap in _taps_inside(window).T))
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
    candidates = gather(x.reshaped([planes, math.prod(sizes)]), LaidOut.of(read), axis=1).arranged(None)
    best = tf.argmax(candidates, 2, tf.int32) + np.arange(0, read.size, read.shape[1], dtype=np.int32)
    found = tf.gather(reported.ravel(), best) + np.arange(planes, dtype=np.int32)[:, None] * math.prod(sizes)
    return LaidOut.of(found).cast(np.int64).reshaped([*x.shape[:2], *counts])


def _mean_with_zeros(x: LaidOut, windows: list[Window]) -> LaidOut:
    if all(window.dilation == 1 for window in windows):
        return _pooled(x, windows, _planar_mean)
    for axis, window in enumerate(windows, 2):
        padded = pad_with(x, {axis: window.pads})
        x = scaled(add(*(take(padded, tap + window.before, axis) for tap in window.taps.T)), 1 / window.kernel)
    return x


def _average_pool(x: LaidOut, *, ceil_mode: int = 0, count_include_pad: int = 0, **geometry: Any) -> LaidOut:
    given = windows_over(x.shape[2:], **geometry)
    windows = [window.rounded_up() if ceil_mode else window for window in given]
    if not count_include_pad and is_same(windows) and all(window.dilation == 1 for window in windows):
        return _pooled(x, windows, lambda picture, pair: _native(tf.nn.avg_pool2d, picture, pair, "SAME"))
    shares = []
    for window, own in zip(windows, given, strict=True):
        low, high = (-own.before, own.size + own.after) if count_include_pad else (0, own.size)
        shares.append(((window.taps >= low) & (window.taps < high)).mean(1))
    counted, y = functools.reduce(np.multiply.outer, shares), _mean_with_zeros(x, windows)
    return y if np.all(counted == 1) else multiply(y, constant(1 / counted))


def _lp_pool(x: LaidOut, *, ceil_mode: int = 0, p: int = 2, **geometry: Any) -> LaidOut:
    windows = [window.rounded_up() if ceil_mode else window for window in windows_over(x.shape[2:], **geometry)]
    mean = _mean_with_zeros(power(x.like(tf.abs(x.tensor)), constant(p)), windows)
    return power(scaled(mean, math.prod(window.kernel for window in windows)), constant(1 / p))


OPS: dict[str, Callable[..., Any]] = {"AveragePool": _average_pool, "LpPool": _lp_pool, "MaxPool": _max_pool}
