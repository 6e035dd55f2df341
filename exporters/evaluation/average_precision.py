"""COCO average precision from per-image matches, for many weightings of the images at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from .sample_scores import divide

CONFIDENT_SCORE = 0.25
THRESHOLD_COUNT = 10  # IoU 0.5, 0.55, ..., 0.95
MISS, HIT, SKIPPED = 0, 1, 2

_RECALL_LEVELS = np.linspace(0, 1, 101)


@dataclass(frozen=True, slots=True)
class Matches:
    """How one image's detections fared, best first."""

    labels: np.ndarray  # [n]
    scores: np.ndarray  # [n]
    outcomes: np.ndarray  # [n, thresholds] of MISS, HIT or SKIPPED
    object_labels: np.ndarray  # the objects that should be found

    @property
    def support(self) -> int:
        return len(self.object_labels)

    @property
    def score(self) -> float:
        """F1 over all thresholds, in which only a confident detection counts as a false alarm."""
        hits = np.count_nonzero(self.outcomes == HIT)
        false_alarms = np.count_nonzero(self.outcomes[self.scores > CONFIDENT_SCORE] == MISS)
        total = hits + false_alarms + THRESHOLD_COUNT * self.support
        return float(2 * hits / total) if total else 1.0

    @classmethod
    def estimate(cls, records: Sequence[Self], weights: np.ndarray) -> np.ndarray:
        indices = np.arange(len(records))
        images = np.repeat(indices, [len(record.labels) for record in records])
        labels = np.concatenate([record.labels for record in records])
        order = np.lexsort((-np.concatenate([record.scores for record in records]), labels))
        images, labels = images[order], labels[order]
        outcomes = np.concatenate([record.outcomes for record in records])[order]
        object_images = np.repeat(indices, [record.support for record in records])
        object_labels = np.concatenate([record.object_labels for record in records])

        total, classes_present = np.zeros((2, weights.shape[1]))
        for label in np.unique(object_labels):
            object_count = weights[object_images[object_labels == label]].sum(axis=0)
            start, stop = np.searchsorted(labels, [label, label + 1])
            total += _class_precision(outcomes[start:stop], images[start:stop], weights, np.maximum(object_count, 1))
            classes_present += object_count > 0
        return divide(total, classes_present)


def _class_precision(outcomes: np.ndarray, images: np.ndarray, weights: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """One class's AP for each draw. Precision peaks at hits, so the curve is evaluated only there."""
    total = np.zeros(weights.shape[1])
    rows_with_hits = np.flatnonzero((outcomes == HIT).any(axis=1))
    if not len(rows_with_hits):
        return total
    end = rows_with_hits[-1] + 1
    outcomes, drawn = outcomes[:end], weights[images[:end]]
    ranks = drawn.cumsum(axis=0, dtype=np.int32)
    precision_sums: dict[bytes, np.ndarray] = {}  # neighbouring thresholds often have the same outcomes
    for column in outcomes.T:
        if (key := column.tobytes()) not in precision_sums:
            precision_sums[key] = _sum_precision_over_recall(column, drawn, ranks, objects)
        total += precision_sums[key]
    return total / (THRESHOLD_COUNT * len(_RECALL_LEVELS))


def _sum_precision_over_recall(
    outcomes: np.ndarray, drawn: np.ndarray, ranks: np.ndarray, objects: np.ndarray
) -> np.ndarray:
    hit_rows, skipped_rows = (outcomes == HIT).nonzero()[0], (outcomes == SKIPPED).nonzero()[0]
    hits, judged = drawn[hit_rows].cumsum(axis=0), ranks[hit_rows]
    if len(skipped_rows):
        skipped = np.zeros((len(skipped_rows) + 1, drawn.shape[1]), np.int32)
        drawn[skipped_rows].cumsum(axis=0, out=skipped[1:])
        judged -= skipped[np.searchsorted(skipped_rows, hit_rows)]
    best_from_here = np.maximum.accumulate((hits / np.maximum(judged, 1))[::-1], axis=0)[::-1]
    # Compared as floats, like pycocotools, for which a recall of 35/100 falls just short of the level 0.35.
    recall = hits / objects
    nearest_level = (recall * 100 + 0.5).astype(np.intp)
    levels_reached = nearest_level + (recall >= _RECALL_LEVELS[nearest_level])
    levels_reached[1:] -= levels_reached[:-1].copy()
    return (best_from_here * levels_reached).sum(axis=0)
