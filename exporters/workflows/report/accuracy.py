"""How much of the original model's accuracy a file keeps."""

from msgspec import Struct

from ...records.figures import describe_metric, format_db, format_metric, format_range, format_share, metric_name
from ...records.verdict import AGREEMENT, METRICS, CheckResult, Metric, Verdict, VerdictCheck, VerdictStatus
from .figures import error_figures, main_metric


class Accuracy(Struct, frozen=True):
    figure: str
    interval: str = ""
    basis: str = ""  # what was measured, and on what
    kept: float | None = None  # None where the figure is not a share of the original's
    bounds: list[float] | None = None  # of `kept`
    floor: float | None = None  # of `kept`, if the user set one


def accuracy(verdict: Verdict) -> Accuracy:
    """Sums a verdict up in one figure: the metric that `gate.keep` holds, or else the task's main one."""
    gate = next((check for check in _of_main_set(verdict) if check.kind == "gate.keep" and check.metric), None)
    found = (gate.metric, verdict.metrics[gate.metric]) if gate and gate.metric else main_metric(verdict)
    # A search scores its winner on only a part of the samples.
    is_by_sample = found and found[0].removeprefix(AGREEMENT) in METRICS["classify"]
    count = min(verdict.samples or 0, found[1].support) if found and is_by_sample else verdict.samples
    samples = f"on {count} sample{'s' * (count != 1)}"
    samples += ", with its CPU twin (the same model, before the NPU's compiler)" * (
        verdict.status == VerdictStatus.not_run
    )
    samples += f", in {verdict.simulator}" * bool(verdict.simulator)
    if not found:
        error, ratio = error_figures(verdict)
        basis = f"SQNR {samples}. The largest error is {error} of the range."
        return Accuracy(ratio, basis=basis) if ratio else Accuracy("not measured")
    name, metric = found
    if name.startswith(AGREEMENT):
        basis = f"{describe_metric(name)}, {samples}"
    else:
        original = "" if metric.reference is None else f" (original {format_metric(name, metric.reference)})"
        basis = f"{metric_name(name)} {format_metric(name, metric.value)}{original}, {samples}"
    if metric.kept is None:
        if name.endswith("sdr_db") and 0 < (metric.value or 0) < 60:
            basis += f". The error is about {100 * 10 ** (-(metric.value or 0) / 20):.2g}% of the signal."
        spell = format_db if name.endswith("_db") else lambda value: format_metric(name, value)
        bounds = value_interval(verdict, name, metric)
        return Accuracy(spell(metric.value or 0), format_range(*map(spell, bounds)) if bounds else "", basis)
    bounds = kept_interval(verdict, name, metric)
    interval = format_range(*map(format_share, bounds)) if bounds else ""
    return Accuracy(format_share(metric.kept), interval, basis, metric.kept, bounds, gate.limit if gate else None)


def kept_interval(verdict: Verdict, name: str, metric: Metric) -> list[float] | None:
    """Returns the interval that a check went by, which allows for few samples, or else the resampled one."""
    return _judged_interval(verdict, ("gate.keep", "agreement"), name, metric.kept) or metric.kept_interval


def value_interval(verdict: Verdict, name: str, metric: Metric) -> list[float] | None:
    """Returns the same for the metric's own value. Where the original scores 1, that is the share that is kept."""
    kinds = (f"gate.min.{name}", f"gate.max.{name}")
    same = kept_interval(verdict, name, metric) if metric.kept == metric.value else None
    return _judged_interval(verdict, kinds, name, metric.value) or same or metric.interval


def _judged_interval(verdict: Verdict, kinds: tuple[str, ...], name: str, value: float | None) -> list[float] | None:
    same = [check for check in verdict.checks if (check.metric, check.value) == (name, value)]
    return next((check.interval for kind in kinds for check in same if check.kind == kind), None)


def _of_main_set(verdict: Verdict) -> list[VerdictCheck]:
    """The checks on the first evaluation set, those that failed first."""
    names = ("", next(iter(verdict.sets), ""))
    own = [check for check in verdict.checks if check.name.removesuffix(":rest").partition("@")[2] in names]
    return sorted(own, key=lambda check: check.status != CheckResult.failed)
