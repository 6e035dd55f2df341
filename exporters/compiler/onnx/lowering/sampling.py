"""Ops that read between pixels, at places that are computed at run time. Keyword arguments are ONNX's attributes."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from ...ir import ops
from .activations import floor, rounded
from .arithmetic import clamp, maximum, minimum, relu, select, total
from .convolutions import conv
from .products import matmul
from .regions import adaptive_roi_align
from .resizing import cubic_weights
from .tensors import NHWC, LaidOut, Step, constant, emit
from .windows import Geometry, windows_over

_Tap = tuple[LaidOut, LaidOut]  # whole positions on one axis, still as floats, and their weights


def _neighbours(position: LaidOut, mode: bytes) -> list[_Tap]:
    if mode == b"nearest":
        return [(rounded(position), constant(1))]
    low = floor(position)
    share = position - low
    if mode.endswith(b"linear"):
        return [(low, 1 - share), (low + 1, share)]
    distances = {step: abs(share - step) for step in (-1, 0, 1, 2)}
    return [(low + step, select(far <= 1, *cubic_weights(far, -0.75))) for step, far in distances.items()]


def _zero_outside(taps: list[_Tap], size: int) -> list[_Tap]:
    inside = [clamp(place, 0, size - 1) for place, _ in taps]
    return [(kept, weight * relu(1 - abs(place - kept))) for kept, (place, weight) in zip(inside, taps, strict=True)]


def _reflected(position: LaidOut, low: float, high: float) -> LaidOut:
    span = high - low
    return high - abs((position - low) % (2 * span) - span) if span else position * 0 + low


def _sampled(pictures: LaidOut, picture_numbers: LaidOut, taps: Sequence[list[_Tap]]) -> LaidOut:
    """The weighted sum of the pixels at the taps. The result has the shape of the taps, and then the channels."""
    _, channels, *sizes = pictures.shape
    pixels = pictures.transposed([0, *range(2, pictures.rank), 1]).reshaped([pictures.size // channels, channels])
    table, terms = pixels.read(), []
    whole = [[(place.cast(np.int32), weight) for place, weight in axis] for axis in taps]
    for corner in itertools.product(*whole):
        rows = picture_numbers
        for (place, _), size in zip(corner, sizes, strict=True):
            rows = rows * size + place
        weight = functools.reduce(operator.mul, [weight for _, weight in corner])
        terms.append(emit(ops.Gather([table, rows.read()])) * weight.with_unit_axis(-1))
    return total(*terms)


def _grid_sample(
    x: LaidOut, grid: LaidOut, *, align_corners: int = 0, mode: bytes = b"linear", padding_mode: bytes = b"zeros"
) -> LaidOut:
    batch, channels, *sizes = x.shape
    points, taps = grid.reshaped([batch, math.prod(grid.shape[1:-1]), len(sizes)]).in_order(range(3)), []
    for axis, size in enumerate(sizes):
        low, high = (0.0, size - 1.0) if align_corners else (-0.5, size - 0.5)
        position = (points.at(2, len(sizes) - 1 - axis) + 1) * ((high - low) / 2) + low
        near = _neighbours(position, mode)
        if padding_mode == b"reflection":
            near = [(rounded(_reflected(place, low, high)), weight) for place, weight in near]
        elif padding_mode == b"border":
            near = [(clamp(place, 0, size - 1), weight) for place, weight in near]
        taps.append(_zero_outside(near, size) if padding_mode == b"zeros" else near)
    values = _sampled(x, constant(np.arange(batch)[:, None], np.int32), taps)
    return values.transposed([0, 2, 1]).reshaped([batch, channels, *grid.shape[1:-1]])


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
    if mode != b"avg":
        raise NotImplementedError("only its mode avg is supported")
    is_centred = opset >= 16 and coordinate_transformation_mode == b"half_pixel"
    corners, taps = boxes * spatial_scale - 0.5 * is_centred, []
    if sampling_ratio < 1:
        return adaptive_roi_align(x, corners, batch_indices, (output_height, output_width), is_centred)
    for column, size, bins in ((1, x.shape[2], output_height), (0, x.shape[3], output_width)):
        start, end = (corners.sliced({1: slice(index, index + 1)}) for index in (column, column + 2))
        length, count = end - start if is_centred else maximum(end - start, 1), bins * sampling_ratio
        position = (start + length * ((np.arange(count) + 0.5) / count)).with_unit_axis(column + 1)
        counts = ((position >= -1) & (position <= size)).cast(np.float32)
        near = _neighbours(clamp(position, 0, size - 1), b"linear")
        taps.append([(minimum(place, size - 1), weight * counts) for place, weight in near])
    values = _sampled(x, batch_indices.cast(np.int32).reshaped([boxes.shape[0], 1, 1]), taps)
    cell = sampling_ratio, sampling_ratio
    return emit(ops.AveragePool2D([values.read()], window=cell, strides=cell), NHWC)


def _deformable_conv(
    x: LaidOut,
    weight: LaidOut,
    offsets: LaidOut,
    bias: LaidOut | None = None,
    mask: LaidOut | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    **geometry: Unpack[Geometry],
) -> LaidOut:
    """What each tap reads becomes a channel, and a 1x1 convolution weighs those."""
    if x.rank != 4:
        raise NotImplementedError("only a deformable convolution in 2-D is converted")
    (batch, channels, *sizes), area = x.shape, math.prod(weight.shape[2:])
    windows = windows_over(sizes, geometry, weight.shape[2:])
    counts, pictures = [window.count for window in windows], batch * offset_group
    shifts = offsets.reshaped([pictures, area, 2, math.prod(counts)]).in_order(range(4))
    regular = np.broadcast_arrays(windows[0].taps.T[:, None, :, None], windows[1].taps.T[None, :, None, :])
    taps = [
        _zero_outside(_neighbours(shifts.at(2, axis) + at.reshape(area, -1), b"linear"), size)
        for axis, (at, size) in enumerate(zip(regular, sizes, strict=True))
    ]
    planes = x.reshaped([pictures, channels // offset_group, *sizes])
    values = _sampled(planes, constant(np.arange(pictures)[:, None, None], np.int32), taps)
    if mask:
        values *= mask.reshaped([*values.shape[:3], 1])
    columns = values.transposed([0, 3, 1, 2]).reshaped([batch, channels * area, *counts])
    return conv(columns, weight.reshaped([weight.shape[0], weight.size // weight.shape[0], 1, 1]), bias, group=group)


OPS: dict[str, Step] = {
    "AffineGrid": _affine_grid,
    "DeformConv": _deformable_conv,
    "GridSample": _grid_sample,
    "RoiAlign": _roi_align,
}
