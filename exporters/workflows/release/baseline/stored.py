"""Compares the figures that two builds stored, where their artifacts cannot be run on the same samples."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from ....evaluation.paired import FEWEST_IN_CLASS, LEVEL
from ....evaluation.task_gates import wilson_interval
from ....records.baseline import ClassDifference, Difference, Method, SetComparison
from ....records.contract import Contract
from ....records.manifest import Artifact
from ....records.verdict import ClassValues, Metric
from .gates import INAUDIBLE_DB, compared_metrics
from .translating import class_numbers


def stored_comparison(before: Artifact, now: Artifact, sample_set: str, is_same_data: bool) -> SetComparison:
    """Returns the differences of the metrics that both have. They count only if both come from the same samples."""
    old, new = (artifact.verification.sets.get(sample_set) for artifact in (before, now))
    if not old or not new:
        return SetComparison(method=Method.none)
    shared = {name: m for name, m in new.metrics.items() if name in old.metrics and old.metrics[name].value is not None}
    is_same = is_same_data and old.samples == new.samples
    metrics = {
        n: _difference(n, old.metrics[n], shared[n], is_same) for n in compared_metrics(now.contract.task, shared)
    }
    if not metrics:
        return SetComparison(method=Method.none)
    note = "These are the figures that the two builds stored" + (
        ", on the same samples. Without a comparison sample by sample, only a large loss can be detected."
        if is_same
        else ". Their samples may differ, so they do not say which model is better."
    )
    method = Method.stored if is_same else Method.unrelated
    result = SetComparison(method=method, samples=new.samples, metrics=metrics, notes=[note])
    if old.class_values and new.class_values and old.class_values.metric == new.class_values.metric:
        result.class_metric = new.class_values.metric
        result.classes = _classes(old.class_values, new.class_values, before.contract, now.contract, is_same)
    return result


def _classes(
    old: ClassValues, new: ClassValues, before: Contract, now: Contract, has_intervals: bool
) -> list[ClassDifference]:
    numbers, labels = class_numbers(before.labels, now.labels), now.labels or []
    renumbered = old.numbers if numbers is None else numbers.take(old.numbers, mode="clip").tolist()
    earlier = dict(zip(renumbered, zip(old.values, old.supports, strict=False), strict=False))
    shared = [own for own in zip(new.numbers, new.values, new.supports, strict=False) if own[0] in earlier]
    large = {number for number, _, support in shared if min(support, earlier[number][1]) >= FEWEST_IN_CLASS}
    sigmas, found = NormalDist().inv_cdf(1 - (1 - LEVEL) / 2 / max(len(large), 1)), []
    for number, value, support in shared:
        (was, count), interval = earlier[number], None
        if has_intervals and number in large:
            interval = _joined(was, wilson_interval(was, count, sigmas), value, wilson_interval(value, support, sigmas))
        name = labels[number] if 0 <= number < len(labels) else f"class {number}"
        found.append(ClassDifference(number=number, name=name, old=was, new=value, interval=interval, support=support))
    return found


def _difference(name: str, old: Metric, new: Metric, has_interval: bool) -> Difference:
    assert old.value is not None and new.value is not None
    most = INAUDIBLE_DB if name.endswith("_db") else math.inf
    before, now, interval = min(old.value, most), min(new.value, most), None
    if has_interval and old.interval and new.interval:
        old_ends, new_ends = ([min(end, most) for end in ends] for ends in (old.interval, new.interval))
        interval = _joined(before, old_ends, now, new_ends)
    return Difference(old=before, new=now, interval=interval, support=new.support)


def _joined(old: float, old_ends: Sequence[float], new: float, new_ends: Sequence[float]) -> list[float]:
    """Returns the interval of new - old from those of both, in Newcombe's way."""
    down, up = math.hypot(new - new_ends[0], old_ends[-1] - old), math.hypot(new_ends[-1] - new, old - old_ends[0])
    return [new - old - down, new - old + up]
