"""Compares an artifact's predictions with the original's, and both with the labels."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from operator import itemgetter
from typing import Any, Self

import numpy as np

from ..records.errors import InputError, suggest
from ..records.files import digest_value, plain
from ..records.verdict import AGREEMENT, F1, Defect, Draws, Metric, Scores, WorstSample, is_error
from .accumulators import Worst
from .bootstrap import find_interval, resample
from .predictions import Prediction
from .sample_scores import PixelCounts, Record, divide
from .tasks import METRICS, find_defect, make_scorer

DRAWS = 999
AP_DRAWS = 199
WORST_COUNT = 5
SMALL_SUPPORT = 30
NEIGHBOURS = "recall_at_1"  # no one sample has a share in it, so it is not tallied

_Row = tuple[str, Record, Record]  # a sample's name, the reference's record and the candidate's

_UNBOUNDED = ("signal", "regress", "embed")  # their metrics are no shares
_NOTHING_TO_COMPARE = {
    "f1": "no sample has a class",
    "agreement_f1": "the original gives no class a score above 0.5",
    "top5": "the model has fewer than five classes",
    "box_ap": "the labels hold no objects of the model's classes",
    "mask_ap": "the labels hold no masks of the model's classes",
    "keypoint_ap": "the labels hold no keypoints of the model's classes",
    "miou": "no pixel is labelled",
    "sdr_db": "every label is silent",
    "agreement_top5": "the model has fewer than five classes",
    "agreement_box_ap": "the original detects nothing above a score of 0.25",
    "agreement_mask_ap": "the original detects no mask above a score of 0.25",
    "agreement_keypoint_ap": "the original detects nothing with visible keypoints above a score of 0.25",
    "agreement_miou": "both models predict nothing but class 0",
    "agreement_sdr_db": "the original's outputs are all zero",
}


@dataclass
class Tally:
    """Per-sample records. Tallies of any split of the samples, merged in any order, give the same summary."""

    task: str
    samples: int = 0
    labelled: bool = False
    rows: dict[str, list[_Row]] = field(default_factory=dict)
    defects: list[tuple[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def merge(self, other: Self) -> Self:
        if other.task != self.task:
            raise ValueError(f"cannot merge a {other.task} tally into a {self.task} tally")
        return type(self)(
            self.task,
            self.samples + other.samples,
            self.labelled or other.labelled,
            {metric: self.rows.get(metric, []) + other.rows.get(metric, []) for metric in self.rows | other.rows},
            self.defects + other.defects,
            self.notes + other.notes,
        )


def compare(
    task: str,
    reference: Iterable[Prediction],
    candidate: Iterable[Prediction],
    *,
    truth: Iterable[Any] | None = None,
    names: Sequence[str],
    sizes: Sequence[Sequence[int]] | None = None,
    keypoint_sigmas: Sequence[float] | None = None,
    seed: int = 0,
) -> dict[str, Any]:
    """The task's metrics as plain JSON. Predictions and truth are read once, a sample at a time."""
    counted = tally(task, reference, candidate, truth=truth, names=names, sizes=sizes, keypoint_sigmas=keypoint_sigmas)
    return summarize(counted, seed=seed)


def tally(
    task: str,
    reference: Iterable[Prediction],
    candidate: Iterable[Prediction],
    *,
    truth: Iterable[Any] | None = None,
    names: Sequence[str],
    sizes: Sequence[Sequence[int]] | None = None,
    keypoint_sigmas: Sequence[float] | None = None,
) -> Tally:
    if task not in METRICS:
        raise InputError(f"Unknown task '{task}'. {suggest(task, METRICS)}")
    result = Tally(task, len(names), truth is not None, notes=list(getattr(truth, "notes", ())))
    score = make_scorer(task, keypoint_sigmas)
    labels = repeat(None, len(names)) if truth is None else truth
    for index, (name, before, after, label) in enumerate(zip(names, reference, candidate, labels, strict=True)):
        size = None if sizes is None else sizes[index]
        if defect := find_defect(task, before, before, size):
            result.defects.append((name, f"the original's prediction {defect}"))
        elif defect := find_defect(task, after, before, size):
            result.defects.append((name, f"the prediction {defect}"))
        else:
            try:
                for metric, reference_record, candidate_record in score(before, after, label):
                    result.rows.setdefault(metric, []).append((name, reference_record, candidate_record))
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
    return result


