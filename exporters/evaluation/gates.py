"""Turns measurements into checks. docs/verification.md gives the evidence for the limits."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..config.sections import Gate, Limits
from ..records.contract import Contract, Task
from ..records.errors import InputError, suggest
from ..records.verdict import (
    AGREEMENT,
    CheckResult,
    Deviation,
    Finding,
    Measure,
    Measurements,
    Metric,
    Rounding,
    VerdictCheck,
    judged_parts,
)
from .tasks import METRICS

_COARSEST_SCORE_STEP = 0.1
_NEGLIGIBLE_SCORE = 0.02
_FEWEST_TO_JUDGE = 20
_USUAL_AGREEMENT, _CHANCE_AGREEMENT, _NEAR_TIES_DB = 0.75, 0.5, 15
_FINER = 10  # the worst of many channels or samples may have this many times the error of a whole output
_USUAL_ERROR = 1e-4
USUAL_SQNR_DB = 10  # a lower min_sqnr_db lowers the limits below by as much
_BELOW_VARIATION = "the error is {value:.1f} dB below what varies from sample to sample, and {limit:g} dB is needed"
_OVERLAP = "where it or the original fires, they have {value:.0%} in common, and {limit:.0%} is needed"


class _Rule(NamedTuple):
    check: str
    limit: float
    text: str
    is_share: bool = False


_RULES = {
    Measure.variation: _Rule("variation", 5, _BELOW_VARIATION),
    Measure.one_of_many: _Rule("variation", 0, _BELOW_VARIATION),
    Measure.background: _Rule("variation", 2, _BELOW_VARIATION),
    Measure.objects: _Rule("variation", 12, f"in the rows that hold objects, {_BELOW_VARIATION}"),
    Measure.field: _Rule("variation", 14, f"{_BELOW_VARIATION} in a map that is used as it is"),
    Measure.picture: _Rule("variation", 24, f"{_BELOW_VARIATION} in a picture"),
    Measure.scores: _Rule("scores", 0.75, _OVERLAP, True),
    Measure.one_score: _Rule("scores", 0.5, _OVERLAP, True),
    Measure.one_of_many_scores: _Rule("scores", 0.25, _OVERLAP, True),
    Measure.sequence: _Rule("sequence", 0.93, "it reads {value:.0%} of the symbols, and {limit:.0%} is needed", True),
    Measure.sample_sqnr: _Rule("every_sample_sqnr", 10, "the SQNR is {value:.1f} dB, and {limit:g} dB is needed"),
}


def decided(name: str, fault: str | None, value: float | None = None, limit: float | None = None) -> VerdictCheck:
    return VerdictCheck(name, CheckResult.failed if fault else CheckResult.passed, value, limit, fault)


def skipped(name: str, reason: str, value: float | None = None, limit: float | None = None) -> VerdictCheck:
    return VerdictCheck(name, CheckResult.skipped, value, limit, reason)


def shared_scale(contract: Contract) -> Iterator[VerdictCheck]:
    """This shows in the file itself, also when the samples hold nothing to score."""
    for tensor in contract.outputs:
        scores = [group.name for group in tensor.groups if group.kind == "probability"]
        others = [group.name for group in tensor.groups if group.kind != "probability"]
        if not (scores and others and tensor.scale):
            continue
        if contract.coordinates == "pixels":
            others = ["pixel boxes"]
        elif contract.coordinates:
            others = [name for name in others if name not in ("boxes", "keypoints")]
        remedy = (
            "head=raw, head=normalized or "
            if contract.coordinates == "pixels"
            else "head=raw or " * bool(contract.coordinates)
        )
        fault = (
            f"In {tensor.name}, scores share a scale with {' and '.join(others)}: one step is {tensor.scale:.3g}, "
            f"too coarse for values between 0 and 1. Use {remedy}quant.float_tail=true."
        )
        yield decided(
            "shared_scale", fault if tensor.scale > _COARSEST_SCORE_STEP else None, tensor.scale, _COARSEST_SCORE_STEP
        )


def float_errors(measured: Measurements, rounding: Rounding | None, limits: Limits) -> Iterator[VerdictCheck]:
    if (limit := limits.tolerance.max_error) is None:
        return
    rounding = rounding or Rounding([], 0)
    own = [named for run in rounding.runs for named in _named_parts(run.outputs)]
    for where, part in _named_parts(measured.outputs):
        error, noise = part.relative_error, max((p.relative_error for name, p in own if name == where), default=0)
        if limit < error <= rounding.reach * noise:
            excuse = (
                f"An error of {error:.2g} of the range is over {limits.key}.max_error, but is rounding: that alone "
                f"moves the original by {noise:.2g}."
            )
            yield VerdictCheck("max_error", CheckResult.passed, error, rounding.reach * noise, excuse)
        else:
            fault = (
                f"{where} is off by up to {part.max_error:.3g}, which is {error:.3g} of its range; "
                f"{limits.key}.max_error allows {limit:g}."
            )
            yield decided("max_error", fault if error > limit else None, error, limit)
    by_channel = [f for run in rounding.runs for f in run.findings if f.measure == Measure.channel_error]
    exact = {finding.output for finding in measured.findings if finding.measure == Measure.sample_error}
    names = {Measure.channel_error: "channel_error", Measure.sample_error: "every_sample_error"}
    for finding in measured.findings:
        finer = _FINER * max([limit, _USUAL_ERROR, *(f.value or 0 for f in by_channel if f.output == finding.output)])
        if finding.measure in names and finding.value is not None:
            fault = f"{finding.where} is off by {finding.value:.3g} of its channel's range, and {finer:.3g} is allowed."
            yield decided(names[finding.measure], fault if finding.value > finer else None, finding.value, finer)
        elif finding.measure == Measure.sample_sqnr and finer < 0.1 and finding.output not in exact:
            yield _held_to_rule(finding, 0)


def noise_levels(measured: Measurements, limits: Limits) -> Iterator[VerdictCheck]:
    if (floor := limits.tolerance.min_sqnr_db) is None:
        return
    for where, part in _named_parts(measured.outputs):
        if part.kind == "probability" and part.max_error < _NEGLIGIBLE_SCORE > part.range:
            yield skipped("sqnr", f"{where}: the original finds nothing in the samples.")
        elif part.kind != "index":  # a signal-to-noise ratio says nothing of class numbers
            fault = f"{where} has an SQNR of {part.sqnr_db:.1f} dB; {limits.key}.min_sqnr_db asks for {floor:g}."
            yield decided("sqnr", fault if part.sqnr_db < floor else None, part.sqnr_db, floor)
    for finding in measured.findings:
        if finding.measure == Measure.dead:
            yield _dead_channels(finding)
        elif finding.measure in _RULES and (finding.measure != Measure.sample_sqnr or limits.is_float):
            yield _held_to_rule(finding, max(USUAL_SQNR_DB - floor, 0))


def drift(measured: Measurements, limits: Limits) -> Iterator[VerdictCheck]:
    floor, most = limits.tolerance.min_sqnr_db, limits.tolerance.max_error
    if floor is None and most is not None:
        floor = round(-20 * math.log10(_FINER**2 * max(most, _USUAL_ERROR)), 1)
    for found in measured.drift:
        for part, value in (("start", found.start_sqnr_db), ("end", found.end_sqnr_db)):
            if floor is not None:
                fault = (
                    f"At the {part} of the stream, {found.output} has an SQNR of {value:.1f} dB; {floor:g} is needed."
                )
                yield decided(f"stream_{part}", fault if value < floor else None, value, floor)


def _dead_channels(finding: Finding) -> VerdictCheck:
    if finding.value is None:
        return skipped("dead_channels", f"{finding.where}: {finding.reason}.")
    fault = (
        f"{finding.where} is dead: it varies in the original, and is constant in the file. If it shares a scale with "
        "far wider values, use quant.float_tail=true."
    )
    return decided("dead_channels", fault if finding.value else None, finding.value, 0)


def _held_to_rule(finding: Finding, lowered_db: float) -> VerdictCheck:
    rule = _RULES[finding.measure]
    if finding.value is None:
        return skipped(rule.check, f"{finding.where}: {finding.reason}.")
    limit = rule.limit - lowered_db
    if rule.is_share and lowered_db:
        limit = max(1 - (1 - rule.limit) * 10 ** (min(lowered_db, 100) / 20), 0)
    fault = f"In {finding.where}, {rule.text.format(value=finding.value, limit=limit)}."
    return decided(rule.check, fault if finding.value < limit else None, finding.value, limit)


def _named_parts(outputs: list[Deviation]) -> Iterator[tuple[str, Deviation]]:
    for output in outputs:
        for part in judged_parts([output]):
            yield output.name if part is output else f"{output.name} ({part.name})", part


def agreement(
    task: str, metrics: dict[str, Metric], measured: Measurements, limits: Limits, is_guess: bool = False
) -> Iterator[VerdictCheck]:
    """This gate is on by default, so it fails only what is certainly below it."""
    name, floor = AGREEMENT + METRICS[task][0], limits.tolerance.min_agreement
    if floor is None or task == Task.signal:
        return
    # The share that is kept, since a limit on detections can put even the original's agreement below 1.
    if (kept := (metric := metrics[name]).kept) is None:
        yield skipped("agreement", f"{name} has no value: {metric.reason or 'the original scores 0'}.", None, floor)
        return
    low, high = kept, (metric.kept_interval or [kept])[-1]
    if metric.support < _FEWEST_TO_JUDGE:  # resampling so few understates the doubt
        low, high = _wilson_interval(min(kept, 1), metric.support)
    # Values that were only guessed to be classes may be an embedding or a list of coordinates.
    ratios = [f.value for f in measured.findings if f.measure == Measure.variation and f.value is not None]
    is_by_ties = is_guess and min(ratios, default=0) >= _NEAR_TIES_DB
    if low >= floor:
        yield decided("agreement", None, kept, floor)
    elif high >= floor:
        reason = f"{name} is {kept:.3f} on {metric.support}, too few to tell from {floor:g}. Evaluate on more."
        yield skipped("agreement", reason, kept, floor)
    elif is_by_ties and floor <= _USUAL_AGREEMENT and high >= _CHANCE_AGREEMENT:
        reason = f"{name} is {kept:.3f}, but the original's highest values nearly tie, and may not be classes."
        yield skipped("agreement", reason, kept, floor)
    else:
        yield decided("agreement", f"{name} is {kept:.3f}; {limits.key}.min_agreement asks for {floor:g}.", kept, floor)


def _wilson_interval(share: float, count: int) -> tuple[float, float]:
    spread = 1.96**2 / count
    middle, reach = share + spread / 2, math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return (middle - reach) / (1 + spread), (middle + reach) / (1 + spread)


def task_gates(task: str, metrics: dict[str, Metric], gate: Gate) -> tuple[list[VerdictCheck], list[str]]:
    """The checks and the warnings of the recipe's own gates."""
    floors = [(name, "value", "interval", floor, f"gate.min.{name}") for name, floor in gate.min.items()]
    if gate.keep is not None:
        name = gate.metric or METRICS[task][0]
        name = AGREEMENT + name if name not in metrics and AGREEMENT + name in metrics else name
        if name == "agreement_sdr_db":
            raise InputError(
                "gate.keep needs labels for a signal. Give eval.labels, or use gate.min.agreement_sdr_db=DB."
            )
        floors.append((name, "kept", "kept_interval", gate.keep, "gate.keep"))
    checks, warnings = [], []
    for name, field, spread, floor, key in floors:
        if name not in metrics:
            hint = "It needs eval.labels." if name in METRICS[task] else suggest(name, metrics)
            raise InputError(f"{key}: this build has no metric '{name}'. {hint}")
        value, interval = getattr(metrics[name], field), getattr(metrics[name], spread)
        stated = (
            f"{name} {'keeps' if field == 'kept' else 'is'} {value or 0:.4g}{' of float' if field == 'kept' else ''}"
        )
        if value is None:
            fault = f"{key} cannot be checked on {name}: {metrics[name].reason or 'the float model scores 0'}."
            checks.append(decided(key, fault, None, floor))
            continue
        checks.append(decided(key, f"{stated}; {key} asks for {floor:g}." if value < floor else None, value, floor))
        if interval and interval[0] < floor <= interval[1]:
            warnings.append(
                f"The evaluation set is too small to decide {key}={floor:g}: {stated}, with a 95% interval of "
                f"{interval[0]:.4g} to {interval[1]:.4g}."
            )
    return checks, warnings
