"""Turns instance outlines into masks. pycocotools trusts its input, so everything is checked before it gets there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask as coco_masks

from ...records.errors import InputError
from .truth import Rle

# The rasteriser's memory grows with an outline's length, even outside the image.
_POLYGON_REACH = 10


class Instance(NamedTuple):
    value: int
    mask: Rle
    crowd: bool


def paint(instances: Sequence[Instance], size: tuple[int, int], largest_value: int) -> np.ndarray:
    """A class map in which 0 is unlabelled. Crowds lie lowest, then smaller over larger, then later over earlier."""
    # 255 stays free in 8 bits, because many tools read it as "ignore".
    canvas = np.zeros(size, np.min_scalar_type(largest_value + 1), order="F")
    for instance in sorted(instances, key=lambda item: (not item.crowd, -int(coco_masks.area(item.mask)))):
        np.copyto(canvas, instance.value, where=_decode(instance.mask))
    return np.ascontiguousarray(canvas)


def _decode(mask: Rle) -> np.ndarray:
    """pycocotools' own decoder raises a DeprecationWarning under NumPy 2."""
    runs = _expand_counts(mask["counts"].decode())
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(mask["size"], order="F")


def to_rle(segmentation: Any, size: tuple[int, int], where: str) -> Rle | None:
    """One mask from polygons, uncompressed RLE or compressed RLE; None if there is no outline."""
    if not segmentation:
        return None
    try:
        if isinstance(segmentation, dict):
            return _from_runs(segmentation, size)
        return _from_polygons(segmentation, size)
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{where}: the segmentation is not valid ({cause}). Fix or remove it.") from None


def _from_polygons(parts: Any, size: tuple[int, int]) -> Rle | None:
    if not isinstance(parts, list):
        raise ValueError("expected polygons or RLE")
    outlines = []
    for part in parts if isinstance(parts[0], list) else [parts]:
        outline = np.asarray(part, np.float64).ravel()
        if outline.size % 2:
            raise ValueError("a polygon has an odd number of coordinates")
        if not np.isfinite(outline).all():
            raise ValueError("a coordinate is null, NaN or infinite")
        if (np.abs(outline) > _POLYGON_REACH * max(size)).any():
            raise ValueError("a polygon lies far outside the image")
        if outline.size >= 6:
            outlines.append(outline.tolist())
    return coco_masks.merge(coco_masks.frPyObjects(outlines, *size)) if outlines else None


def _from_runs(encoded: dict[str, Any], size: tuple[int, int]) -> Rle:
    if tuple(map(int, encoded["size"])) != size:
        raise ValueError(f"its size is {encoded['size']}, but the image's is {list(size)}")
    counts = encoded["counts"]
    runs = _expand_counts(counts) if isinstance(counts, str) else [int(run) for run in counts]
    if sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise ValueError("its runs do not add up to the image")
    return coco_masks.frPyObjects({"size": list(size), "counts": runs}, *size)


def _expand_counts(text: str) -> list[int]:
    """Each run is a signed number in 5-bit digits, lowest first; from the fourth on, relative to two runs before."""
    runs: list[int] = []
    number = shift = 0
    for character in text:
        digit = ord(character) - ord("0")
        if not 0 <= digit < 64 or shift > 35:
            raise ValueError("its counts are not compressed RLE")
        number |= (digit & 31) << shift
        shift += 5
        if digit < 32:
            number -= (digit >= 16) << shift
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            number = shift = 0
    return runs
