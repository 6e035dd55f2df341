"""Resize. What each output reads is worked out first, and TFLite's own ops are used wherever they read the same."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from ...ir import ops
from .arithmetic import select, total
from .movement import take
from .tensors import LaidOut, Step, emit, integers, lying_along

_Distances = TypeVar("_Distances", np.ndarray, LaidOut)
ROUNDING: dict[bytes, Callable[[np.ndarray], np.ndarray]] = {
    b"round_prefer_floor": lambda position: np.ceil(position - 0.5),
    b"round_prefer_ceil": lambda position: np.floor(position + 0.5),
    b"floor": np.floor,
    b"ceil": np.ceil,
}
_NATIVE_MODES = b"asymmetric", b"half_pixel", b"align_corners"  # the coordinate transformations that TFLite has


@dataclass(frozen=True)
class Scaling:
    """How one axis is resized. It computes in float32, as the runtimes do, since ties decide the nearest pixel."""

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

    def read_by_tflite(self, how: bytes, is_nearest: bool) -> np.ndarray:
        """Where in the input TFLite's op reads for each output."""
        steps, gaps = np.arange(self.wanted, dtype=np.float32), int(how == b"align_corners" and self.wanted > 1)
        half = 0.5 * (how == b"half_pixel")
        positions = (steps + half) * (np.float32(self.size - gaps) / np.float32(self.wanted - gaps))
        found = np.floor(positions + 0.5 * (how == b"align_corners")) if is_nearest else positions - half
        return found.clip(0, self.size - 1)


def _scalings(
    x: LaidOut, roi: LaidOut | None, scales: LaidOut | None, sizes: LaidOut | None, axes: Sequence[int], policy: bytes
) -> dict[int, Scaling]:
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
        axis % x.rank: Scaling(x.shape[axis], int(length), factor, region)
        for axis, length, factor, region in zip(axes, wanted, factors, regions, strict=True)
        if length != x.shape[axis] or factor != 1 or region != [0, 1]
    }


def cubic_weights(distance: _Distances, a: float) -> tuple[_Distances, _Distances]:
    """The two pieces of Keys' kernel: for distances up to 1, and from 1 to 2."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    return near, ((distance - 5) * distance + 8) * distance * a - 4 * a


def resize(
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
    """ONNX's Resize and Upsample."""
    how = coordinate_transformation_mode
    if opset < 11:  # as ONNX Runtime reads Upsample and the first Resize
        roi, scales, how = None, roi, b"asymmetric"
    crops = how == b"tf_crop_and_resize"
    scalings = _scalings(x, roi if crops else None, scales, sizes, axes or range(x.rank), keep_aspect_ratio_policy)
    if not crops and all(scaling.size == scaling.wanted for scaling in scalings.values()):
        return x
    positions = {axis: scaling.positions(how) for axis, scaling in scalings.items()}
    reads = {}
    for axis, scaling in scalings.items():
        rounding = ROUNDING[nearest_mode if opset >= 11 else b"ceil" if scaling.scale < 1 else b"floor"]
        reads[axis] = (rounding(positions[axis]) if mode == b"nearest" else positions[axis]).clip(0, scaling.size - 1)
    blurs = {axis: min(float(scaling.scale), 1) if antialias else 1 for axis, scaling in scalings.items()}
    y = x.cast(np.float32)
    if mode != b"cubic" and set(blurs.values()) == {1} and (native := _natively(y, scalings, reads, mode, how)):
        y = native
    elif mode == b"nearest":
        for axis, sources in reads.items():
            y = take(y, sources.astype(int), axis)
    else:
        for axis, at in positions.items():
            y = _filtered(y, axis, at, blurs[axis], cubic_coeff_a if mode == b"cubic" else None, exclude_outside)
    for axis, at in positions.items():
        if crops and (is_outside := (at < 0) | (at > x.shape[axis] - 1)).any():
            y = select(lying_along(is_outside, axis, x.rank), extrapolation_value, y)
    return y.cast(x.dtype)


def _natively(
    x: LaidOut, scalings: dict[int, Scaling], reads: dict[int, np.ndarray], mode: bytes, how: bytes
) -> LaidOut | None:
    is_nearest = mode == b"nearest"
    for native in _NATIVE_MODES if is_nearest else sorted(_NATIVE_MODES, key=lambda each: not how.endswith(each)):
        pairs = ((scaling.read_by_tflite(native, is_nearest), reads[axis]) for axis, scaling in scalings.items())
        if all(np.abs(theirs - ours).max() <= 4e-7 * (ours.max() + 1) for theirs, ours in pairs):
            break
    else:
        return None
    kind = ops.ResizeNearestNeighbor if is_nearest else ops.ResizeBilinear
    native_op = functools.partial(
        kind, align_corners=native == b"align_corners", half_pixel_centers=native == b"half_pixel"
    )

    def resized_rows(rows: LaidOut, length: int) -> LaidOut:
        return emit(native_op([rows.with_unit_axis(1).read(), integers([1, length])])).at(1, 0)

    for order in ([0, 2, 3, 1], [0, 1, 2, 3]) if x.rank == 4 else ():
        if scalings.keys() <= set(order[1:3]):
            size = [scalings[axis].wanted if axis in scalings else x.shape[axis] for axis in order[1:3]]
            return emit(native_op([x.read(order), integers(size)]), order)
    for axis, scaling in scalings.items():
        x = x.along(axis, functools.partial(resized_rows, length=scaling.wanted))
    return x


def _filtered(x: LaidOut, axis: int, at: np.ndarray, blur: float, a: float | None, exclude_outside: int) -> LaidOut:
    """A weighted sum of neighbours: linear, or cubic with this `a`. A `blur` below 1 widens it against aliasing."""
    support, size = 1 if a is None else 2, x.shape[axis]
    reach = math.ceil(support / blur)
    taps = np.floor(at).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.minimum(np.abs(taps - at[:, None].astype(float)) * blur, support)
    weights = 1 - distance if a is None else np.where(distance <= 1, *cubic_weights(distance, a))
    if exclude_outside:
        weights *= (taps >= 0) & (taps < size)
    weights = (weights / np.maximum(weights.sum(1, keepdims=True), 1e-12)).astype(np.float32)
    terms = zip(taps.clip(0, size - 1).T, weights.T, strict=True)
    return total(*(take(x, tap, axis) * lying_along(w, axis, x.rank) for tap, w in terms if w.any()))


OPS: dict[str, Step] = {"Resize": resize, "Upsample": resize}
