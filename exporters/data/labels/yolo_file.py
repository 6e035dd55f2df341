"""One YOLO label file: a line per object, with coordinates as fractions of the image."""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np

from ...records.errors import InputError
from ..text import MAX_CLASSES, read_lines

# Boxes and keypoints may stick out of the image; pixel coordinates lie far beyond this.
_FRACTION_RANGE = (-1, 2)


@dataclass(frozen=True)
class Shape:
    where: str
    label: int
    box: np.ndarray  # x, y, width, height in pixels
    outline: np.ndarray | None = None  # [n,2]
    keypoints: np.ndarray | None = None  # [k,3]


def read_shapes(path: Path, size: tuple[int, int], task: str, keypoint_shape: tuple[int, int] | None) -> list[Shape]:
    scale = np.array(size[::-1], np.float64)
    return [_parse(line, f"{path}, line {number}", scale, task, keypoint_shape) for number, line in read_lines(path)]


def _parse(line: str, where: str, scale: np.ndarray, task: str, keypoint_shape: tuple[int, int] | None) -> Shape:
    try:
        label, *numbers = map(float, line.partition("#")[0].split())
    except ValueError:
        raise InputError(
            f"{where}: cannot read '{line[:60]}'. Write a class number and coordinates, with spaces between them "
            "and a point for decimals."
        ) from None
    if not label.is_integer() or not 0 <= label < MAX_CLASSES:
        raise InputError(f"{where}: {label:g} is not a class. Start the line with a whole number from 0.")
    values = np.array(numbers)
    if task == "pose" or (len(values) > 4 and (keypoint_shape or _has_visibility_flags(values[4:]))):
        keypoints = _parse_keypoints(values[4:], where, scale, keypoint_shape)
        return Shape(where, int(label), _parse_box(values[:4], where, scale), keypoints=keypoints)
    if task == "obb" and len(values) != 8:
        raise InputError(f"{where} has {len(values)} coordinates. A rotated box has 8: x and y of its four corners.")
    if len(values) == 4:
        return Shape(where, int(label), _parse_box(values, where, scale))
    if len(values) < 6 or len(values) % 2:
        raise InputError(
            f"{where} has {len(values)} numbers after the class. Give 4 for a box, or x and y of 3 or more "
            "corners for a polygon, without a confidence."
        )
    outline = _to_pixels(values.reshape(-1, 2), where, scale)
    return Shape(where, int(label), np.concatenate([outline.min(axis=0), np.ptp(outline, axis=0)]), outline)


def _has_visibility_flags(values: np.ndarray) -> bool:
    """Without `kpt_shape`, a polygon can look like keypoints, but never with a coordinate of 2 or an odd count."""
    flags = values[2::3]
    return len(values) % 3 == 0 and bool(np.isin(flags, (0, 1, 2)).all()) and (2 in flags or len(values) % 2 == 1)


def _parse_box(values: np.ndarray, where: str, scale: np.ndarray) -> np.ndarray:
    centre, extent = _to_pixels(values.reshape(2, 2), where, scale)
    if extent.min() < 0:
        raise InputError(f"{where}: the box has a negative size. Write centre x, centre y, width and height.")
    return np.concatenate([centre - extent / 2, extent])


def _parse_keypoints(values: np.ndarray, where: str, scale: np.ndarray, shape: tuple[int, int] | None) -> np.ndarray:
    if shape is None:
        are_triples = len(values) % 3 == 0 and np.isin(values[2::3], (0, 1, 2)).all()
        shape = (len(values) // 3, 3) if are_triples else (len(values) // 2, 2)
    if not len(values) or len(values) != shape[0] * shape[1]:
        raise InputError(
            f"{where} has {len(values)} numbers after the box, which are not the expected keypoints. "
            "Give x, y and optionally visibility for each, as `kpt_shape` in the dataset YAML says."
        )
    points = values.reshape(shape)
    # Without flags, a point that has no label is written as 0 0 or as negative.
    labelled = points[:, 2] > 0 if shape[1] == 3 else ~((points < 0).any(axis=1) | (points == 0).all(axis=1))
    return np.column_stack([_to_pixels(np.where(labelled[:, None], points[:, :2], 0), where, scale), labelled])


def _to_pixels(points: np.ndarray, where: str, scale: np.ndarray) -> np.ndarray:
    outside = ~((points >= _FRACTION_RANGE[0]) & (points <= _FRACTION_RANGE[1]))
    if outside.any():
        raise InputError(
            f"{where}: {points[outside][0]:g} is not a fraction of the image. Divide pixels by its width and height."
        )
    return points * scale


def fit_rotated_box(corners: np.ndarray) -> np.ndarray:
    """The smallest rectangle around the corners, in any order, as cx, cy, width, height, radians."""
    boxes = []
    for first, second in combinations(corners, 2):
        angle = np.arctan2(second[1] - first[1], second[0] - first[0])
        axes = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        along = corners @ axes.T
        low, high = along.min(axis=0), along.max(axis=0)
        boxes.append(np.array([*((low + high) / 2 @ axes), *(high - low), angle]))
    return min(boxes, key=lambda box: box[2] * box[3])
