"""How well a detector's decoded boxes overlap the original's. An error counts by the size of the box that it moves."""

import numpy as np

from ..inference.decoding.overlap import box_iou
from ..inference.decoding.suppression import suppress
from .anatomy import Anatomy

_IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)  # as in COCO's AP
_SAME_OBJECT, _MOST_OBJECTS = 0.5, 100
_NEARLY_ALL = 0.99
_FAR_MORE = 10


class BoxOverlap:
    """Of the first four channels of an output, in the rows that hold objects."""

    def __init__(self, *, has_corners: bool) -> None:
        self._has_corners, self.ious = has_corners, list[float]()

    @classmethod
    def of(cls, anatomy: Anatomy) -> "BoxOverlap | None":
        """None unless these are two corners, or a centre and a size. Offsets from an anchor are neither."""
        if anatomy.width < 4 or anatomy.rows < 2 or np.isin(np.arange(4), anatomy.scores).any():
            return None
        first, second = anatomy.row_means[:, :2], anatomy.row_means[:, 2:4]
        moves_along = ((first - first.mean(0)) * (second - second.mean(0))).mean(0) > first.var(0) / 2
        if (second > first).mean() > _NEARLY_ALL and moves_along.all():
            return cls(has_corners=True)
        # A decoded centre depends far more on its row's cell than on the picture.
        is_placed = (first.var(0) > _FAR_MORE * anatomy.variation[:2]).all() and (anatomy.low[2:4] >= 0).all()
        return cls(has_corners=False) if is_placed else None

    def add(self, want: np.ndarray, have: np.ndarray) -> None:
        """Takes the rows that fire, the strongest first. Each object counts once, however many rows find it."""
        kept = suppress(np.hstack(self._corners(want)), np.zeros(len(want), int), box_iou, _SAME_OBJECT, _MOST_OBJECTS)
        want, have = want[kept], have[kept]
        (low, high), (other_low, other_high) = self._corners(want), self._corners(have)
        shared = (np.minimum(high, other_high) - np.maximum(low, other_low)).clip(0).prod(1)
        area, other_area = (high - low).clip(0).prod(1), (other_high - other_low).clip(0).prod(1)
        self.ious += (shared[area > 0] / (area + other_area - shared)[area > 0]).tolist()

    def average_precision(self) -> tuple[float, float]:
        """The AP that the boxes alone would have, and half the width of its 95% interval.

        A box that misses a threshold is both a missed object and a false one, so the share that hits counts twice.
        """
        hits = np.array(self.ious)[:, None] >= _IOU_THRESHOLDS
        shares = hits.mean(0)
        return float(np.square(shares).mean()), float(1.96 * (2 * shares * hits).mean(1).std() / np.sqrt(len(hits)))

    def _corners(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = rows[:, :2], rows[:, 2:4]
        return (first, second) if self._has_corners else (first - second / 2, first + second / 2)
