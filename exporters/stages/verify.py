"""The verdict on one artifact. It runs no model, so a changed tolerance costs nothing."""

from pathlib import Path
from typing import Any

from edgebake.contract import Contract
from edgebake.files import read_json, write_json
from edgebake.job import Job
from edgebake.verification import gates

_NO_SAMPLES = (
    "There are no samples to compare it on. Name some with eval.path=, or allow random ones with verify.noise=true."
)


def verify(job: Job) -> None:
    contract = Contract.read(job.inputs["contract"])
    calibrated = (
        {s["digest"] for s in read_json(job.inputs["calibration"])["samples"]} if "calibration" in job.inputs else set()
    )
    failures, warnings, sets = list(gates.shared_scale_failures(contract)), [], {}
    not_run = job.params["not_run"]
    for name in job.params["sets"]:
        files = job.group(f"set/{name}")
        index, measured = read_json(files["index"]), read_json(files["measurements"])
        if "not_run" in measured or not index["samples"]:
            not_run = measured.get("not_run", _NO_SAMPLES)
            continue
        seen = sum(sample["digest"] in calibrated for sample in index["samples"])
        sets[name], failed, warned = _judge(contract, measured, files, job.params)
        sets[name] |= {"samples": len(index["samples"]), "origin": index["origin"], "calibration_overlap": seen}
        if seen:
            warned.append(
                f"{seen} of the {len(index['samples'])} evaluation samples were also used for calibration, which "
                "flatters the result. Name held-out ones with eval.path=."
            )
        prefix = "" if len(job.params["sets"]) == 1 else f"On {name}: "
        failures += [prefix + message for message in failed]
        warnings += [prefix + message for message in warned]
    if "details" in job.inputs:
        failures += _mapping_failures(read_json(job.inputs["details"]), job.params["min_mapped"])
    status = "failed" if failures else "not_run" if not_run else "passed"
    verdict = {
        "status": status,
        "reason": failures[0] if failures else not_run,
        "failures": failures,
        "warnings": warnings,
    }
    write_json(job.out / "verdict.json", verdict | sets.get(job.params["sets"][0], {}) | {"sets": sets})


def _judge(
    contract: Contract, measured: dict[str, Any], files: dict[str, Path], params: dict[str, Any]
) -> tuple[dict[str, Any], list[str], list[str]]:
    tolerance, key = params["tolerance"], params["tolerance_key"]
    found, warnings = {"runtime": measured["runtime"], "outputs": measured["outputs"]}, list[str]()
    rounding = read_json(files["rounding"]) if "rounding" in files else []
    if rounding and (errors := gates.explained_by_rounding(measured["outputs"], rounding, tolerance["max_error"])):
        tolerance = tolerance | {"max_error": None}
        warnings.append(
            f"An error of {errors[0]:.2g} of the range is over {key}.max_error, but is rounding: the original in "
            f"float32 is itself {errors[1]:.2g} from its result in float64."
        )
    failures = measured["problems"] or list(gates.numeric_failures(measured["outputs"], tolerance, key))
    if scores_file := files.get("scores"):
        scores = read_json(scores_file)
        found["metrics"] = scores["metrics"]
        failed, warned = gates.task_gates(contract.task, scores["metrics"], params["gate"])
        failures += [f"On {defect['name']}, {defect['problem']}." for defect in scores["defects"][:1]]
        failures += [*gates.agreement_failures(contract.task, scores["metrics"], tolerance, key), *failed]
        warnings += [*warned, *scores["warnings"]]
        if all(metric["value"] is None for metric in scores["metrics"].values()):
            warnings.append(f"Only tensors were compared: {list(scores['metrics'].values())[-1]['reason']}.")
    return found, failures, warnings


def _mapping_failures(details: dict[str, Any], limits: dict[str, float]) -> list[str]:
    failures = []
    for device, floor in limits.items():
        report = details[device]
        if report["mapped_share"] < floor or not report["ops_mapped"]:
            blocker = next(iter(details.get("analysis", {}).get("blockers", [])), None)
            cause = (
                f" The likely cause is {blocker['op']} at {blocker['tensor']}: {blocker['reason']}" if blocker else ""
            )
            failures.append(
                f"Only {report['ops_mapped']} of {report['ops_total']} ops map to the NPU; {device}.min_mapped asks "
                f"for a share of {floor:g}.{cause}"
            )
    return failures
