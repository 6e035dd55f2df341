"""Turns measurements into failures and warnings."""

from collections.abc import Iterator

from ..config.sections import Gate, Tolerance
from ..records.contract import Contract
from ..records.errors import InputError, suggest
from ..records.verdict import AGREEMENT, Deviation, Metric, judged_parts
from .tasks import METRICS

_COARSEST_SCORE_STEP = 0.1
_NEGLIGIBLE_SCORE = 0.02
_FEWEST_TO_JUDGE = 20


def shared_scale_failures(contract: Contract) -> Iterator[str]:
    """These show in the file itself, also when the samples hold nothing to score."""
    for tensor in contract.outputs:
        scores = [group.name for group in tensor.groups if group.kind == "probability"]
        others = [group.name for group in tensor.groups if group.kind != "probability"]
        if scores and others and tensor.scale and tensor.scale > _COARSEST_SCORE_STEP:
            if contract.coordinates == "pixels":
                others = ["pixel boxes"]
            elif contract.coordinates:
                others = [name for name in others if name not in ("boxes", "keypoints")]
            remedy = (
                "head=raw, head=normalized or "
                if contract.coordinates == "pixels"
                else "head=raw or " * bool(contract.coordinates)
            )
            yield (
                f"In {tensor.name}, scores share a scale with {' and '.join(others)}: one step is {tensor.scale:.3g}, "
                f"too coarse for values between 0 and 1. Use {remedy}quant.float_tail=true."
            )


def numeric_failures(outputs: list[Deviation], tolerance: Tolerance, key: str) -> Iterator[str]:
    """`key` is where the recipe keeps this tolerance."""
    if not any(output.values for output in outputs):
        yield "There was nothing to compare: every output is empty."
    for output in outputs:
        for part in judged_parts([output]):
            where = output.name if part is output else f"{output.name} ({part.name})"
            limit, floor = tolerance.max_error, tolerance.min_sqnr_db
            if limit is not None and part.relative_error > limit:
                yield (
                    f"{where} is off by up to {part.max_error:.3g}, which is {part.relative_error:.3g} of its "
                    f"range; {key}.max_error allows {limit:g}."
                )
            # A signal-to-noise ratio says nothing of class numbers, or of scores where there is nothing to find.
            is_quiet = part.kind == "probability" and part.max_error < _NEGLIGIBLE_SCORE > part.range
            if floor is not None and part.sqnr_db < floor and part.kind != "index" and not is_quiet:
                yield f"{where} has an SQNR of {part.sqnr_db:.1f} dB; {key}.min_sqnr_db asks for {floor:g}."


def explained_by_rounding(
    outputs: list[Deviation], rounding: list[Deviation], limit: float
) -> tuple[float, float] | None:
    """The largest error over the limit and the original's own there, if none is more than twice the original's.

    Two sound float32 results can lie on opposite sides of the exact one.
    """
    errors = ([part.relative_error for part in judged_parts(side)] for side in (outputs, rounding))
    over = [(error, own) for error, own in zip(*errors, strict=False) if error > limit]
    return max(over) if over and all(error <= 2 * own for error, own in over) else None


def agreement_failures(task: str, metrics: dict[str, Metric], tolerance: Tolerance, key: str) -> Iterator[str]:
    """This gate is on by default, so it fails only what is certainly below it."""
    name, floor = AGREEMENT + METRICS[task][0], tolerance.min_agreement
    metric = metrics[name]
    if floor is None or task == "signal" or metric.support < _FEWEST_TO_JUDGE:
        return
    # The share that is kept, since a limit on detections can put even the original's agreement below 1.
    if metric.kept is not None and (metric.kept_interval or [metric.kept])[-1] < floor:
        yield f"{name} is {metric.kept:.3f}; {key}.min_agreement asks for {floor:g}."


def task_gates(task: str, metrics: dict[str, Metric], gate: Gate) -> tuple[list[str], list[str]]:
    """The failures and the warnings of the recipe's own gates."""
    checks = [(name, "value", "interval", floor, f"gate.min.{name}") for name, floor in gate.min.items()]
    if gate.keep is not None:
        name = gate.metric or METRICS[task][0]
        name = AGREEMENT + name if name not in metrics and AGREEMENT + name in metrics else name
        if name == "agreement_sdr_db":
            raise InputError(
                "gate.keep needs labels for a signal. Give eval.labels, or use gate.min.agreement_sdr_db=DB."
            )
        checks.append((name, "kept", "kept_interval", gate.keep, "gate.keep"))
    failures, warnings = [], []
    for name, field, spread, floor, key in checks:
        if name not in metrics:
            hint = "It needs eval.labels." if name in METRICS[task] else suggest(name, metrics)
            raise InputError(f"{key}: this build has no metric '{name}'. {hint}")
        value, interval = getattr(metrics[name], field), getattr(metrics[name], spread)
        stated = (
            f"{name} {'keeps' if field == 'kept' else 'is'} {value or 0:.4g}{' of float' if field == 'kept' else ''}"
        )
        if value is None:
            failures.append(f"{key} cannot be checked on {name}: {metrics[name].reason or 'the float model scores 0'}.")
            continue
        if value < floor:
            failures.append(f"{stated}; {key} asks for {floor:g}.")
        if interval and interval[0] < floor <= interval[1]:
            warnings.append(
                f"The evaluation set is too small to decide {key}={floor:g}: {stated}, with a 95% interval of "
                f"{interval[0]:.4g} to {interval[1]:.4g}."
            )
    return failures, warnings
