"""The verdict on one artifact. It runs no model, so a changed tolerance costs nothing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from ..config.sections import Limits
from ..engine.stage import Job
from ..records.contract import Contract
from ..records.files import read_record, write_json
from ..records.manifest import Details
from ..records.samples import SampleIndex
from ..records.verdict import Deviation, Measurements, Metric, Scores, SetResult, Verdict, VerdictStatus
from . import gates

_NO_SAMPLES = (
    "There are no samples to compare it on. Name some with eval.path=, or allow random ones with verify.noise=true."
)


def verify(job: Job, names: list[str], limits: Limits, not_run: str | None) -> None:
    contract = Contract.read(job.inputs["contract"])
    calibration = job.inputs.get("calibration")
    calibrated = {sample.digest for sample in read_record(calibration, SampleIndex).samples} if calibration else set()
    failures, warnings, sets = list(gates.shared_scale_failures(contract)), [], {}
    for name in names:
        files = job.group(f"set/{name}")
        index, measured = read_record(files["index"], SampleIndex), read_record(files["measurements"], Measurements)
        if measured.not_run or not index.samples:
            not_run = measured.not_run or _NO_SAMPLES
            continue
        seen = sum(sample.digest in calibrated for sample in index.samples)
        metrics, failed, warned = _judge(contract, measured, files, limits)
        sets[name] = SetResult(measured.runtime, measured.outputs, metrics, len(index.samples), index.origin, seen)
        if seen:
            warned.append(
                f"{seen} of the {len(index.samples)} evaluation samples were also used for calibration, which "
                "flatters the result. Name held-out ones with eval.path=."
            )
        prefix = "" if len(names) == 1 else f"On {name}: "
        failures += [prefix + message for message in failed]
        warnings += [prefix + message for message in warned]
    if "details" in job.inputs:
        failures += _mapping_failures(read_record(job.inputs["details"], Details), limits.min_mapped)
    status = VerdictStatus.failed if failures else VerdictStatus.not_run if not_run else VerdictStatus.passed
    first = msgspec.structs.asdict(sets[names[0]]) if names[0] in sets else {}
    reason = failures[0] if failures else not_run
    verdict = Verdict(status=status, reason=reason, failures=failures, warnings=warnings, sets=sets, **first)
    write_json(job.out / "verdict.json", verdict)


def _judge(
    contract: Contract, measured: Measurements, files: dict[str, Path], limits: Limits
) -> tuple[dict[str, Metric], list[str], list[str]]:
    tolerance, key, warnings, limit = limits.tolerance, limits.key, list[str](), limits.tolerance.max_error
    rounding = read_record(files["rounding"], list[Deviation]) if "rounding" in files else []
    if rounding and limit is not None and (errors := gates.explained_by_rounding(measured.outputs, rounding, limit)):
        tolerance = replace(tolerance, max_error=None)
        warnings.append(
            f"An error of {errors[0]:.2g} of the range is over {key}.max_error, but is rounding: the original in "
            f"float32 is itself {errors[1]:.2g} from its result in float64."
        )
    failures = measured.problems or list(gates.numeric_failures(measured.outputs, tolerance, key))
    if "scores" not in files:
        return {}, failures, warnings
    scores = read_record(files["scores"], Scores)
    failed, warned = gates.task_gates(contract.task, scores.metrics, limits.gate)
    failures += [f"On {defect.name}, {defect.problem}." for defect in scores.defects[:1]]
    failures += [*gates.agreement_failures(contract.task, scores.metrics, tolerance, key), *failed]
    warnings += [*warned, *scores.warnings]
    if all(metric.value is None for metric in scores.metrics.values()):
        warnings.append(f"Only tensors were compared: {list(scores.metrics.values())[-1].reason}.")
    return scores.metrics, failures, warnings


def _mapping_failures(details: Details, limits: dict[str, float]) -> Iterator[str]:
    for device, floor in limits.items():
        if (report := details.mapping) and (report["mapped_share"] < floor or not report["ops_mapped"]):
            blockers = details.analysis["blockers"][:1] if details.analysis else []
            cause = "".join(f" The likely cause is {b['op']} at {b['tensor']}: {b['reason']}" for b in blockers)
            yield (
                f"Only {report['ops_mapped']} of {report['ops_total']} ops map to the NPU; {device}.min_mapped asks "
                f"for a share of {floor:g}.{cause}"
            )
