"""The verdict on one artifact. It runs no model, so a changed tolerance costs nothing."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from ..config.sections import Limits
from ..engine.stage import Job
from ..records.contract import Contract, Task
from ..records.figures import format_limit
from ..records.files import read_record, write_json
from ..records.manifest import Details
from ..records.samples import SAMPLE_PHOTOS, SampleIndex, SampleKind
from ..records.verdict import (
    SIMULATOR,
    CheckResult,
    Doubt,
    DoubtCause,
    Measurements,
    Rounding,
    RunTimes,
    Scores,
    SetResult,
    Verdict,
    VerdictCheck,
    VerdictStatus,
)
from . import evidence, gates, task_gates
from .gates import decided, skipped

_NO_SAMPLES = "There are no samples to compare it on. Name some with eval.path=PATH."
_CALIBRATED_ON_PHOTOS = "Calibration used the sample photos. Calibrate on your own, with calibration.path=FOLDER."


def verify(job: Job, names: list[str], limits: Limits, not_run: str | None) -> None:
    contract = Contract.read(job.inputs["contract"])
    checks, warnings, doubts = list(gates.shared_scale(contract)), [], list(_model_doubts(contract, job))
    sets: dict[str, SetResult] = {}
    checks += [skipped("device", not_run)] if not_run else []
    for name in names:
        files = job.group(f"set/{name}")
        index, measured = read_record(files["index"], SampleIndex), read_record(files["measurements"], Measurements)
        suffix, prefix = ("", "") if len(names) == 1 else (f"@{name}", f"On {name}: ")
        if measured.not_run or not index.samples:
            not_run = measured.not_run or _NO_SAMPLES
            checks.append(decided("loads", not_run) if measured.is_refused else skipped(f"comparison{suffix}", not_run))
            continue
        scores = read_record(files["scores"], Scores) if "scores" in files else None
        rounding = read_record(files["rounding"], Rounding) if "rounding" in files else None
        is_guess = contract.task_is_guess and not (scores and "top1" in scores.metrics)
        found, warned = judge(
            contract.task, what_counts(measured, contract, limits), scores, limits, rounding, is_guess
        )
        made_from = index.origin if index.is_scored or not sets else next(iter(sets.values())).origin
        if made_from == SampleKind.noise and not limits.is_float:  # its ranges were never meant for noise
            found = [check for check in found if check.name == "outputs"]
        if not index.is_scored:
            found = _at_another_size(found, checks)
        seen, metrics = evidence.calibrated(index, job), scores.metrics if scores else {}
        classes = scores.classes if scores else []
        count = len(index.samples) - len(evidence.left_out(index, job))
        sets[name] = SetResult(
            measured.runtime, measured.outputs, metrics, count, index.origin, len(seen), measured.drift, classes
        )
        sets[name].class_values = scores.class_values if scores else None
        # A set at another size is made from the real one, which has been held to all of this.
        own = list(evidence.sample_doubts(index, seen, measured, limits.is_float)) if index.is_scored else []
        if not own or index.origin not in (SAMPLE_PHOTOS, SampleKind.noise):  # of those, nothing more is expected
            own += [Doubt(check.doubt, str(check.reason)) for check in _one_of_each(found) if check.doubt]
        doubts += [Doubt(doubt.cause, prefix + doubt.text) for doubt in own]
        checks += [replace(c, name=c.name + suffix, reason=c.reason and prefix + c.reason) for c in found]
        warnings += [prefix + message for message in warned]
    if simulator := next((own.runtime[SIMULATOR] for own in sets.values() if SIMULATOR in own.runtime), None):
        checks.append(skipped("device", f"The file ran only in {simulator}. No device has run it."))
    if "details" in job.inputs:
        details = read_record(job.inputs["details"], Details)
        checks += [*_mapping(details, limits.min_mapped), *(about_float := list(_integer_share(details)))]
        warnings += [check.reason for check in about_float if check.reason]
    if "checks" in job.inputs:
        checks += (of_consumer := read_record(job.inputs["checks"], list[VerdictCheck]))
        doubts += [Doubt(check.doubt, str(check.reason)) for check in of_consumer if check.doubt]
    times = read_record(job.inputs["latency"], RunTimes) if "latency" in job.inputs else None
    checks += (of_speed := list(task_gates.latency(times, limits.gate)))
    doubts += [Doubt(check.doubt, str(check.reason)) for check in of_speed if check.doubt]
    failures = list(dict.fromkeys(str(check.reason) for check in checks if check.status == CheckResult.failed))
    status = VerdictStatus.not_run if not_run else VerdictStatus.unverified if doubts else VerdictStatus.passed
    first = msgspec.structs.asdict(sets[names[0]]) if names[0] in sets else {}
    verdict = Verdict(
        status=VerdictStatus.failed if failures else status,
        reason=failures[0] if failures else not_run or next((doubt.text for doubt in doubts), None),
        doubts=doubts,
        failures=failures,
        warnings=list(dict.fromkeys(warnings)),
        checks=_one_of_each(checks),
        sets=sets,
        **{key: value for key, value in first.items() if key in Verdict.__struct_fields__},
    )
    write_json(job.out / "verdict.json", verdict)


def _at_another_size(found: list[VerdictCheck], earlier: list[VerdictCheck]) -> list[VerdictCheck]:
    """Drops the doubts that are for the real samples to settle: by their number, or by the user's own gates."""
    has_own_gates = any(check.name.startswith("gate.") for check in earlier)
    settled = (DoubtCause.undecided, *[DoubtCause.unknown] * has_own_gates)
    return [check for check in found if check.doubt not in settled]


