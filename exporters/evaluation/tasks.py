"""Scores one sample: for each of its task's metrics, a record for the reference model and one for the candidate."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..records.errors import InputError
from ..records.verdict import AGREEMENT, F1, METRICS
from .predictions import Prediction
from .sample_scores import Decisions, Hits, PixelCounts, Record, Residuals, RootMeanSquare, Score, signal_to_distortion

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

_MOST_QUANTITIES = 256
Scored = Iterator[tuple[str, Record, Record]]
Scorer = Callable[[Prediction, Prediction, Any], Scored]


def make_scorer(task: str, keypoint_sigmas: Sequence[float] | None) -> Scorer:
    scorers: dict[str, Scorer] = {"classify": _score_classes, "semantic": _score_pixels, "signal": _score_signals}
    scorers |= {"regress": _score_quantities, "embed": _score_embeddings}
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
        if task not in _AXES:
            fits = array.shape == reference[key].shape
        elif task == "classify":  # a row for each member of a fixed batch
            fits = array.shape == prediction["pred_labels"].shape and array.shape[:-1] == reference[key].shape[:-1]
            fits = fits and array.ndim > 0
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


def _score_classes(reference: Prediction, candidate: Prediction, label: int | np.ndarray | None) -> Scored:
    """A label is a class, one for each row of a batch, or a table of booleans with each row's classes."""
    rankings = [np.atleast_2d(side["pred_labels"]) for side in (reference, candidate)]
    decisions = [side["decisions"] for side in (reference, candidate) if "decisions" in side]
    for prefix, truth in ((AGREEMENT, rankings[0][:, 0]), ("", label)):
        if truth is None:
            continue
        if (truth := np.atleast_1d(truth)).dtype != bool:
            width = max(truth.max() + 1, *(ranking.max() + 1 for ranking in rankings), *(d.shape[1] for d in decisions))
            truth = truth[:, None] == np.arange(width)
        rows = truth.any(1)
        members, classes = truth[rows].nonzero()
        for depth in (1, 5):
            # Among fewer than five classes, the top five cannot be wrong.
            if rows.any() and rankings[0].shape[1] >= depth:
                hits = (np.take_along_axis(truth, ranking[:, :depth], 1)[rows].max(1) for ranking in rankings)
                before, after = (
                    Hits(float(hit.mean()), len(hit), tuple(classes.tolist()), tuple(hit[members].tolist()))
                    for hit in hits
                )
                yield f"{prefix}top{depth}", before, after
        if len(decisions) == 2:
            truth = decisions[0] if prefix else truth
            yield prefix + F1, Decisions.count(truth, decisions[0]), Decisions.count(truth, decisions[1])


def _score_pixels(reference: Prediction, candidate: Prediction, truth: np.ndarray | None) -> Scored:
    before, after = reference["pred_masks"], candidate["pred_masks"]
    yield AGREEMENT + "miou", PixelCounts.count(before, before), PixelCounts.count(before, after)
    if truth is not None:
        if truth.shape != before.shape:
            raise InputError(
                f"the labelled mask is {list(truth.shape)}, but the predicted one {list(before.shape)}. "
                "Resize the label."
            )
        yield "miou", PixelCounts.count(truth, before), PixelCounts.count(truth, after)


def _score_signals(reference: Prediction, candidate: Prediction, truth: Prediction | None) -> Scored:
    def measure(targets: Prediction, estimates: Prediction) -> list[float]:
        ratios = (signal_to_distortion(targets[key], estimates[key]) for key in sorted(targets))
        return [ratio for ratio in ratios if ratio is not None]

    # The worst output decides agreement, so that an intact output cannot hide a dead one.
    if agreement := measure(reference, candidate):
        yield AGREEMENT + "sdr_db", Score(min(measure(reference, reference))), Score(min(agreement))
    _require_like_outputs(truth or {}, reference)
    if truth and (before := measure(truth, reference)):
        yield "sdr_db", Score(float(np.mean(before))), Score(float(np.mean(measure(truth, candidate))))


def _require_like_outputs(truth: Prediction, reference: Prediction) -> None:
    for key, target in truth.items():
        if key not in reference or np.squeeze(target).shape != np.squeeze(reference[key]).shape:
            given = list(reference[key].shape) if key in reference else "none"
            raise InputError(
                f"the label for {key} is {list(target.shape)}, but the model gives {given}. Give labels of that shape."
            )


def _score_quantities(reference: Prediction, candidate: Prediction, truth: Prediction | None) -> Scored:
    def by_row(key: str, side: Prediction) -> np.ndarray:
        """Each of a few values is a quantity of its own. Many, such as a map's, are all one quantity."""
        shape = reference[key].shape
        width = math.prod(shape[1:] if len(shape) > 1 else shape)
        return side[key].astype(np.float64).reshape(-1, width if width <= _MOST_QUANTITIES else 1)

    def records(targets: Prediction, estimates: Prediction) -> list[Record]:
        pairs = [(by_row(key, targets), by_row(key, estimates)) for key in sorted(targets)]
        errors = np.concatenate([np.abs(estimate - target).ravel() for target, estimate in pairs])
        residuals = Residuals(np.hstack([Residuals.of(*pair).moments for pair in pairs]))
        return [residuals, Score(float(errors.mean())), RootMeanSquare(float(np.sqrt(np.square(errors).mean())))]

    _require_like_outputs(truth or {}, reference)
    for prefix, targets in ((AGREEMENT, reference), ("", truth)):
        if targets:
            names = (prefix + name for name in METRICS["regress"])
            yield from zip(names, records(targets, reference), records(targets, candidate), strict=True)


def _score_embeddings(reference: Prediction, candidate: Prediction, truth: Prediction | int | None) -> Scored:
    """A label that is a class scores only the neighbours, which takes all of the samples."""
    targets = {AGREEMENT: reference} | ({"": truth} if isinstance(truth, dict) else {})
    _require_like_outputs(targets.get("", {}), reference)
    for prefix, target in targets.items():
        wanted = unit_rows(target["output_0"].reshape(reference["output_0"].shape))
        if (rows := wanted.any(1)).any():
            cosines = ((wanted * unit_rows(side["output_0"])).sum(1)[rows] for side in (reference, candidate))
            before, after = (Score(float(cosine.mean())) for cosine in cosines)
            yield prefix + "cosine", before, after


def unit_rows(embeddings: np.ndarray) -> np.ndarray:
    """An embedding of length 1 for each member of the batch."""
    rows = embeddings.astype(np.float64).reshape(len(embeddings) if embeddings.ndim > 1 else 1, -1)
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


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
