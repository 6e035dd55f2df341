"""Resize. What each output reads is worked out first, and TFLite's own ops are used wherever they read the same."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from .arithmetic import add, multiply, select
from .movement import take
from .tensors import LaidOut, constant, lying_along

_ROUNDING: dict[bytes, Callable[[np.ndarray], np.ndarray]] = {
    b"round_prefer_floor": lambda position: np.ceil(position - 0.5),
    b"round_prefer_ceil": lambda position: np.floor(position + 0.5),
    b"floor": np.floor,
    b"ceil": np.ceil,
}
_GRIDS: dict[bytes, dict[str, bool]] = {
    b"asymmetric": {},
    b"half_pixel": {"half_pixel_centers": True},
    b"align_corners": {"align_corners": True},
}


@dataclass(frozen=True)
class _Stretch:
    """Of one axis. It computes in float32, as the runtimes do, since a tie decides which pixel is nearest."""

    size: int
    wanted: int
    scale: np.float32
    region: Sequence[float] = (0, 1)

    def positions(self, how: bytes) -> np.ndarray:
        """Where in the input each output lies."""
        steps, last = np.arange(self.wanted, dtype=np.float32), self.size - 1
        if how == b"asymmetric":
            return steps / self.scale
        if how == b"tf_half_pixel_for_nn":
            return (steps + 0.5) / self.scale
        if how == b"align_corners" or (how == b"pytorch_half_pixel" and self.wanted == 1):
            return steps * last / max(1, self.wanted - 1)
        if how == b"tf_crop_and_resize":
            start, end = self.region
            if self.wanted == 1:
                return steps + (start + end) / 2 * last
            return start * last + steps * (end - start) * last / (self.wanted - 1)
        offset = (self.size - self.wanted / self.scale) / 2 if how == b"half_pixel_symmetric" else 0
        return offset + (steps + 0.5) / self.scale - 0.5

    def read_by_tflite(self, grid: bytes, is_nearest: bool) -> np.ndarray:
        steps, gaps = np.arange(self.wanted, dtype=np.float32), int(grid == b"align_corners" and self.wanted > 1)
        half = 0.5 * (grid == b"half_pixel")
        positions = (steps + half) * (np.float32(self.size - gaps) / np.float32(self.wanted - gaps))
        found = np.floor(positions + 0.5 * (grid == b"align_corners")) if is_nearest else positions - half
        return found.clip(0, self.size - 1)


def _stretches(
    x: LaidOut, roi: LaidOut | None, scales: LaidOut | None, sizes: LaidOut | None, axes: Sequence[int], policy: bytes
) -> dict[int, _Stretch]:
    before = np.array([x.shape[axis] for axis in axes], np.float32)
    if sizes and sizes.size:
        wanted = sizes.constant
        factors = wanted.astype(np.float32) / before
        if policy != b"stretch":
            factors[:] = factors.min() if policy == b"not_larger" else factors.max()
            wanted = np.floor(factors * before + 0.5)
    else:
        assert scales
        factors = scales.constant
        wanted = factors * before
    regions = roi.constant.reshape(2, -1).T.tolist() if roi else [[0, 1]] * len(axes)
    return {
        axis % x.rank: _Stretch(x.shape[axis], int(length), factor, region)
        for axis, length, factor, region in zip(axes, wanted, factors, regions, strict=True)
        if length != x.shape[axis] or factor != 1 or region != [0, 1]
    }


def cubic(distance: Any, a: float, where: Callable[..., Any] = np.where) -> Any:
    """Keys' kernel, for distances from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return where(distance <= 1, near, ((distance - 5) * distance + 8) * distance * a - 4 * a)


