"""Matches one image's detections to its objects by COCO's rules."""

from collections.abc import Sequence

import numpy as np
from pycocotools.cocoeval import Params

from ..data.labels.truth import Objects
from .average_precision import HIT, MISS, SKIPPED, THRESHOLD_COUNT, Matches
from .detections import Detections

# Per image and class, as in COCO.
MAX_DETECTIONS = {"box": 100, "rotated_box": 100, "mask": 100, "keypoint": 20}
_THRESHOLDS = Params("bbox").iouThrs


class Matcher:
    def __init__(self, keypoint_sigmas: Sequence[float] | None = None) -> None:
        self._sigmas = keypoint_sigmas

    def match(self, kind: str, found: Detections, truth: Objects, usable: np.ndarray | None = None) -> Matches:
        rows = np.arange(len(found.labels)) if usable is None else np.flatnonzero(usable)
        if truth.checked_classes is not None:
            rows = rows[np.isin(found.labels[rows], list(truth.checked_classes))]
        if len(rows) > MAX_DETECTIONS[kind]:
            rows = rows[_rank_within_class(found.labels[rows]) < MAX_DETECTIONS[kind]]
        labels = found.labels[rows]
        crowd, ignored = _find_ignored(kind, truth)
        outcomes = np.full((len(rows), THRESHOLD_COUNT), MISS, np.uint8)

        same_class = labels[:, None] == truth.labels
        contenders = np.flatnonzero(same_class.any(axis=1))
        if len(contenders):
            similarity = found.similarity(kind, rows[contenders], truth, crowd, self._sigmas)
            outcomes[contenders] = _decide(similarity * same_class[contenders], crowd, ignored)
        if truth.incomplete_classes:
            outcomes[np.isin(labels, list(truth.incomplete_classes))[:, None] & (outcomes == MISS)] = SKIPPED
        return Matches(labels, found.scores[rows], outcomes, truth.labels[~ignored])


def _decide(similarity: np.ndarray, crowd: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """[detections, thresholds] outcomes. Best first, each takes the closest free object, an ignored one last."""
    outcome_of = np.where(ignored, SKIPPED, HIT)
    outcomes = np.where(similarity.max(axis=1)[:, None] >= _THRESHOLDS, outcome_of[similarity.argmax(1), None], MISS)
    # That settles most detections: they reach one object, which no other reaches.
    in_reach = similarity >= _THRESHOLDS[0]
    taken = np.zeros((THRESHOLD_COUNT, len(crowd)), bool)
    for row in np.flatnonzero((in_reach.sum(axis=1) > 1) | (in_reach & (in_reach.sum(axis=0) > 1)).any(axis=1)):
        preferred = np.lexsort((similarity[row], ~ignored))[::-1]  # of equals, COCO takes the last
        free = ((similarity[row] >= _THRESHOLDS[:, None]) & (crowd | ~taken))[:, preferred]
        chosen, is_matched = preferred[free.argmax(axis=1)], free.any(axis=1)
        taken[is_matched, chosen[is_matched]] = True
        outcomes[row] = np.where(is_matched, outcome_of[chosen], MISS)
    return outcomes


def _rank_within_class(labels: np.ndarray) -> np.ndarray:
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.intp)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _find_ignored(kind: str, truth: Objects) -> tuple[np.ndarray, np.ndarray]:
    """The objects that absorb any number of detections, and those that nobody is expected to find."""
    crowd = truth.crowd
    if kind == "mask" and truth.masks is not None:
        crowd = crowd | np.array([mask is None for mask in truth.masks], bool)
    if kind != "keypoint":
        return crowd, crowd
    if truth.keypoints is None:
        return crowd, np.ones(len(crowd), bool)
    return crowd, crowd | ~(truth.keypoints[..., 2] > 0).any(axis=1)
