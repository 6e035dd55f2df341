"""Matches one image's detections to its objects with pycocotools' COCOeval."""

from collections.abc import Sequence

import numpy as np
from pycocotools.cocoeval import COCOeval

from edgebake.data.labels.truth import Objects
from edgebake.evaluation.average_precision import HIT, MISS, SKIPPED, THRESHOLD_COUNT, Matches
from edgebake.evaluation.detections import Detections

# Per image and class, as in COCO.
MAX_DETECTIONS = {"box": 100, "rotated_box": 100, "mask": 100, "keypoint": 20}


class Matcher:
    """Drives COCOeval's per-image step alone, which prints nothing, and only where there is a match to decide."""

    def __init__(self, keypoint_sigmas: Sequence[float] | None = None) -> None:
        self._evaluator = COCOeval(iouType="bbox")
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
            outcomes[contenders] = self._decide(similarity * same_class[contenders], truth.labels, crowd, ignored)
        if truth.incomplete_classes:
            outcomes[np.isin(labels, list(truth.incomplete_classes))[:, None] & (outcomes == MISS)] = SKIPPED
        return Matches(labels, found.scores[rows], outcomes, truth.labels[~ignored])

    def _decide(self, similarity: np.ndarray, labels: np.ndarray, crowd: np.ndarray, ignored: np.ndarray) -> np.ndarray:
        """[detections, thresholds] outcomes, given the detections best first and the objects' labels."""
        thresholds = self._evaluator.params.iouThrs
        in_reach = similarity >= thresholds[0]
        # Most detections reach one object, which no other reaches. COCOeval's Python loops are kept for the rest.
        outcome_if_close = np.where(ignored[similarity.argmax(axis=1)], SKIPPED, HIT)
        outcomes = np.where(similarity.max(axis=1)[:, None] >= thresholds, outcome_if_close[:, None], MISS)
        contested = in_reach & ((in_reach.sum(axis=0) > 1) | (in_reach.sum(axis=1) > 1)[:, None])
        disputed = contested.sum(axis=0) > 0
        for label in set(labels[disputed].tolist()):
            objects = disputed & (labels == label)
            rivals = in_reach[:, objects].any(axis=1)
            outcomes[rivals] = self._assign(similarity[rivals][:, objects], crowd[objects], ignored[objects])
        return outcomes

    def _assign(self, similarity: np.ndarray, crowd: np.ndarray, ignored: np.ndarray) -> np.ndarray:
        evaluator, key = self._evaluator, (0, 0)
        evaluator._dts[key] = [{"id": rank + 1, "score": -rank, "area": 1} for rank in range(len(similarity))]
        evaluator._gts[key] = [
            {"id": index + 1, "iscrowd": is_crowd, "ignore": is_ignored, "area": 1}
            for index, (is_crowd, is_ignored) in enumerate(zip(crowd.tolist(), ignored.tolist(), strict=True))
        ]
        evaluator.ious[key] = similarity
        result = evaluator.evaluateImg(*key, evaluator.params.areaRng[0], len(similarity))
        return np.where(result["dtIgnore"], SKIPPED, np.where(result["dtMatches"] > 0, HIT, MISS)).T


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
