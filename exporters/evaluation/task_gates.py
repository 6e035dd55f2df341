"""Holds task metrics to their floors. A floor that lies inside a metric's 95% interval leaves its check undecided."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from ..config.sections import Gate, Limits
from ..records.contract import Task
from ..records.errors import InputError, suggest
from ..records.figures import format_limit, format_metric, format_range, format_share, is_share
from ..records.verdict import AGREEMENT, F1, METRICS, DoubtCause, Measure, Measurements, Metric, VerdictCheck
from .gates import decided, undecided

_FEWEST_TO_RESAMPLE = 20
_USUAL_AGREEMENT, _CHANCE_AGREEMENT, _NEAR_TIES_DB = 0.75, 0.5, 15
_AT_CHANCE = 0.01
_MORE = "More evaluation samples would settle it."
_STATE_THE_TASK = "Say what the outputs are with model.task=classify, regress or embed."


def main_metrics(task: str, metrics: dict[str, Metric], prefix: str = "") -> list[str]:
    """The task's main metric, and that of its sigmoids' decisions if the original makes any."""
    has_decisions = prefix + F1 in metrics and metrics[prefix + F1].kept is not None
    return [prefix + METRICS[task][0], *[prefix + F1] * has_decisions]


def agreement(
    task: str, metrics: dict[str, Metric], measured: Measurements, limits: Limits, is_guess: bool = False
) -> Iterator[VerdictCheck]:
    """This gate is on by default, so it fails only what is certainly below it."""
    if (floor := limits.tolerance.min_agreement) is None or task == Task.signal:
        return
    # Values that were only guessed to be classes may be an embedding or a list of coordinates.
    ratios = [finding.value for finding in measured.findings if finding.measure == Measure.variation]
    is_by_ties = min(ratios, default=0) >= _NEAR_TIES_DB
    for name in main_metrics(task, metrics, AGREEMENT):
        # The share that is kept, since a limit on detections can put even the original's agreement below 1.
        if (kept := (metric := metrics[name]).kept) is None:
            reason = f"{name} has no value: {metric.reason or 'the original scores 0'}. Evaluate on other samples."
            yield from [undecided("agreement", reason, None, floor)] * (not is_guess)
            continue
        low, high = metric.kept_interval or (kept, kept)
        # Resampling few understates the doubt, and so does resampling what hardly ever differs.
        if (task == Task.classify or metric.support < _FEWEST_TO_RESAMPLE) and not _is_exact(metric, limits):
            bounds = _wilson_interval(min(max(kept, 0), 1), metric.support)
            low, high = min(low, bounds[0]), max(high, bounds[1])
        stated, asked = f"{name} is {format_share(kept)}", format_limit(floor)
        if low >= floor:
            check = decided("agreement", None, kept, floor)
        elif high >= floor:
            reason = f"{stated} on {metric.support}, too few to tell it from {asked}. {_MORE}"
            check = undecided("agreement", reason, kept, floor)
        elif is_guess and floor <= _USUAL_AGREEMENT and (is_by_ties or high >= _CHANCE_AGREEMENT):
            reason = f"{stated}, which is too low if the outputs are class scores. {_STATE_THE_TASK}"
            check = undecided("agreement", reason, kept, floor, DoubtCause.unknown)
        else:
            check = decided("agreement", f"{stated}; {limits.key}.min_agreement asks for {asked}.", kept, floor)
        yield replace(check, metric=name, interval=[float(low), float(high)])


def _is_exact(metric: Metric, limits: Limits) -> bool:
    """A float file is held to the original on every sample. If it also scores the same, chance plays no part."""
    return limits.is_float and metric.kept == 1


def _wilson_interval(share: float, count: int) -> tuple[float, float]:
    """SciPy's takes only whole counts, where a share may be one of AP, and scipy.stats takes a second to import."""
    spread = 1.96**2 / count
    middle, reach = share + spread / 2, math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return (middle - reach) / (1 + spread), (middle + reach) / (1 + spread)


