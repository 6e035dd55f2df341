"""Runs an artifact on the samples that the original model ran on."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from edgebake.contract import Contract
from edgebake.data.samples import example_inputs
from edgebake.errors import NotRunnable
from edgebake.evaluation.predictions import PredictionWriter
from edgebake.files import read_json, write_json
from edgebake.job import Job
from edgebake.runtimes.runner import Runner
from edgebake.verification.numerics import Comparison
from edgebake.verification.reference import read_reference, run_samples


def record_measurements(open_runner: Callable[[], Runner], contract: Contract, job: Job) -> None:
    try:
        runner = open_runner()
        compared = compare_outputs(run_samples(runner, contract, job), contract, job)
        require_running(runner, contract, job)
    except NotRunnable as error:
        record_not_run(str(error), contract, job)
        return
    write_json(job.out / "measurements.json", {"runtime": runner.describe()} | compared)
    contract.write(job.out)


def compare_outputs(outputs: Iterable[list[np.ndarray]], contract: Contract, job: Job) -> dict[str, Any]:
    comparison = Comparison(contract.source_outputs)
    for found, expected in zip(outputs, read_reference(job.inputs["outputs"]), strict=True):
        comparison.add(expected, found)
    return {"problems": list(comparison.problems), "outputs": comparison.summary()}


def require_running(runner: Runner, contract: Contract, job: Job) -> None:
    if not read_json(job.inputs["index"])["samples"]:
        runner.run(example_inputs(contract))  # it cannot be compared, but it can be seen to run
    job.warnings += runner.warnings


def record_not_run(reason: str, contract: Contract, job: Job) -> None:
    with PredictionWriter(job.out / "predictions.bin"):
        pass
    write_json(job.out / "measurements.json", {"not_run": reason})
    contract.write(job.out)