def _model_doubts(contract: Contract, job: Job) -> Iterator[Doubt]:
    if contract.random_weights:
        yield Doubt(DoubtCause.random_weights, contract.random_weights)
    if contract.wrong_node:
        yield Doubt(
            DoubtCause.unknown, f"The file may be wrong on inputs other than these samples. {contract.wrong_node}"
        )
    if "calibration" in job.inputs and read_record(job.inputs["calibration"], SampleIndex).origin == SAMPLE_PHOTOS:
        yield Doubt(DoubtCause.sample_photos, _CALIBRATED_ON_PHOTOS)


def what_counts(measured: Measurements, contract: Contract, limits: Limits) -> Measurements:
    """A lossy file's state may take its own course. What counts is what that does to the other outputs."""
    if not contract.state or limits.tolerance.max_error is not None:
        return measured
    names = {contract.source_outputs[position].name for position in contract.results}
    outputs = [output for output in measured.outputs if output.name in names]
    return replace(measured, outputs=outputs, findings=[found for found in measured.findings if found.output in names])


def judge(
    task: str,
    measured: Measurements,
    scores: Scores | None,
    limits: Limits,
    rounding: Rounding | None = None,
    is_guess: bool = False,
) -> tuple[list[VerdictCheck], list[str]]:
    """The checks and the warnings on one evaluation set. Checks of several outputs repeat a name."""
    faults, tolerance = list(measured.problems), limits.tolerance
    if not faults and not any(output.values for output in measured.outputs):
        faults.append("There was nothing to compare: every output is empty.")
    if faults:
        checks = [skipped("values", "The outputs cannot be compared.")]
    elif tolerance.max_error is None and tolerance.min_sqnr_db is None:
        checks = [skipped("values", f"Both {limits.key}.max_error and {limits.key}.min_sqnr_db are null.")]
    else:
        checks = [*gates.float_errors(measured, rounding, limits), *gates.noise_levels(measured, limits)]
        checks += gates.drift(measured, limits)
    excused = [check for check in checks if check.status == CheckResult.passed and check.reason]
    warnings = [str(max(excused, key=lambda check: check.value or 0).reason)] if excused else []
    if scores:
        faults += [f"On {defect.name}, {defect.problem}." for defect in scores.defects[:1]]
        own = [*task_gates.own_gates(task, scores.metrics, limits, is_guess), *task_gates.each_class(scores, limits)]
        # The user has said what is good enough, unless there are outputs that the task's metrics do not read.
        if own and (len(measured.outputs) == 1 or task not in (Task.classify, Task.semantic, Task.embed)):
            checks = [check for check in checks if check.name != "role" or not check.doubt]
        checks += [*task_gates.agreement(task, scores.metrics, measured, limits, is_guess), *own]
        checks += task_gates.labels_fit(task, scores.metrics)
        warnings += scores.warnings
    # A dead channel is the cause of whatever else fails there.
    checks.sort(key=lambda check: check.name != "dead_channels")
    return [*([decided("outputs", fault) for fault in faults] or [decided("outputs", None)]), *checks], warnings


def _one_of_each(checks: list[VerdictCheck]) -> list[VerdictCheck]:
    """Of those that share a name, the one that is worst against its limit. What was skipped is listed beside it."""
    by_name = defaultdict(list)
    for check in checks:
        by_name[check.name].append(check)
    kept = []
    for name, same in by_name.items():
        open_ones = [check for check in same if check.status == CheckResult.skipped]
        if judged := [check for check in same if check.status != CheckResult.skipped]:
            kept.append(min(judged, key=lambda check: (check.status != CheckResult.failed, _margin(check))))
        if open_ones:
            first, more = open_ones[0], f" There are {len(open_ones) - 1} more like this." * (len(open_ones) > 1)
            kept.append(replace(first, name=f"{name}:rest" if judged else name, reason=f"{first.reason}{more}"))
    return kept


def _margin(check: VerdictCheck) -> float:
    if check.value is None or check.limit is None:
        return 0
    return check.limit - check.value if check.is_ceiling else check.value - check.limit


def _mapping(details: Details, limits: dict[str, float]) -> Iterator[VerdictCheck]:
    for device, floor in limits.items():
        if not (report := details.mapping):
            continue
        blockers = details.analysis["blockers"][:1] if details.analysis else []
        cause = "".join(f" The likely cause is {b['op']} at {b['tensor']}: {b['reason']}" for b in blockers)
        verb = "map" if details.compilers else "are predicted to map"
        fault = (
            f"Only {report['ops_mapped']} of {report['ops_total']} ops {verb} to the NPU; "
            f"{device}.min_mapped asks for {format_limit(floor)}.{cause}"
        )
        is_short = report["mapped_share"] < floor or not report["ops_mapped"]
        yield decided("mapped_share", fault if is_short else None, report["mapped_share"], floor)
        if details.compilers:
            yield decided("compile", None)
        else:
            yield skipped("compile", f"{device}.compile is false, so it is only a prediction which ops run on the NPU.")


def _integer_share(details: Details) -> Iterator[VerdictCheck]:
    """Only the user's own settings keep ops in float, so this fails nothing. But it does not pass either."""
    if (share := details.integer_share) is None:
        return
    if details.is_mostly_float:
        reason = (
            f"This integer file is mostly float: {1 - share:.0%} of its multiply-adds are in float and {share:.0%} in "
            "integers, so its verdict says little about quantization. Keep fewer ops in float with quant.rules."
        )
        yield skipped("integer_share", reason, share, details.LEAST_INTEGER_SHARE)
    else:
        yield decided("integer_share", None, share, details.LEAST_INTEGER_SHARE)