def labels_fit(task: str, metrics: dict[str, Metric]) -> Iterator[VerdictCheck]:
    """If even the original is hardly ever right, the labels or the inputs are not what it was trained on."""
    name = METRICS[task][0]
    if (
        task != Task.signal
        and name in metrics
        and (score := metrics[name].reference) is not None
        and score < _AT_CHANCE
    ):
        reason = (
            f"The original's own {name} is {format_metric(name, score)}, so figures against these labels say nothing. "
            "Check the order of the classes, and how the inputs are prepared."
        )
        yield undecided("labels", reason, score, _AT_CHANCE, DoubtCause.unknown)


def own_gates(task: str, metrics: dict[str, Metric], limits: Limits, is_guess: bool) -> Iterator[VerdictCheck]:
    """The checks of `gate.keep` and `gate.min`. They fail on the measured value, and pass on its whole interval."""
    gate = limits.gate
    floors = [(name, floor, f"gate.min.{name}") for name, floor in gate.min.items()]
    floors += [(name, gate.keep, "gate.keep") for name in _kept_metrics(task, metrics, gate) if gate.keep is not None]
    for name, floor, key in floors:
        if name not in metrics:
            hint = "It needs eval.labels." if name in METRICS[task] else suggest(name, metrics)
            raise InputError(f"{key}: this build has no metric '{name}'. {hint}")
        metric, is_kept = metrics[name], key == "gate.keep"
        value, interval = (metric.kept, metric.kept_interval) if is_kept else (metric.value, metric.interval)
        if value is None:
            fault = f"{key} cannot be checked on {name}: {metric.reason or 'the float model scores 0'}."
            yield decided(key, fault, None, floor)
            continue
        low, high = interval or (value, value)
        if _is_exact(metric, limits):
            low = high = value
        elif name.removeprefix(AGREEMENT) in METRICS[Task.classify] and floor < 1:
            low = min(low, value * 0.05 ** (1 / metric.support))  # resampling cannot show an error that never occurred
        spell: Callable[[float], str] = partial(format_metric, name)
        spell = format_share if is_kept else spell
        stated = f"{name} keeps {spell(value)} of float" if is_kept else f"{name} is {spell(value)}"
        asked = f"{key} asks for {format_limit(floor, is_kept or is_share(name))}"
        checks = [decided(key, f"{stated}; {asked}.", value, floor)] if value < floor else []
        if low < floor <= high:
            reason = f"{stated}, with a 95% interval of {format_range(spell(low), spell(high))}, and {asked}. {_MORE}"
            checks.append(undecided(key, reason, value, floor))
        elif value >= floor:
            checks.append(decided(key, None, value, floor))
        yield from (replace(check, metric=name, interval=[float(low), float(high)]) for check in checks)
    if is_guess and gate.keep is not None and not gate.metric:
        likeness = metrics.get(AGREEMENT + METRICS[Task.regress][0])
        if likeness and (explained := likeness.value or 0) < gate.keep:
            reason = (
                f"gate.keep is missed if the outputs are no class scores: their R² is {format_share(explained)}. "
                + _STATE_THE_TASK
            )
            yield undecided("gate.keep", reason, explained, gate.keep, DoubtCause.unknown)


def _kept_metrics(task: str, metrics: dict[str, Metric], gate: Gate) -> list[str]:
    """Those that `gate.keep` applies to: against labels where there are any."""
    if gate.keep is None:
        return []
    name = gate.metric or METRICS[task][0]
    prefix = AGREEMENT * (name not in metrics and AGREEMENT + name in metrics)
    if prefix + name == "agreement_sdr_db":
        raise InputError(
            "gate.keep needs labels for a signal. Give eval.labels, or use gate.min.agreement_sdr_db=DB, or say what "
            "the outputs are with model.task."
        )
    return [prefix + name] if gate.metric else main_metrics(task, metrics, prefix)
