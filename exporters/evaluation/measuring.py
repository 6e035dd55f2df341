"""Runs an artifact on the samples that the original model ran on."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from ..data.samples import example_inputs, read_samples
from ..engine.stage import Job
from ..inference.formats import STAGE_THREADS, open_runner
from ..inference.runtimes.runner import Runner
from ..records.contract import Contract
from ..records.errors import NotRunnable
from ..records.files import read_record, write_json
from ..records.manifest import RuntimeOptions
from ..records.samples import SampleIndex
from ..records.verdict import Measurements
from .examination import examine
from .excerpts import SampleOutputs, read_outputs
from .predictions import PredictionWriter
from .reference import compared_positions, run_samples


def measure(job: Job, runtime: str, options: RuntimeOptions, count: int) -> None:
    contract, model = Contract.read(job.inputs["contract"]), job.inputs["model"]
    record_measurements(lambda: open_runner(runtime, model, contract, STAGE_THREADS, **options), contract, job, count)


def record_measurements(opened: Callable[[], Runner], contract: Contract, job: Job, count: int) -> None:
    try:
        runner = opened()
        found = run_samples(runner, contract, job, compared_positions(job, count))
        compared = compare_outputs(found, contract, job, runner.describe())
        require_running(runner, contract, job)
    except NotRunnable as error:
        record_not_run(str(error), contract, job)
        return
    write_json(job.out / "measurements.json", compared)
    contract.write(job.out)


def compare_outputs(
    found: Iterable[SampleOutputs], contract: Contract, job: Job, runtime: dict[str, str]
) -> Measurements:
    measured = examine(contract.source_outputs, lambda: read_outputs(job.inputs["outputs"]), found)
    return replace(measured, runtime=runtime)


def measure_rounding(
    run: Callable[[list[np.ndarray]], list[np.ndarray]], contract: Contract, job: Job, count: int
) -> list[Measurements]:
    """How far the reference lies from the original's outputs when `run` rounds them another way, if it can be told."""

    def reference() -> Iterator[SampleOutputs]:
        return (sample for sample in read_outputs(job.inputs["outputs"]) if sample.is_whole)

    compared, samples = compared_positions(job, count), enumerate(read_samples(job.inputs["samples"], contract))
    found = (SampleOutputs.of(inputs, run(inputs), True) for position, inputs in samples if position in compared)
    measured = examine(Contract.read(job.inputs["grouped"]).source_outputs, reference, found)
    return [] if measured.problems else [measured]


def require_running(runner: Runner, contract: Contract, job: Job) -> None:
    if not read_record(job.inputs["index"], SampleIndex).samples:
        runner.run(example_inputs(contract))  # it cannot be compared, but it can be seen to run
    job.warnings += runner.warnings


def record_not_run(reason: str, contract: Contract, job: Job) -> None:
    with PredictionWriter(job.out / "predictions.bin"), PredictionWriter(job.out / "kept.bin"):
        pass
    write_json(job.out / "measurements.json", Measurements({}, [], [], not_run=reason))
    contract.write(job.out)
