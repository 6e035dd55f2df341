"""Runs a model over prepared samples, and keeps the original model's results for every artifact to be compared with."""

from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..data.samples import read_samples
from ..data.selection import select
from ..data.sequences import fed_back
from ..engine.stage import Job
from ..inference.decoding.predict import predict
from ..inference.decoding.restore import restore
from ..inference.runtimes.runner import Runner
from ..records.contract import Contract
from ..records.errors import InputError
from ..records.files import read_record
from ..records.samples import SampleIndex
from .excerpts import SampleOutputs
from .predictions import Prediction, PredictionWriter, read_predictions

MIN_SCORE = 0.01
Arrays = list[np.ndarray]


def run_samples(runner: Runner, contract: Contract, job: Job, compared: Container[int]) -> Iterator[SampleOutputs]:
    """Writes every sample's prediction. `compared` are the positions whose outputs are kept whole."""
    index = read_record(job.inputs["index"], SampleIndex)
    with PredictionWriter(job.out / "predictions.bin") as predictions, PredictionWriter(job.out / "kept.bin") as kept:
        results = run_in_order(lambda inputs: restore(runner.run(inputs), contract), contract, job)
        for position, (inputs, outputs) in enumerate(results):
            if index.is_scored:
                predictions.add(prediction_of(outputs, contract, index.samples[position].size))
            if index.keeps_outputs:
                kept.add({f"{number:04}": output for number, output in enumerate(outputs)})
            yield SampleOutputs.of(inputs, outputs, position in compared)


def run_in_order(run: Callable[[Arrays], Arrays], contract: Contract, job: Job) -> Iterator[tuple[Arrays, Arrays]]:
    """Each sample's inputs and outputs. Within a sequence, the model runs on the state that it gave itself."""
    samples, outputs = read_record(job.inputs["index"], SampleIndex).samples, Arrays()
    for sample, inputs in zip(samples, read_samples(job.inputs["samples"], contract), strict=True):
        inputs = fed_back(inputs, outputs, contract) if sample.step else inputs
        yield inputs, (outputs := run(inputs))


def prediction_of(outputs: list[np.ndarray], contract: Contract, size: Sequence[int] | None) -> Prediction:
    if "function" in (contract.decoder or {}):  # a stage of its own runs it
        return {}
    if contract.state:
        outputs = [outputs[position] for position in contract.results]
    found = predict(outputs, contract, size, MIN_SCORE, None, most_results(contract.task))
    return found | {"values": outputs[0]} if contract.task_is_guess else found


def most_results(task: str) -> int:
    return {"classify": 5, "pose": 20}.get(task, 100)


def read_kept(path: Path) -> Iterator[list[np.ndarray]]:
    return (list(outputs.values()) for outputs in read_predictions(path))


def compared_positions(job: Job, count: int) -> set[int]:
    return set(select(len(read_record(job.inputs["index"], SampleIndex).samples), count))


def record_reference(runner: Runner, job: Job, count: int) -> None:
    first, varies, seen = None, False, 0
    with PredictionWriter(job.out / "outputs.bin") as writer:
        for sample in run_samples(runner, runner.contract, job, compared_positions(job, count)):
            sample.write(writer)
            if not sample.is_whole:
                continue
            for name, output in zip(runner.output_names, sample.arrays, strict=False):
                if not np.isfinite(output).all():
                    raise InputError(
                        f"The original model gives NaN or infinity in {name}, so no artifact could match it. "
                        "Check its weights, and the scale of the samples."
                    )
            first, seen = first or sample.arrays, seen + 1
            varies = varies or any(_differ(*pair) for pair in zip(first, sample.arrays, strict=True))
    if seen > 1 and not varies:
        job.warnings.append("The model's outputs barely depend on its input, so matching them proves little.")


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return True
    return bool(np.abs(first.astype(float) - second).max(initial=0) > 1e-4 * np.abs(first.astype(float)).max(initial=0))
