"""Holds an artifact's tensors to their limits. docs/internals.md lists the checks."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from ..config.sections import Limits
from ..records.contract import Contract
from ..records.figures import format_limit
from ..records.shells import join_command
from ..records.verdict import (
    MORE_SAMPLES,
    MOST_ROUNDING,
    Bias,
    CheckResult,
    Deviation,
    DoubtCause,
    Finding,
    Measure,
    Measurements,
    Rounding,
    VerdictCheck,
    judged_parts,
)
from .noise_floor import NoiseFloor
from .numerics import NEGLIGIBLE_SCORE

_COARSEST_SCORE_STEP = 0.1
_FINER = 10  # the worst of many channels or samples may have this many times the error of a whole output
_USUAL_ERROR = 1e-4
USUAL_SQNR_DB = 10  # a lower min_sqnr_db lowers the limits below by as much
_BELOW_VARIATION = (
    "the error hides too much of the differences between samples: their ratio to the error is {value:.1f} dB, and "
    "{limit} dB is needed"
)
_QUANTITY_DB, _PICTURE_DB = 17, 24
_SQNR = "the SQNR is {value:.1f} dB, and {limit} dB is needed"
_OVERLAP = "the file's high scores overlap the original's by {value:.1%}, and {limit} is needed"


class _Rule(NamedTuple):
    check: str
    limit: float
    text: str
    is_share: bool = False
    depends_on_role: bool = False  # missing it leaves the check undecided


_RULES = {
    Measure.variation: _Rule("variation", 5, _BELOW_VARIATION),
    Measure.one_of_many: _Rule("variation", 0, _BELOW_VARIATION),
    Measure.background: _Rule("variation", 2, _BELOW_VARIATION),
    Measure.objects: _Rule("variation", 12, f"in the rows that hold objects, {_BELOW_VARIATION}"),
    Measure.quantity: _Rule("variation", _QUANTITY_DB, f"{_BELOW_VARIATION} for coordinates and other measured values"),
    Measure.picture: _Rule("variation", _PICTURE_DB, f"{_BELOW_VARIATION} for an image"),
    Measure.perhaps_quantity: _Rule(
        "role",
        _QUANTITY_DB,
        f"{_BELOW_VARIATION} if it holds coordinates or other measured values",
        depends_on_role=True,
    ),
    Measure.perhaps_picture: _Rule("role", _PICTURE_DB, f"{_BELOW_VARIATION} if it is an image", depends_on_role=True),
    Measure.scores: _Rule("scores", 0.75, _OVERLAP, True),
    Measure.one_score: _Rule("scores", 0.5, _OVERLAP, True),
    Measure.one_of_many_scores: _Rule("scores", 0.25, _OVERLAP, True),
    Measure.sequence: _Rule(
        "sequence", 0.93, "{value:.1%} of the decoded symbols match the original's, and {limit} is needed", True
    ),
    Measure.boxes: _Rule("boxes", 0.75, "the boxes keep {value:.1%} of their AP, and {limit} is needed", True),
    Measure.classes: _Rule(
        "classes", 0.75, "{value:.1%} of the class numbers match the original's, and {limit} is needed", True
    ),
    Measure.perhaps_classes: _Rule(
        "role",
        0.75,
        "{value:.1%} of the values match the original's, and {limit} is needed if they are class numbers",
        True,
        True,
    ),
    Measure.excerpts: _Rule("sqnr", USUAL_SQNR_DB, _SQNR),
    Measure.sample_sqnr: _Rule("every_sample_sqnr", 10, _SQNR),
}


def decided(name: str, fault: str | None, value: float | None = None, limit: float | None = None) -> VerdictCheck:
    return VerdictCheck(name, CheckResult.failed if fault else CheckResult.passed, value, limit, fault)


def skipped(name: str, reason: str, value: float | None = None, limit: float | None = None) -> VerdictCheck:
    return VerdictCheck(name, CheckResult.skipped, value, limit, reason)


def undecided(
    name: str,
    reason: str,
    value: float | None = None,
    limit: float | None = None,
    cause: DoubtCause = DoubtCause.undecided,
) -> VerdictCheck:
    """A check that applies, and could go either way. It keeps the artifact from passing."""
    return VerdictCheck(name, CheckResult.skipped, value, limit, reason, cause)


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
            f"In {tensor.name}, scores share a scale with {' and '.join(others)}. Its step of {tensor.scale:.3g} "
            f"is too coarse for values between 0 and 1. Use {remedy}quant.float_tail=true."
        )
        yield decided(
            "shared_scale", fault if tensor.scale > _COARSEST_SCORE_STEP else None, tensor.scale, _COARSEST_SCORE_STEP
        )


def float_errors(measured: Measurements, rounding: Rounding | None, limits: Limits) -> Iterator[VerdictCheck]:
    if (limit := limits.tolerance.max_error) is None:
        return
    rounding = rounding or Rounding([], 0)
    own = [named for run in rounding.runs for named in _named_parts(run.outputs)]
    parts = [(output.name, *named) for output in measured.outputs for named in _named_parts([output])]
    for output, where, part in parts:
        runs = [run for name, run in own if name == where]
        error, noise = part.relative_error, max((run.relative_error for run in runs), default=0)
        if max(limit, MOST_ROUNDING) < error <= rounding.reach * noise:
            floor = NoiseFloor(runs, [run.biases[output] for run in rounding.runs], rounding.reach)
            yield _held_to_noise_floor(where, part, measured.biases[output], floor, limits)
        elif limit < error <= rounding.reach * noise:
            excuse = (
                f"The largest error, {error:.3g} of the output's range, is above {limits.key}.max_error. "
                "It is accepted, "
                f"because float rounding alone moves the original's output by {noise:.2g}."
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
        finer = _FINER * max([limit, _USUAL_ERROR, *(f.value for f in by_channel if f.output == finding.output)])
        if finding.measure in names:
            fault = f"{finding.where} is off by {finding.value:.3g} of its channel's range, and {finer:.3g} is allowed."
            yield decided(names[finding.measure], fault if finding.value > finer else None, finding.value, finer)
        elif finding.measure == Measure.sample_sqnr and finer < 0.1 and finding.output not in exact:
            yield _held_to_rule(finding, 0)


def _held_to_noise_floor(where: str, part: Deviation, bias: Bias, floor: NoiseFloor, limits: Limits) -> VerdictCheck:
    """Judges an error that is large, but no larger than the original's own rounding could make it."""
    error, limit = part.relative_error, limits.tolerance.max_error
    if abs(gain := floor.excess_gain(bias)) > MOST_ROUNDING:
        return decided(
            "max_error", f"{where} is {1 + gain:.3f} times the original's, which rounding cannot explain.", error, limit
        )
    sizes = (
        f"{where} is off by {part.mean_error:.3g} on average. Float rounding alone moves the original's output by "
        f"{floor.mean_error:.3g}"
    )
    # In louder noise than that, a file that computes something else would be about as near.
    if floor.sqnr_db >= USUAL_SQNR_DB and floor.explains(part, bias):
        excuse = (
            f"{sizes}, because the model rounds internally and so amplifies tiny differences. The error is accepted."
        )
        return VerdictCheck("max_error", CheckResult.passed, error, floor.most_error, excuse)
    reason = (
        f"{sizes}, so edgebake cannot tell whether the file is right. The largest error is {error:.3g} of the "
        f"output's range. If you accept that, set {limits.key}.max_error above it."
    )
    return undecided("max_error", reason, error, limit, DoubtCause.unknown)


