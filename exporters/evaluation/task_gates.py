"""Holds task metrics to their limits. A limit that lies inside a metric's 95% interval leaves its check undecided."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from ..config.sections import Gate, Limits
from ..records.contract import Task
from ..records.errors import InputError, suggest
from ..records.figures import (
    describe_metric,
    format_limit,
    format_metric,
    format_range,
    format_share,
    is_share,
    samples_to_settle,
)
from ..records.verdict import (
    AGREEMENT,
    F1,
    FEWEST_IN_CLASS,
    LATENCY,
    METRICS,
    MORE_SAMPLES,
    DoubtCause,
    Measure,
    Measurements,
    Metric,
    RunTimes,
    Scores,
    VerdictCheck,
)
from .gates import decided, skipped, undecided

_FEWEST_TO_RESAMPLE = 20
_USUAL_AGREEMENT, _CHANCE_AGREEMENT, _NEAR_TIES_DB = 0.75, 0.5, 15
_AT_CHANCE = 0.01
_MOST_NAMED = 5
_STATE_THE_TASK = "Say what the outputs are with model.task=classify, model.task=regress or model.task=embed."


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
            reason = (
                f"{name} cannot be measured: {metric.reason or 'the original scores 0'}. Evaluate on other samples."
            )
            yield from [undecided("agreement", reason, None, floor)] * (not is_guess)
            continue
        low, high = metric.kept_interval or (kept, kept)
        # Resampling few understates the doubt, and so does resampling what hardly ever differs.
        if (task == Task.classify or metric.support < _FEWEST_TO_RESAMPLE) and not _is_exact(metric, limits):
            bounds = wilson_interval(min(max(kept, 0), 1), metric.support)
            low, high = min(low, bounds[0]), max(high, bounds[1])
        stated, asked = f"The {describe_metric(name)} is {format_share(kept)}", format_limit(floor)
        if low >= floor:
            check = decided("agreement", None, kept, floor)
        elif high >= floor:
            spread = format_range(*(format_share(min(max(end, 0), 1)) for end in (low, high)))
            reason = f"{stated}, but its 95% interval of {spread} includes the limit of {asked}. "
            reason += samples_to_settle(kept, low, high, floor)
            check = undecided("agreement", reason, kept, floor)
        elif is_guess and floor <= _USUAL_AGREEMENT and (is_by_ties or high >= _CHANCE_AGREEMENT):
            reason = f"{stated}, which is too low if the outputs are class scores. {_STATE_THE_TASK}"
            check = undecided("agreement", reason, kept, floor, DoubtCause.unknown)
        else:
            check = decided("agreement", f"{stated}; {limits.key}.min_agreement asks for {asked}.", kept, floor)
        yield replace(check, metric=name, interval=[float(low), float(high)])


def _is_exact(metric: Metric, limits: Limits) -> bool:
    """A float file is held to the original on every sample. If it also scores the same, chance plays no part."""
    return limits.is_float and math.isclose(metric.kept or 0, 1, rel_tol=1e-5)


def wilson_interval(share: float, count: int, sigmas: float = 1.96) -> tuple[float, float]:
    """SciPy's takes only whole counts, where a share may be one of AP, and scipy.stats takes a second to import."""
    spread = sigmas**2 / count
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
            f"Even the original model's {describe_metric(name)} is only {format_metric(name, score)}, so the labels or "
            "the inputs do not fit it. Check the order of the classes (model.labels), and the preprocessing (input)."
        )
        yield undecided("labels", reason, score, _AT_CHANCE, DoubtCause.unknown)


def own_gates(task: str, metrics: dict[str, Metric], limits: Limits, is_guess: bool) -> Iterator[VerdictCheck]:
    """The checks of `gate.keep`, `gate.min` and `gate.max`."""
    gate = limits.gate
    bounds = [(name, floor, f"gate.min.{name}") for name, floor in gate.min.items()]
    bounds += [(name, ceiling, f"gate.max.{name}") for name, ceiling in gate.max.items() if name != LATENCY]
    bounds += [(name, gate.keep, "gate.keep") for name in _kept_metrics(task, metrics, gate) if gate.keep is not None]
    for name, limit, key in bounds:
        if name not in metrics:
            hint = "It needs eval.labels." if name in METRICS[task] else suggest(name, metrics)
            raise InputError(f"{key}: this build has no metric '{name}'. {hint}")
        yield from _held_to_limit(key, name, metrics[name], limit, limits)
    if is_guess and gate.keep is not None and not gate.metric:
        likeness = metrics.get(AGREEMENT + METRICS[Task.regress][0])
        if likeness and (explained := likeness.value or 0) < gate.keep:
            reason = (
                "edgebake guessed that the outputs are class scores. If they are not, the file misses gate.keep, since "
                f"their R² against the original's is {format_share(explained)}. " + _STATE_THE_TASK
            )
            yield undecided("gate.keep", reason, explained, gate.keep, DoubtCause.unknown)


