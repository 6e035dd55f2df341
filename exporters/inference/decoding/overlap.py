"""Intersection over union of every pair of boxes. A box without area overlaps nothing."""

import numpy as np

_CORNER_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])


def box_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[n,4] and [m,4] boxes as x1, y1, x2, y2, to [n,m]."""
    a, b = np.asarray(a, np.float64).reshape(-1, 4), np.asarray(b, np.float64).reshape(-1, 4)
    width = np.minimum(a[:, None, 2], b[:, 2]) - np.maximum(a[:, None, 0], b[:, 0])
    height = np.minimum(a[:, None, 3], b[:, 3]) - np.maximum(a[:, None, 1], b[:, 1])
    area_a, area_b = (np.maximum(boxes[:, 2:] - boxes[:, :2], 0).prod(axis=1) for boxes in (a, b))
    return _over_union(np.maximum(width, 0) * np.maximum(height, 0), area_a, area_b)


def rotated_iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[n,5] and [m,5] boxes as cx, cy, w, h, radians, to [n,m]. The angle turns the x axis towards the y axis."""
    a, b = (np.array(boxes, np.float64).reshape(-1, 5) for boxes in (a, b))
    for boxes in (a, b):
        boxes[:, 2:4] = np.maximum(boxes[:, 2:4], 0)
    reach = (np.hypot(a[:, 2], a[:, 3])[:, None] + np.hypot(b[:, 2], b[:, 3])) / 2
    near_a, near_b = np.nonzero(np.hypot(a[:, None, 0] - b[:, 0], a[:, None, 1] - b[:, 1]) < reach)
    intersection = np.zeros((len(a), len(b)))
    intersection[near_a, near_b] = _intersect_pairs(a[near_a], b[near_b])
    area_a, area_b = a[:, 2] * a[:, 3], b[:, 2] * b[:, 3]
    return _over_union(np.minimum(intersection, np.minimum(area_a[:, None], area_b)), area_a, area_b)


def enclose(rotated: np.ndarray) -> np.ndarray:
    """The upright box around each rotated one."""
    cos, sin = np.abs(np.cos(rotated[:, 4:])), np.abs(np.sin(rotated[:, 4:]))
    reach = (rotated[:, 2:4] * cos + rotated[:, 3:1:-1] * sin) / 2
    return np.hstack([rotated[:, :2] - reach, rotated[:, :2] + reach])


def _over_union(intersection: np.ndarray, area_a: np.ndarray, area_b: np.ndarray) -> np.ndarray:
    return _divide(intersection, area_a[:, None] + area_b - intersection)


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator != 0)


def _rotate(x: np.ndarray, y: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cos, sin = np.cos(angle), np.sin(angle)
    return x * cos - y * sin, x * sin + y * cos


def _intersect_pairs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The exact area that a[i] shares with b[i].

    In b's frame, b is upright and centred. Pressing a's outline into b leaves an outline that encloses just the
    shared area, which is the integral of y dx around it. Unlike polygon clipping, that has no special cases for
    shared edges or corners.
    """
    centre_x, centre_y = _rotate(a[:, :1] - b[:, :1], a[:, 1:2] - b[:, 1:2], -b[:, 4:])
    x, y = _rotate(_CORNER_SIGNS[:, 0] * a[:, 2:3] / 2, _CORNER_SIGNS[:, 1] * a[:, 3:4] / 2, a[:, 4:] - b[:, 4:])
    x, y = x + centre_x, y + centre_y
    half_width, half_height = b[:, 2:3] / 2, b[:, 3:4] / 2

    next_x, next_y = np.roll(x, -1, axis=1), np.roll(y, -1, axis=1)
    start_x, end_x = np.clip(x, -half_width, half_width), np.clip(next_x, -half_width, half_width)
    start_y, end_y = (y + (next_y - y) * np.clip(_divide(cut - x, next_x - x), 0, 1) for cut in (start_x, end_x))

    low, high = np.minimum(start_y, end_y), np.maximum(start_y, end_y)
    share_below = _divide(np.clip(-half_height, low, high) - low, high - low)
    share_above = _divide(high - np.clip(half_height, low, high), high - low)
    mean_inside = (np.clip(low, -half_height, half_height) + np.clip(high, -half_height, half_height)) / 2
    mean_y = half_height * (share_above - share_below) + (1 - share_below - share_above) * mean_inside
    return np.abs((mean_y * (end_x - start_x)).sum(axis=1))