def noise_levels(measured: Measurements, limits: Limits) -> Iterator[VerdictCheck]:
    if (floor := limits.tolerance.min_sqnr_db) is None:
        return
    for output in measured.outputs:
        for where, part in _named_parts([output]):
            is_quiet = part.max_error < NEGLIGIBLE_SCORE > part.range
            # The ratio says nothing of class numbers, or of scores that are mostly never read.
            if part.kind == "index" or (
                part.kind == "probability" and (is_quiet or output.name in measured.with_objectness)
            ):
                continue
            fault = (
                f"The output {where} has an SQNR of {part.sqnr_db:.1f} dB; "
                f"{limits.key}.min_sqnr_db asks for {floor:g} dB."
            )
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
                    f"At the {part} of the stream, {found.output} has an SQNR of {value:.1f} dB; "
                    f"{floor:g} dB is needed."
                )
                yield decided(f"stream_{part}", fault if value < floor else None, value, floor)


def _dead_channels(finding: Finding) -> VerdictCheck:
    fault = (
        f"{finding.where} is constant in the file, but varies in the original. If it shares a scale with "
        "far larger values, use quant.float_tail=true."
    )
    return decided("dead_channels", fault if finding.value else None, finding.value, 0)


def _held_to_rule(finding: Finding, lowered_db: float) -> VerdictCheck:
    rule = _RULES[finding.measure]
    limit = rule.limit - lowered_db
    if rule.is_share and lowered_db:
        limit = max(1 - (1 - rule.limit) * 10 ** (min(lowered_db, 100) / 20), 0)
    said = rule.text.format(value=finding.value, limit=format_limit(limit, rule.is_share))
    fault = f"In the output {finding.where}, {said}."
    if abs(finding.value - limit) < finding.margin and not rule.depends_on_role:
        reason = (
            f"{fault} With so few samples, that figure may be off by {100 * finding.margin:.0f} points. {MORE_SAMPLES}"
        )
        return undecided(rule.check, reason, finding.value, limit)
    if rule.depends_on_role and finding.value < limit:
        key = re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", finding.output)  # as Hydra's grammar wants it
        override = join_command([f"model.roles={{{key}:ROLE}}"])
        remedy = (
            f"Say what this output is with {override}, where ROLE is, for example, logits, points, values or image. "
            "Or set model.task, or model.state if the output feeds the next step."
        )
        return undecided(rule.check, f"{fault} {remedy}", finding.value, limit, DoubtCause.unknown)
    return decided(rule.check, fault if finding.value < limit else None, finding.value, limit)


def _named_parts(outputs: list[Deviation]) -> Iterator[tuple[str, Deviation]]:
    for output in outputs:
        for part in judged_parts([output]):
            yield output.name if part is output else f"{output.name} ({part.name})", part
