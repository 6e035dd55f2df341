"""Runs an artifact on the samples that the original model ran on."""

from collections.abc import Callable
from typing import Any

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
    measured: dict[str, Any]
    try:
        runner = open_runner()
        comparison = Comparison(contract.source_outputs)
        for found, expected in zip(
            run_samples(runner, contract, job), read_reference(job.inputs["outputs"]), strict=True
        ):
            comparison.add(expected, found)
        if not read_json(job.inputs["index"])["samples"]:
            runner.run(example_inputs(contract))  # it cannot be compared, but it can be seen to run
        job.warnings += runner.warnings
        measured = {
            "runtime": runner.describe(),
            "problems": list(comparison.problems),
            "outputs": comparison.summary(),
        }
    except NotRunnable as error:
        measured = {"not_run": str(error)}
        with PredictionWriter(job.out / "predictions.bin"):
            pass
    write_json(job.out / "measurements.json", measured)
    contract.write(job.out)
