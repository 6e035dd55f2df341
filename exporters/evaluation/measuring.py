"""Runs an artifact on the samples that the original model ran on."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from ..data.picture_batches import batch_size
from ..data.samples import example_inputs, read_each
from ..engine.stage import Job
from ..inference.formats import STAGE_THREADS, open_in_stage
from ..inference.runtimes.runner import Runner
from ..records.contract import Contract
from ..records.errors import BoardError, FileRefused, NotRunnable
from ..records.files import read_record, write_json
from ..records.manifest import RuntimeOptions
from ..records.samples import SampleIndex, SampleKind
from ..records.verdict import SIMULATOR, Measurements, Timing
from .evidence import left_out
from .examination import examine
from .excerpts import SampleOutputs, read_outputs
from .predictions import PredictionWriter
from .reference import as_compared, compared_positions, run_in_order, run_samples
from .streams import DriftMeter

_BAKED_IN = "The export may have fixed a size. Try onnx.slim=false, or for a PyTorch model onnx.exporter=dynamo."


def measure(job: Job, runtime: str, options: RuntimeOptions, count: int) -> None:
    contract = Contract.read(job.inputs["contract"])
    record_measurements(lambda: open_in_stage(runtime, job.inputs, STAGE_THREADS, options), contract, job, count)


def record_measurements(opened: Callable[[], Runner], contract: Contract, job: Job, count: int) -> None:
    try:
        runner = opened()
        found = run_samples(runner, contract, job, compared_positions(job, count))
        compared = compare_outputs(found, contract, job, runner.describe())
        require_running(runner, contract, job)
        threads = None if runner.describe()["name"] == "tensorflow" else STAGE_THREADS
        if SIMULATOR not in runner.describe():  # whose speed says nothing of the device's
            write_json(job.out / "timing.json", Timing(min(runner.recent_ms), len(runner.recent_ms), threads))
    except NotRunnable as error:
        record_not_run(str(error), contract, job, isinstance(error, FileRefused))
        return
    except Exception as error:  # each runtime has error types of its own
        if (index := read_record(job.inputs["index"], SampleIndex)).is_scored or isinstance(error, BoardError):
            raise
        problem = f"It does not run at {index.origin}: {' '.join(str(error).split())[:300]} {_BAKED_IN}"
        compared = Measurements({}, [problem], [])
    write_json(job.out / "measurements.json", compared)
    contract.write(job.out)


def compare_outputs(
    found: Iterable[SampleOutputs], contract: Contract, job: Job, runtime: dict[str, str]
) -> Measurements:
    index = read_record(job.inputs["index"], SampleIndex)
    meter = DriftMeter(contract, job) if contract.state and index.is_scored else None
    found, ignored = meter.watching(found) if meter else found, left_out(index, job)
    if index.origin == SampleKind.noise:  # a model need not be defined on it
        outputs = enumerate(read_outputs(job.inputs["outputs"]))
        ignored |= {position for position, own in outputs if not all(np.isfinite(y).all() for y in own.arrays)}

    def counting(samples: Iterable[SampleOutputs]) -> Iterator[SampleOutputs]:
        return (sample for position, sample in enumerate(samples) if position not in ignored)

    measured = examine(contract.source_outputs, lambda: counting(read_outputs(job.inputs["outputs"])), counting(found))
    if index.samples and len(ignored) == len(index.samples):
        return Measurements(
            {}, [], [], not_run="The original gives NaN or infinity on noise. Name samples with eval.path=PATH."
        )
    return replace(measured, runtime=runtime, drift=meter.drift() if meter else [])


def measure_rounding(
    run: Callable[[list[np.ndarray]], list[np.ndarray]], contract: Contract, job: Job, count: int
) -> list[Measurements]:
    """How far the reference lies from the original's outputs when `run` rounds them another way, if it can be told."""

    def reference() -> Iterator[SampleOutputs]:
        return (sample for sample in read_outputs(job.inputs["outputs"]) if sample.is_whole)

    compared = compared_positions(job, count)
    results = ((inputs, run(inputs)) for inputs in read_each(job.inputs["samples"], contract, compared))
    if contract.state or batch_size(contract) > 1:  # each step needs all those before it, and a picture its batch
        results = (pair for position, pair in enumerate(run_in_order(run, contract, job)) if position in compared)
    found = (own for inputs, outputs in results for own in as_compared(inputs, outputs, contract, True))
    measured = examine(contract.source_outputs, reference, found)
    return [] if measured.problems else [measured]


def require_running(runner: Runner, contract: Contract, job: Job) -> None:
    if not read_record(job.inputs["index"], SampleIndex).samples:
        runner.run(example_inputs(contract))  # it cannot be compared, but it can be seen to run
    job.warnings += runner.warnings


def record_not_run(reason: str, contract: Contract, job: Job, is_refused: bool = False) -> None:
    with PredictionWriter(job.out / "predictions.bin"), PredictionWriter(job.out / "kept.bin"):
        pass
    write_json(job.out / "measurements.json", Measurements({}, [], [], not_run=reason, is_refused=is_refused))
    contract.write(job.out)
