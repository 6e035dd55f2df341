"""Scores one sample: for each of its task's metrics, a record for the reference model and one for the candidate."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..records.errors import InputError
from ..records.verdict import AGREEMENT, METRICS
from .predictions import Prediction
from .sample_scores import PixelCounts, Record, Score, signal_to_distortion

if TYPE_CHECKING:
    from .matching import Matcher

_SCORED = {"pred_labels": 1, "pred_scores": 1}
_AXES = {
    "classify": _SCORED,
    "detect": _SCORED | {"pred_boxes": 2},
    "pose": _SCORED | {"pred_boxes": 2, "pred_keypoints": 3},
    "segment": _SCORED | {"pred_boxes": 2, "pred_masks": 3},
    "obb": _SCORED | {"pred_rotated_boxes": 2},
    "semantic": {"pred_masks": 2},
}

Scored = Iterator[tuple[str, Record, Record]]
Scorer = Callable[[Prediction, Prediction, Any], Scored]


def make_scorer(task: str, keypoint_sigmas: Sequence[float] | None) -> Scorer:
    scorers: dict[str, Scorer] = {"classify": _score_classes, "semantic": _score_pixels, "signal": _score_signals}
    if task in scorers:
        return scorers[task]
    from .matching import Matcher  # loads pycocotools

    return partial(_score_objects, task, Matcher(keypoint_sigmas))


def find_defect(task: str, prediction: Prediction, reference: Prediction, size: Sequence[int] | None) -> str | None:
    """Why a prediction cannot be scored, if it cannot."""
    for key in _AXES.get(task) or ["output_0", *reference]:
        if key not in prediction:
            return f"has no {key}"
        array = prediction[key]
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            return f"has NaN or infinity in {key}"
        if task == "signal":
            fits = array.shape == reference[key].shape
        elif task == "semantic":
            fits = array.ndim == 2 and array.shape == tuple(reference[key].shape if size is None else size)
            if array.min(initial=0) < 0:
                return "has a negative class in pred_masks"
        else:
            fits = array.shape[:1] == prediction["pred_labels"].shape and (
                array.ndim == _AXES[task][key] or not len(array)
            )
            if key == "pred_masks" and size is not None and array.size:
                fits = fits and array.shape[1:] == tuple(size)
        if not fits:
            return f"has {key} of the wrong shape {list(array.shape)}"
    return "has no classes" if task == "classify" and not prediction["pred_labels"].size else None


def _score_classes(reference: Prediction, candidate: Prediction, label: int | None) -> Scored:
    rankings = reference["pred_labels"], candidate["pred_labels"]
    for prefix, target in ((AGREEMENT, rankings[0][0]), ("", label)):
        for depth in (1, 5):
            # Among fewer than five classes, the top five cannot be wrong.
            if target is not None and len(rankings[0]) >= depth:
                before, after = (Score(float(target in ranking[:depth])) for ranking in rankings)
                yield f"{prefix}top{depth}", before, after


def _score_pixels(reference: Prediction, candidate: Prediction, truth: np.ndarray | None) -> Scored:
    before, after = reference["pred_masks"], candidate["pred_masks"]
    yield AGREEMENT + "miou", PixelCounts.count(before, before), PixelCounts.count(before, after)
    if truth is not None:
        if truth.shape != before.shape:
            raise InputError(f"the true mask is {list(truth.shape)}, the predicted {list(before.shape)}. Use one size.")
        yield "miou", PixelCounts.count(truth, before), PixelCounts.count(truth, after)


def _score_signals(reference: Prediction, candidate: Prediction, truth: Prediction | None) -> Scored:
    def measure(targets: Prediction, estimates: Prediction) -> list[float]:
        ratios = (signal_to_distortion(targets[key], estimates[key]) for key in sorted(targets))
        return [ratio for ratio in ratios if ratio is not None]

    # The worst output decides agreement, so that an intact output cannot hide a dead one.
    if agreement := measure(reference, candidate):
        yield AGREEMENT + "sdr_db", Score(min(measure(reference, reference))), Score(min(agreement))
    for key, target in (truth or {}).items():
        if key not in reference or np.squeeze(target).shape != np.squeeze(reference[key]).shape:
            given = list(reference[key].shape) if key in reference else "none"
            raise InputError(f"the label for {key} is {list(target.shape)}, but the model gives {given}. Match them.")
    if truth and (before := measure(truth, reference)):
        yield "sdr_db", Score(float(np.mean(before))), Score(float(np.mean(measure(truth, candidate))))


def _score_objects(task: str, matcher: "Matcher", reference: Prediction, candidate: Prediction, truth: Any) -> Scored:
    from .detections import Detections

    before, after = Detections(reference), Detections(candidate)
    for metric in METRICS[task]:
        kind = "rotated_box" if task == "obb" else metric.removesuffix("_ap")
        usable = before.has_extent(kind)
        expected = before.as_truth(kind, usable)
        yield (
            AGREEMENT + metric,
            matcher.match(kind, before, expected, usable),
            matcher.match(kind, after, expected, after.has_extent(kind)),
        )
        if truth is not None:
            yield metric, matcher.match(kind, before, truth), matcher.match(kind, after, truth)
