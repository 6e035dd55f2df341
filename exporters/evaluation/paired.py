"""Tells the change between two models from chance, on a whole set and class by class.

Both models are scored on the same samples, so only the samples on which they differ add to the uncertainty.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..records.verdict import AGREEMENT, F1, FEWEST_IN_CLASS, METRICS, ClassValues
from .average_precision import THRESHOLD_COUNT, Matches
from .sample_scores import Decisions, Hits, PixelCounts, Record, Score
from .ties import LEVEL as LEVEL
from .ties import error_of_change

Row = tuple[str, Record, Record]  # a sample's name, the first model's record and the second's
_DRAWS, _AP_DRAWS, _DRAWS_AT_ONCE = 500, 200, 100
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Paired:
    """One metric of two models on the same samples."""

    old: float
    new: float
    error: float  # the standard error of new - old
    samples: int  # the independent ones
    support: int  # the samples or objects behind it

    def interval(self, level: float = LEVEL) -> list[float] | None:
        """Returns the interval of new - old, or None for a single sample."""
        from scipy.special import stdtrit

        if self.samples < 2:
            return None
        reach = self.error * float(stdtrit(self.samples - 1, (1 + level) / 2))
        return [self.new - self.old - reach, self.new - self.old + reach]


class ClassFigure(NamedTuple):
    paired: Paired
    interval: list[float] | None  # of new - old. None if the class has too few samples
    rows: list[Row]


def pair(rows: Sequence[Row], groups: Mapping[str, Hashable] | None = None) -> Paired | None:
    """Returns both models' figures with the error of their difference, or None where the metric is undefined.

    Samples that share a value in `groups` count as one, as repeats and neighbouring steps of a stream have to.
    """
    if not rows:
        return None
    old, new = [row[1] for row in rows], [row[2] for row in rows]
    before, after = _value(old), _value(new)
    if math.isnan(before) or math.isnan(after):
        return None
    numbers: dict[Hashable, int] = {}
    members = np.array([numbers.setdefault(groups[name] if groups else name, len(numbers)) for name, _, _ in rows])
    count, changes = len(numbers), np.array([b.score - a.score for a, b in zip(old, new, strict=True)])
    is_mean = type(old[0]) in (Score, Hits)
    variance = _variance_of_mean(changes, old, members) if is_mean else _bootstrap_variance(old, new, members)
    changed = len(set(members[np.abs(changes) > _ROUNDING].tolist()))
    error = error_of_change(variance, after - before, count, changed)
    if not changed and isinstance(old[0], Hits):  # one hit and one miss more, which resampling cannot show
        error = math.sqrt(variance + 2 / count**2)
    support = max(sum(record.support for record in side) for side in (old, new))
    return Paired(before, after, error, count, support)


def _variance_of_mean(changes: np.ndarray, records: Sequence[Record], members: np.ndarray) -> float:
    weights = np.array([record.support for record in records], np.float64)
    weights /= weights.sum()
    return float(np.square(np.bincount(members, weights * (changes - (weights * changes).sum()))).sum())


def _bootstrap_variance(old: Sequence[Record], new: Sequence[Record], members: np.ndarray) -> float:
    # Unlike Generator's, RandomState's stream is the same in every NumPy version.
    random, count, changes = np.random.RandomState(0), int(members.max()) + 1, []
    for _ in range((_AP_DRAWS if isinstance(old[0], Matches) else _DRAWS) // _DRAWS_AT_ONCE):
        weights = random.multinomial(count, np.full(count, 1 / count), _DRAWS_AT_ONCE).T[members].astype(np.int32)
        changes.append(new[0].estimate(new, weights) - old[0].estimate(old, weights))
    defined = (drawn := np.concatenate(changes))[~np.isnan(drawn)]
    return float(defined.var()) if len(defined) else 0.0


def class_metric(task: str, metrics: Sequence[str]) -> tuple[str, str] | None:
    """Returns the metric whose rows `by_class` takes, and what its figure for one class is called.

    `metrics` are those that were measured. One against labels is preferred. A task without classes gives None.
    """
    if task in ("signal", "regress", "embed"):
        return None
    names = {F1: "recall", "top1": "recall"} if task == "classify" else {METRICS[task][0]: METRICS[task][0]}
    names = {"miou": "iou"} if task == "semantic" else names
    found = ((prefix + name, prefix + own) for prefix in ("", AGREEMENT) for name, own in names.items())
    return next((both for both in found if both[0] in metrics), None)


def by_class(rows: Sequence[Row], groups: Mapping[str, Hashable] | None = None) -> dict[int, ClassFigure]:
    """Returns each class's recall, AP or IoU under both models.

    The classes that have enough samples share the 5% risk of a wrong interval among them (Bonferroni's correction).
    """
    split = defaultdict[int, list[Row]](list)
    for name, old, new in rows:
        for number in sorted(_classes_in(old) | _classes_in(new)):
            split[number].append((name, _of_class(old, number), _of_class(new, number)))
    paired = {number: found for number in sorted(split) if (found := pair(split[number], groups))}
    large = {number for number, found in paired.items() if min(found.samples, found.support) >= FEWEST_IN_CLASS}
    level = 1 - (1 - LEVEL) / max(len(large), 1)
    return {n: ClassFigure(p, p.interval(level) if n in large else None, split[n]) for n, p in paired.items()}


def class_values(task: str, rows: Mapping[str, Sequence[Row]], metrics: Sequence[str]) -> ClassValues | None:
    """Returns the second model's figure for each class that the labels hold, without the cost of intervals."""
    if not (found := class_metric(task, metrics)) or found[0].startswith(AGREEMENT):
        return None
    split, result = defaultdict[int, list[Record]](list), ClassValues(found[1], [], [], [])
    for _, _, record in sorted(rows[found[0]], key=lambda row: row[0]):
        for number in _classes_in(record):
            split[number].append(_of_class(record, number))
    for number, records in sorted(split.items()):
        if not math.isnan(value := _value(records)):
            result.numbers.append(number)
            result.values.append(round(value, 6))
            result.supports.append(sum(record.support for record in records))
    return result


def _value(records: Sequence[Record]) -> float:
    return float(records[0].estimate(records, np.ones((len(records), 1), np.int32))[0])


def _classes_in(record: Record) -> set[int]:
    if isinstance(record, Matches):
        return {*record.labels.tolist(), *record.object_labels.tolist()}
    if isinstance(record, PixelCounts):
        return set(record.classes.tolist())
    assert isinstance(record, Hits | Decisions)
    return set(record.classes)


def _of_class(record: Record, number: int) -> Record:
    if isinstance(record, Matches):
        own, objects = record.labels == number, record.object_labels[record.object_labels == number]
        outcomes = record.outcomes[own].reshape(-1, THRESHOLD_COUNT)
        return Matches(record.labels[own], record.scores[own], outcomes, objects)
    if isinstance(record, PixelCounts):
        own = record.classes == number
        return PixelCounts(record.classes[own], record.intersections[own], record.unions[own])
    assert isinstance(record, Hits | Decisions)
    hits = [hit for label, hit in zip(record.classes, record.hits, strict=True) if label == number]
    return Hits(sum(hits) / len(hits), len(hits))
