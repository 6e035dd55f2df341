"""Ops that read between pixels, at places that are computed at run time. Keyword arguments are ONNX's attributes."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .convolutions import conv
from .products import matmul
from .resizing import cubic
from .tensors import NHWC, LaidOut, constant
from .windows import windows_over

_Tap = tuple[Any, Any]  # whole positions on one axis, still as floats, and their weights


def _neighbours(position: Any, mode: bytes) -> list[_Tap]:
    if mode == b"nearest":
        return [(tf.round(position), 1.0)]
    low = tf.floor(position)
    share = position - low
    if mode.endswith(b"linear"):
        return [(low, 1 - share), (low + 1, share)]
    return [(low + step, cubic(tf.abs(share - step), -0.75, tf.where)) for step in (-1, 0, 1, 2)]


def _zero_outside(taps: list[_Tap], size: int) -> list[_Tap]:
    inside = [tf.clip_by_value(place, 0, size - 1) for place, _ in taps]
    return [
        (kept, weight * tf.nn.relu(1 - tf.abs(place - kept)))
        for kept, (place, weight) in zip(inside, taps, strict=True)
    ]


def _reflected(position: Any, low: float, high: float) -> Any:
    span = high - low
    return high - tf.abs((position - low) % (2 * span) - span) if span else position * 0 + low


def _sampled(pictures: Any, picture_numbers: Any, taps: Sequence[list[_Tap]]) -> Any:
    """`pictures` is channel-last. The result has the shape of the taps, and then the channels."""
    _, *sizes, channels = pictures.shape
    pixels, terms = tf.reshape(pictures, [-1, channels]), []
    whole = [[(tf.cast(place, tf.int32), weight) for place, weight in axis] for axis in taps]
    for corner in itertools.product(*whole):
        rows = picture_numbers
        for (place, _), size in zip(corner, sizes, strict=True):
            rows = rows * size + place
        weight = functools.reduce(tf.multiply, [weight for _, weight in corner])
        terms.append(tf.gather(pixels, rows) * tf.expand_dims(weight, -1))
    return functools.reduce(tf.add, terms)


def _grid_sample(
    x: LaidOut, grid: LaidOut, *, align_corners: int = 0, mode: bytes = b"linear", padding_mode: bytes = b"zeros"
) -> LaidOut:
    batch, channels, *sizes = x.shape
    points, taps = tf.reshape(grid.arranged(None), [batch, -1, len(sizes)]), []
    for axis, size in enumerate(sizes):
        low, high = (0.0, size - 1.0) if align_corners else (-0.5, size - 0.5)
        position = (points[:, :, len(sizes) - 1 - axis] + 1) * ((high - low) / 2) + low
        near = _neighbours(position, mode)
        if padding_mode == b"reflection":
            near = [(tf.round(_reflected(place, low, high)), weight) for place, weight in near]
        elif padding_mode == b"border":
            near = [(tf.clip_by_value(place, 0, size - 1), weight) for place, weight in near]
        taps.append(_zero_outside(near, size) if padding_mode == b"zeros" else near)
    order = [0, *range(2, x.rank), 1]
    values = _sampled(x.arranged(order), np.arange(batch, dtype=np.int32)[:, None], taps)
    return LaidOut(tf.reshape(values, [*grid.shape[:-1], channels]), order)


def _affine_grid(theta: LaidOut, size: LaidOut, *, align_corners: int = 0) -> LaidOut:
    """ONNX's own definition fails for a batch of one."""
    sizes = size.constant.tolist()[2:]
    axes = [np.linspace(-1, 1, n) * (1 if align_corners else (n - 1) / n) for n in sizes]
    points = np.stack([*np.meshgrid(*axes, indexing="ij")[::-1], np.ones(sizes)]).reshape(len(sizes) + 1, -1)
    return matmul(theta, constant(points)).transposed([0, 2, 1]).reshaped([theta.shape[0], *sizes, len(sizes)])


def _roi_align(
    x: LaidOut,
    boxes: LaidOut,
    batch_indices: LaidOut,
    *,
    opset: int,
    coordinate_transformation_mode: bytes = b"half_pixel",
    mode: bytes = b"avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> LaidOut:
    if mode != b"avg" or sampling_ratio < 1:
        raise NotImplementedError("only an average is converted, and only with a sampling_ratio of 1 or more")
    is_centred = opset >= 16 and coordinate_transformation_mode == b"half_pixel"
    corners, taps = tf.multiply(boxes.arranged(None), spatial_scale) - 0.5 * is_centred, []
    for column, size, bins, shape in (
        (1, x.shape[2], output_height, [boxes.shape[0], -1, 1]),
        (0, x.shape[3], output_width, [boxes.shape[0], 1, -1]),
    ):
        start, count = corners[:, column : column + 1], bins * sampling_ratio
        length = corners[:, column + 2 : column + 3] - start
        length = length if is_centred else tf.maximum(length, 1)
        position = tf.reshape(start + length * np.float32((np.arange(count) + 0.5) / count), shape)
        counts = tf.cast((position >= -1) & (position <= size), tf.float32)
        near = _neighbours(tf.clip_by_value(position, 0, size - 1), b"linear")
        taps.append([(tf.minimum(place, size - 1), weight * counts) for place, weight in near])
    values = _sampled(x.arranged(NHWC), tf.reshape(batch_indices.cast(np.int32).tensor, [-1, 1, 1]), taps)
    return LaidOut(tf.nn.avg_pool2d(values, sampling_ratio, sampling_ratio, "VALID"), NHWC)


def _deformable_conv(
    x: LaidOut,
    weight: LaidOut,
    offsets: LaidOut,
    bias: LaidOut | None = None,
    mask: LaidOut | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Any = (),
    **geometry: Any,
) -> LaidOut:
    """What each tap reads becomes a channel, and a 1x1 convolution weighs those."""
    if x.rank != 4:
        raise NotImplementedError("only a deformable convolution in 2-D is converted")
    (batch, channels, *sizes), kernel = x.shape, weight.shape[2:]
    windows = windows_over(sizes, kernel, **geometry)
    counts, pictures = [window.count for window in windows], batch * offset_group
    shifts = offsets.reshaped([pictures, math.prod(kernel), 2, math.prod(counts)]).arranged(None)
    regular = np.broadcast_arrays(windows[0].taps.T[:, None, :, None], windows[1].taps.T[None, :, None, :])
    taps = [
        _zero_outside(_neighbours(shifts[:, :, axis] + np.float32(at.reshape(math.prod(kernel), -1)), b"linear"), size)
        for axis, (at, size) in enumerate(zip(regular, sizes, strict=True))
    ]
    planes = x.reshaped([pictures, channels // offset_group, *sizes]).arranged(NHWC)
    values = _sampled(planes, np.arange(pictures, dtype=np.int32)[:, None, None], taps)
    if mask:
        values *= mask.reshaped([*values.shape[:3], 1]).arranged(None)
    columns = LaidOut(values, NHWC).reshaped([batch, channels * math.prod(kernel), *counts])
    return conv(columns, weight.reshaped([weight.shape[0], weight.size // weight.shape[0], 1, 1]), bias, group=group)


OPS: dict[str, Callable[..., Any]] = {
    "AffineGrid": _affine_grid,
    "DeformConv": _deformable_conv,
    "GridSample": _grid_sample,
    "RoiAlign": _roi_align,
}
