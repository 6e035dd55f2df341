"""Compares the figures that two builds stored, where their artifacts cannot be run on the same samples."""

import math

from ....records.baseline import Difference, Method, SetComparison
from ....records.verdict import Metric, SetResult
from .gates import INAUDIBLE_DB, compared_metrics


def stored_comparison(task: str, old: SetResult | None, new: SetResult | None, is_same_data: bool) -> SetComparison:
    """Returns the differences of the metrics that both have. They count only if both come from the same samples."""
    if not old or not new:
        return SetComparison(method=Method.none)
    shared = {name: m for name, m in new.metrics.items() if name in old.metrics and old.metrics[name].value is not None}
    is_same = is_same_data and old.samples == new.samples
    metrics = {n: _difference(n, old.metrics[n], shared[n], is_same) for n in compared_metrics(task, shared)}
    if not metrics:
        return SetComparison(method=Method.none)
    note = "These are the figures that the two builds stored" + (
        ", on the same samples. Unpaired, they show only a large loss."
        if is_same
        else ". Their samples may differ, so they do not say which model is better."
    )
    method = Method.stored if is_same else Method.unrelated
    return SetComparison(method=method, samples=new.samples, metrics=metrics, notes=[note])


def _difference(name: str, old: Metric, new: Metric, has_interval: bool) -> Difference:
    assert old.value is not None and new.value is not None
    most = INAUDIBLE_DB if name.endswith("_db") else math.inf
    before, now, interval = min(old.value, most), min(new.value, most), None
    if has_interval and old.interval and new.interval:  # Newcombe's way to join two intervals
        (old_low, old_high), (new_low, new_high) = ([min(end, most) for end in m.interval or ()] for m in (old, new))
        down, up = math.hypot(now - new_low, old_high - before), math.hypot(new_high - now, before - old_low)
        interval = [now - before - down, now - before + up]
    return Difference(old=before, new=now, interval=interval, support=new.support)