def _held_to_limit(key: str, name: str, metric: Metric, limit: float, limits: Limits) -> Iterator[VerdictCheck]:
    """A gate fails on the measured value, and passes on its whole interval."""
    is_kept, is_ceiling = key == "gate.keep", key.startswith("gate.max.")
    value, interval = (metric.kept, metric.kept_interval) if is_kept else (metric.value, metric.interval)
    if value is None:
        fault = f"{key} cannot be checked on {name}: {metric.reason or 'the original scores 0'}."
        yield decided(key, fault, None, limit)
        return
    low, high = interval or (value, value)
    if _is_exact(metric, limits):
        low = high = value
    elif name.removeprefix(AGREEMENT) in METRICS[Task.classify] and limit < 1:
        low = min(low, value * 0.05 ** (1 / metric.support))  # resampling cannot show an error that never occurred
    spell: Callable[[float], str] = format_share if is_kept else partial(format_metric, name)
    unit = " dB" * (name.endswith("_db") and not is_kept)
    stated = f"The {describe_metric(name)} is {spell(value)}{unit}"
    if is_kept and not name.startswith(AGREEMENT):
        stated = f"The file keeps {spell(value)} of the original's {describe_metric(name)}"
    asked = f"{key} {'allows' if is_ceiling else 'asks for'} {format_limit(limit, is_kept or is_share(name))}{unit}"
    is_missed, is_open = (value > limit, low <= limit < high) if is_ceiling else (value < limit, low < limit <= high)
    checks = [decided(key, f"{stated}; {asked}.", value, limit)] if is_missed else []
    if is_open:
        reason = (
            f"{stated}, and {asked}, which lies inside the 95% interval of "
            f"{format_range(spell(low), spell(high))}{unit}. "
            f"{samples_to_settle(value, low, high, limit)}"
        )
        checks.append(undecided(key, reason, value, limit))
    elif not is_missed:
        checks.append(decided(key, None, value, limit))
    yield from (replace(check, metric=name, interval=[float(low), float(high)]) for check in checks)


def each_class(scores: Scores, limits: Limits) -> Iterator[VerdictCheck]:
    """The checks of `gate.keep_each`, the worst class first.

    The worst of many classes is often low by chance, so a class fails only if its whole interval is below the floor.
    """
    if (floor := limits.gate.keep_each) is None:
        return
    key, asked = "gate.keep_each", f"gate.keep_each asks for {format_limit(floor)}"
    scored = sorted((own for own in scores.classes if own.kept is not None), key=lambda own: own.kept or 0)
    if limits.is_float and scored and all(own.kept == 1 for own in scored):
        yield decided(key, None, 1.0, floor)
        return
    for own in scored:
        if own.kept is None or not own.kept_interval:
            continue
        low, high = own.kept_interval
        stated = (
            f"The class {own.name} keeps {format_share(own.kept)} of its {own.metric} (from "
            f"{format_share(own.reference)} to "
            f"{format_share(own.value)} on {own.support} samples or objects; "
            f"interval {format_range(*map(format_share, (low, high)))})"
        )
        if low < floor <= high:
            advice = samples_to_settle(own.kept, low, high, floor)
            check = undecided(key, f"{stated}, and {asked}, which lies inside that interval. {advice}", own.kept, floor)
        else:
            check = decided(key, f"{stated}; {asked}." if high < floor else None, own.kept, floor)
        yield replace(check, metric=own.metric, interval=own.kept_interval)
    small = [own.name for own in scored if not own.kept_interval]
    if len(small) == len(scored):
        reason = f"{asked}, but no class that the original finds has {FEWEST_IN_CLASS} samples. {MORE_SAMPLES}"
        yield undecided(key, reason, None, floor)
    elif small and not any(own.kept_interval[0] < floor <= own.kept_interval[1] for own in scored if own.kept_interval):
        names = ", ".join(small[:_MOST_NAMED]) + f" and {len(small) - _MOST_NAMED} more" * (len(small) > _MOST_NAMED)
        yield skipped(
            key,
            f"These classes were not judged, since they have fewer than {FEWEST_IN_CLASS} samples: {names}.",
            None,
            floor,
        )


def latency(times: RunTimes | None, gate: Gate) -> Iterator[VerdictCheck]:
    """The check of `gate.max.latency_ms`. Timings scatter, so it is decided only if nine runs in ten agree."""
    if (ceiling := gate.max.get(LATENCY)) is None:
        return
    key = f"gate.max.{LATENCY}"
    if times is None or times.median_ms is None or not times.range_ms:
        reason = (
            f"{key} was not checked, since this machine cannot time the file as its device runs it. "
            "Time it on the device, and build without that limit."
        )
        yield undecided(key, reason, None, ceiling, DoubtCause.unknown)
        return
    low, high = times.range_ms
    where = "the board" if times.is_on_board else "this machine"
    stated = f"A run takes {times.median_ms:.3g} ms on {where} ({low:.3g} to {high:.3g})"
    if low <= ceiling < high:
        reason = (
            f"{stated}, and {key} allows {ceiling:g} ms. To settle it, raise latency.runs and latency.seconds, "
            "and build on an idle machine."
        )
        check = undecided(key, reason, times.median_ms, ceiling, DoubtCause.unknown)
    else:
        fault = f"{stated}; {key} allows {ceiling:g} ms."
        check = decided(key, fault if low > ceiling else None, times.median_ms, ceiling)
    yield replace(check, metric=LATENCY, interval=times.range_ms)


def _kept_metrics(task: str, metrics: dict[str, Metric], gate: Gate) -> list[str]:
    """Those that `gate.keep` applies to: against labels where there are any."""
    if gate.keep is None:
        return []
    name = gate.metric or METRICS[task][0]
    prefix = AGREEMENT * (name not in metrics and AGREEMENT + name in metrics)
    if prefix + name == "agreement_sdr_db":
        raise InputError(
            "gate.keep needs labels here, since the outputs are treated as a signal, which has no accuracy to keep. "
            "Give eval.labels, or limit the error instead, as with gate.min.agreement_sdr_db=30. If the outputs are "
            "something else, set model.task."
        )
    return [prefix + name] if gate.metric else main_metrics(task, metrics, prefix)
