"""Resize where a size is open. TFLite's op has to read the same places as ONNX's at every size."""

from fractions import Fraction
from typing import Any

import numpy as np

from ...ir import ops
from ...ir.dims import example_of, is_open
from . import resizing
from .movement import concat
from .size_arithmetic import Ratio
from .tensors import LaidOut, constant, emit, integers

# By ONNX's coordinate transformation, and its rounding if it takes the nearest pixel: the mode of TFLite's that agrees.
_SAME_AT_ANY_SIZE: dict[tuple[bytes, bytes | None], bytes] = {
    (b"asymmetric", None): b"asymmetric",
    (b"half_pixel", None): b"half_pixel",
    (b"pytorch_half_pixel", None): b"half_pixel",
    (b"align_corners", None): b"align_corners",
    (b"asymmetric", b"floor"): b"asymmetric",
    (b"half_pixel", b"round_prefer_ceil"): b"half_pixel",
    (b"pytorch_half_pixel", b"round_prefer_ceil"): b"half_pixel",
    (b"tf_half_pixel_for_nn", b"floor"): b"half_pixel",
    (b"align_corners", b"round_prefer_ceil"): b"align_corners",
}
_LARGEST_BLOCK = 32  # the denominator of a scale, up to which a picture is filled up to whole blocks


def resize(
    x: LaidOut,
    roi: LaidOut | None = None,
    scales: LaidOut | None = None,
    sizes: LaidOut | None = None,
    *,
    opset: int,
    **attributes: Any,
) -> LaidOut:
    """ONNX's Resize."""
    how = attributes.get("coordinate_transformation_mode", b"half_pixel")
    if (
        opset < 11
        or how == b"tf_crop_and_resize"
        or attributes.get("keep_aspect_ratio_policy", b"stretch") != b"stretch"
    ):
        raise NotImplementedError("this form of it is converted only at fixed sizes")
    axes = [axis % x.rank for axis in attributes.pop("axes", range(x.rank))]
    by_sizes = bool(sizes and sizes.size)
    given = dict(zip(axes, (sizes if by_sizes else scales).constant.tolist(), strict=True))  # type: ignore[union-attr]
    given = {axis: entry for axis, entry in given.items() if entry != (x.shape[axis] if by_sizes else 1)}
    if not given:
        return x
    if not is_open(*(x.shape[axis] for axis in given)) and all(isinstance(v, int | float) for v in given.values()):
        own = constant([*given.values()], np.int64 if by_sizes else np.float32)
        operands = (None, own) if by_sizes else (own, None)
        return resizing.resize(x, None, *operands, opset=opset, axes=[*given], **attributes)
    factors = {axis: Ratio(entry, x.shape[axis]) if by_sizes else Ratio.of(entry) for axis, entry in given.items()}
    mode = attributes.get("mode", b"nearest")
    if mode == b"cubic" or attributes.get("antialias"):
        raise NotImplementedError("TFLite has no cubic or antialiased resize, so its weights are computed for one size")
    rounding = attributes.get("nearest_mode", b"round_prefer_floor") if mode == b"nearest" else None
    native = _SAME_AT_ANY_SIZE.get((how, rounding)) or _same_at_these_scales(factors, how, rounding)
    if x.rank == 3:
        picture = x.cast(np.float32).with_unit_axis(0)
        return _resized(picture, {axis + 1: f for axis, f in factors.items()}, native, rounding).at(0, 0).cast(x.dtype)
    return _resized(x.cast(np.float32), factors, native, rounding).cast(x.dtype)


def _same_at_these_scales(factors: dict[int, Ratio], how: bytes, rounding: bytes | None) -> bytes:
    """With a fixed scale, the places that are read repeat, so a few blocks show whether a mode reads the same."""
    scales = [Fraction(example_of(factor.above), example_of(factor.below)) for factor in factors.values()]
    pairs = zip(factors.values(), scales, strict=True)
    if rounding and how != b"align_corners" and all(f.above * s.denominator == f.below * s.numerator for f, s in pairs):
        scalings = [resizing.Scaling(4 * s.denominator, 4 * s.numerator, np.float32(s)) for s in scales]
        reads = [resizing.ROUNDING[rounding](each.positions(how)).clip(0, each.size - 1) for each in scalings]
        for native in (b"asymmetric", b"half_pixel"):
            if all(map(np.array_equal, reads, (each.read_by_tflite(native, True) for each in scalings))):
                return native
    raise NotImplementedError("TFLite's resize reads other pixels than this mode does, at some sizes")


def _resized(x: LaidOut, factors: dict[int, Ratio], native: bytes, rounding: bytes | None) -> LaidOut:
    orders = ([0, 2, 3, 1], [0, 1, 2, 3]) if x.rank == 4 else ()
    if not (order := next((order for order in orders if factors.keys() <= set(order[1:3])), None)):
        raise NotImplementedError("TFLite resizes only the two sides of a picture")
    wanted: dict[int, Any] = {axis: (Ratio(x.shape[axis]) * factor).floor() for axis, factor in factors.items()}
    lengths = dict(wanted)
    for axis, factor in factors.items():
        if native != b"align_corners" and wanted[axis] * factor.below != x.shape[axis] * factor.above:
            x, lengths[axis] = _in_whole_blocks(x, axis, Fraction(int(factor.above), int(factor.below)))
    kind = ops.ResizeNearestNeighbor if rounding else ops.ResizeBilinear
    size = integers([lengths.get(axis, x.shape[axis]) for axis in order[1:3]])
    op = kind(
        [x.read(order), size], align_corners=native == b"align_corners", half_pixel_centers=native == b"half_pixel"
    )
    return emit(op, order).sliced({axis: slice(length) for axis, length in wanted.items()})


def _in_whole_blocks(x: LaidOut, axis: int, scale: Fraction) -> tuple[LaidOut, int]:
    """The picture with a length that the scale takes to a whole number, and that number.

    ONNX keeps its scale where it has to round the result's length down. TFLite takes the ratio of the two lengths.
    """
    if (block := scale.denominator) > _LARGEST_BLOCK:
        raise NotImplementedError(f"its scale {float(scale):g} gives a fractional length at most sizes")
    if scale.numerator > 1:  # the last pixels of the result then read from a partial block
        x = concat(x, *[x.sliced({axis: slice(-1, None)})] * (block - 1), axis=axis)
    blocks = x.shape[axis] // block
    return x.sliced({axis: slice(blocks * block)}), blocks * scale.numerator
