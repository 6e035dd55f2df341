"""Runs an artifact on the samples that the original model ran on."""

from collections.abc import Callable, Iterable

import numpy as np

from ..data.samples import example_inputs
from ..engine.stage import Job
from ..inference.formats import STAGE_THREADS, open_runner
from ..inference.runtimes.runner import Runner
from ..records.contract import Contract
from ..records.errors import NotRunnable
from ..records.files import read_record, write_json
from ..records.manifest import RuntimeOptions
from ..records.samples import SampleIndex
from ..records.verdict import Measurements
from .numerics import Comparison
from .predictions import PredictionWriter
from .reference import read_reference, run_samples


def measure(job: Job, runtime: str, options: RuntimeOptions, count: int) -> None:
    contract, model = Contract.read(job.inputs["contract"]), job.inputs["model"]
    record_measurements(lambda: open_runner(runtime, model, contract, STAGE_THREADS, **options), contract, job, count)


def record_measurements(opened: Callable[[], Runner], contract: Contract, job: Job, count: int) -> None:
    try:
        runner = opened()
        compared = compare_outputs(run_samples(runner, contract, job, count), contract, job, runner.describe())
        require_running(runner, contract, job)
    except NotRunnable as error:
        record_not_run(str(error), contract, job)
        return
    write_json(job.out / "measurements.json", compared)
    contract.write(job.out)


def compare_outputs(
    outputs: Iterable[list[np.ndarray]], contract: Contract, job: Job, runtime: dict[str, str]
) -> Measurements:
    comparison = Comparison(contract.source_outputs)
    for found, expected in zip(outputs, read_reference(job.inputs["outputs"]), strict=True):
        comparison.add(expected, found)
    return Measurements(runtime, comparison.problems, comparison.summary())


def require_running(runner: Runner, contract: Contract, job: Job) -> None:
    if not read_record(job.inputs["index"], SampleIndex).samples:
        runner.run(example_inputs(contract))  # it cannot be compared, but it can be seen to run
    job.warnings += runner.warnings


def record_not_run(reason: str, contract: Contract, job: Job) -> None:
    with PredictionWriter(job.out / "predictions.bin"):
        pass
    write_json(job.out / "measurements.json", Measurements({}, [], [], reason))
    contract.write(job.out)