def _resize(
    x: LaidOut,
    roi: LaidOut | None = None,
    scales: LaidOut | None = None,
    sizes: LaidOut | None = None,
    *,
    opset: int,
    mode: bytes = b"nearest",
    coordinate_transformation_mode: bytes = b"half_pixel",
    nearest_mode: bytes = b"round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Sequence[int] = (),
    keep_aspect_ratio_policy: bytes = b"stretch",
) -> LaidOut:
    how = coordinate_transformation_mode
    if opset < 11:  # as ONNX Runtime reads Upsample and the first Resize
        roi, scales, how = None, roi, b"asymmetric"
    crops = how == b"tf_crop_and_resize"
    stretches = _stretches(x, roi if crops else None, scales, sizes, axes or range(x.rank), keep_aspect_ratio_policy)
    if not crops and all(stretch.size == stretch.wanted for stretch in stretches.values()):
        return x
    positions = {axis: stretch.positions(how) for axis, stretch in stretches.items()}
    reads = {}
    for axis, stretch in stretches.items():
        rounding = _ROUNDING[nearest_mode if opset >= 11 else b"ceil" if stretch.scale < 1 else b"floor"]
        reads[axis] = (rounding(positions[axis]) if mode == b"nearest" else positions[axis]).clip(0, stretch.size - 1)
    blurs = {axis: min(float(stretch.scale), 1) if antialias else 1 for axis, stretch in stretches.items()}
    y = x.cast(np.float32)
    if mode != b"cubic" and set(blurs.values()) == {1} and (native := _natively(y, stretches, reads, mode, how)):
        y = native
    elif mode == b"nearest":
        for axis, sources in reads.items():
            y = take(y, sources.astype(int), axis)
    else:
        for axis, at in positions.items():
            y = _filtered(y, axis, at, blurs[axis], cubic_coeff_a if mode == b"cubic" else None, exclude_outside)
    for axis, at in positions.items():
        if crops and (is_outside := (at < 0) | (at > x.shape[axis] - 1)).any():
            y = select(lying_along(is_outside, axis, x.rank), constant(extrapolation_value), y)
    return y.cast(x.dtype)


def _natively(
    x: LaidOut, stretches: dict[int, _Stretch], reads: dict[int, np.ndarray], mode: bytes, how: bytes
) -> LaidOut | None:
    is_nearest = mode == b"nearest"
    grids = list(_GRIDS) if is_nearest else sorted(_GRIDS, key=lambda grid: not how.endswith(grid))
    for grid in grids:
        pairs = ((stretch.read_by_tflite(grid, is_nearest), reads[axis]) for axis, stretch in stretches.items())
        if all(np.abs(theirs - ours).max() <= 4e-7 * (ours.max() + 1) for theirs, ours in pairs):
            break
    else:
        return None
    op = tf.raw_ops.ResizeNearestNeighbor if is_nearest else tf.raw_ops.ResizeBilinear

    def resized(picture: Any, *size: int) -> Any:
        return op(images=picture, size=np.array(size, np.int32), **_GRIDS[grid])

    for order in ([0, 2, 3, 1], [0, 1, 2, 3]) if x.rank == 4 else ():
        if stretches.keys() <= set(order[1:3]):
            size = (stretches[axis].wanted if axis in stretches else x.shape[axis] for axis in order[1:3])
            return LaidOut(resized(x.arranged(order), *size), order)
    for axis, stretch in stretches.items():
        x = x.along(axis, lambda rows, n=stretch.wanted: tf.squeeze(resized(tf.expand_dims(rows, 1), 1, n), 1))
    return x


def _filtered(x: LaidOut, axis: int, at: np.ndarray, blur: float, a: float | None, exclude_outside: int) -> LaidOut:
    """A weighted sum of neighbours: linear, or cubic with this `a`. A `blur` below 1 widens it against aliasing."""
    support, size = 1 if a is None else 2, x.shape[axis]
    reach = math.ceil(support / blur)
    taps = np.floor(at).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.minimum(np.abs(taps - at[:, None].astype(float)) * blur, support)
    weights = 1 - distance if a is None else cubic(distance, a)
    if exclude_outside:
        weights *= (taps >= 0) & (taps < size)
    weights = (weights / np.maximum(weights.sum(1, keepdims=True), 1e-12)).astype(np.float32)
    terms = zip(taps.clip(0, size - 1).T, weights.T, strict=True)
    return add(*(multiply(take(x, tap, axis), lying_along(w, axis, x.rank)) for tap, w in terms if w.any()))


OPS: dict[str, Callable[..., Any]] = {"Resize": _resize, "Upsample": _resize}