def summarize(counted: Tally, *, seed: int = 0, drawn: dict[str, Draws] | None = None) -> dict[str, Any]:
    """Returns the scores as plain JSON. It adds each metric's resampled values to `drawn`."""
    defects = sorted(counted.defects)
    metrics, warnings = {}, sorted(set(counted.notes))
    own = [*(name for name in METRICS[counted.task] if name != NEIGHBOURS), *[F1] * (AGREEMENT + F1 in counted.rows)]
    for metric in [*(own if counted.labelled else ()), *(AGREEMENT + name for name in own)]:
        rows = sorted(counted.rows.get(metric, []), key=itemgetter(0))
        support = sum(record.support for _, record, _ in rows)
        if defects:
            metrics[metric] = unmeasured(f"{defects[0][0]}: {defects[0][1]}")
        elif not support or (metric == "agreement_miou" and _is_all_background(rows)):
            metrics[metric] = unmeasured(
                _NOTHING_TO_COMPARE.get(metric, "no sample has a label") if counted.samples else "no samples"
            )
        else:
            metrics[metric] = _measure(metric, rows, support, seed, counted.task not in _UNBOUNDED, drawn)
    measured = {metric: result for metric, result in metrics.items() if result.value is not None}
    if thin := [name for name, item in measured.items() if item.support < SMALL_SUPPORT]:
        warnings.append(  # it gives no count, so that all of a build's files share one warning
            f"The 95% intervals of {', '.join(thin)} are unreliable, since they rest on fewer than {SMALL_SUPPORT} "
            "samples or objects. Evaluate on more samples."
        )
    listed = [Defect(*defect) for defect in defects[:WORST_COUNT]]
    return plain(Scores(counted.task, counted.samples, metrics, listed, warnings))


def _is_all_background(rows: list[_Row]) -> bool:
    return not any(isinstance(record, PixelCounts) and record.classes.any() for _, _, record in rows)


def unmeasured(reason: str) -> Metric:
    return Metric(None, None, None, None, None, 0, reason, [])


def measure_rows(metric: str, rows: Sequence[_Row], drawn: dict[str, Draws] | None = None) -> Metric:
    """The mean of scores that may have any range."""
    return _measure(metric, sorted(rows, key=itemgetter(0)), len(rows), 0, False, drawn)


def _measure(
    metric: str, rows: list[_Row], support: int, seed: int, is_share: bool, drawn: dict[str, Draws] | None
) -> Metric:
    draws = 0 if len(rows) < 2 else AP_DRAWS if metric.endswith("_ap") else DRAWS
    before = resample([record for _, record, _ in rows], draws, seed)
    after = resample([record for _, _, record in rows], draws, seed)
    if metric == "agreement_sdr_db":  # against itself, the reference's SDR is infinite
        before[:] = np.nan
    if np.isnan(after[0]):
        return unmeasured("the expected value is the same for every sample")
    if drawn is not None:
        values = [None if np.isnan(value) else value for value in after[1 : AP_DRAWS + 1].tolist()]
        scores = [float(record.score) for _, _, record in rows]
        drawn[metric] = Draws(digest_value([name for name, _, _ in rows]), values, scores)
    # An error has kept all if it has not grown. Against itself, the reference has none.
    kept = divide(np.where(before > 0, before, np.nan), after) if is_error(metric) else divide(after, before)
    bounds = (0.0, 1.0) if is_share else (-np.inf, np.inf)
    reference, share = (None if np.isnan(values[0]) else float(values[0]) for values in (before, kept))
    interval, kept_interval = find_interval(after, *bounds), find_interval(kept, bounds[0])
    return Metric(float(after[0]), interval, reference, share, kept_interval, support, None, _find_worst(metric, rows))


def _find_worst(metric: str, rows: list[_Row]) -> list[WorstSample]:
    """The samples on which the candidate loses most against the reference."""
    worst, scores = Worst(WORST_COUNT), {}
    for name, reference_record, candidate_record in rows:
        value, reference = candidate_record.score, reference_record.score
        if (gain := reference - value if is_error(metric) else value - reference) < 0:
            worst.add(name, gain)
            scores[name] = WorstSample(name, value, reference)
    return [scores[name] for name, _ in worst.value]
