"""Runs a model over prepared samples, and keeps the original model's results for every artifact to be compared with."""

import math
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path

import numpy as np

from ..data.picture_batches import batch_size, run_on_each
from ..data.samples import read_each
from ..data.selection import select
from ..data.sequences import fed_back
from ..engine.stage import Job
from ..inference.decoding.predict import class_rows, predict
from ..inference.decoding.restore import restore
from ..inference.runtimes.runner import Runner
from ..records.contract import Contract, Role, Task
from ..records.errors import InputError
from ..records.files import read_record
from ..records.samples import SampleIndex, SampleKind
from .excerpts import MOST_VALUES, SampleOutputs
from .predictions import Prediction, PredictionWriter, read_predictions

MIN_SCORE = 0.01
_MOST_WHOLE_VALUES = 2**24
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
            yield from as_compared(inputs, outputs, contract, position in compared)


def as_compared(inputs: Arrays, outputs: Arrays, contract: Contract, is_whole: bool) -> Iterator[SampleOutputs]:
    """Yields one sample's outputs. Those of a larger batch come member by member, since the checks are for one."""
    built = (contract.inputs[0].source_shape or [1])[0]
    usual = 1 if contract.preprocessing else built
    count, rest = divmod(len(np.atleast_1d(inputs[0])), usual)
    pairs = zip(outputs, contract.source_outputs, strict=False)
    if count < 2 or rest or any(not y.ndim or len(y) * built != count * usual * t.source_shape[0] for y, t in pairs):
        yield SampleOutputs.of(inputs, outputs, is_whole)
        return
    for first, *own in zip(*(np.array_split(array, count) for array in (inputs[0], *outputs)), strict=True):
        yield SampleOutputs.of([first], own, is_whole)


def run_in_order(run: Callable[[Arrays], Arrays], contract: Contract, job: Job) -> Iterator[tuple[Arrays, Arrays]]:
    """Each sample's inputs and outputs. Within a sequence, the model runs on the state that it gave itself."""
    index, outputs = read_record(job.inputs["index"], SampleIndex), Arrays()
    if batch_size(contract) > 1 and index.is_scored:  # a sample at other sizes is a whole batch already
        yield from run_on_each(run, read_each(job.inputs["samples"], contract), contract)
        return
    for sample, inputs in zip(index.samples, read_each(job.inputs["samples"], contract), strict=True):
        inputs = fed_back(inputs, outputs, contract) if sample.step else inputs
        yield inputs, (outputs := run(inputs))


def prediction_of(outputs: list[np.ndarray], contract: Contract, size: Sequence[int] | None) -> Prediction:
    if "function" in (contract.decoder or {}):  # a stage of its own runs it
        return {}
    if contract.state:
        outputs = [outputs[position] for position in contract.results]
    found = predict(outputs, contract, size, MIN_SCORE, None, most_results(contract.task))
    scores = contract.source_outputs[contract.results[0]]
    if (
        contract.task == Task.classify
        and scores.channel_axis is not None
        and not scores.is_softmax
        and "float" in scores.dtype
    ):
        # What sigmoids would decide on each class. Logits may be meant for those as well.
        found["decisions"] = class_rows(outputs[0], scores) > (0.5 if scores.role == Role.probabilities else 0)
    return found | {"values": outputs[0]} if contract.task_is_guess else found


def most_results(task: str) -> int:
    return {"classify": 5, "pose": 20}.get(task, 100)


def read_kept(path: Path) -> Iterator[list[np.ndarray]]:
    return (list(outputs.values()) for outputs in read_predictions(path))


def compared_positions(job: Job, count: int) -> set[int]:
    """The samples whose outputs are kept whole: all of them, unless those are large, and then at least `count`."""
    contract = Contract.read(job.inputs["contract"])
    values = sum(abs(math.prod(tensor.shape)) for tensor in contract.source_outputs) // batch_size(contract)
    total = len(read_record(job.inputs["index"], SampleIndex).samples)
    return set(select(total, None if values <= MOST_VALUES else max(count, _MOST_WHOLE_VALUES // values)))


def record_reference(runner: Runner, job: Job, count: int) -> None:
    is_noise = read_record(job.inputs["index"], SampleIndex).origin == SampleKind.noise
    with PredictionWriter(job.out / "outputs.bin") as writer:
        for sample in run_samples(runner, runner.contract, job, compared_positions(job, count)):
            sample.write(writer)
            for name, output in zip(runner.output_names, sample.arrays, strict=False):
                if sample.is_whole and not is_noise and not np.isfinite(output).all():
                    raise InputError(
                        f"The original model gives NaN or infinity in {name}, so no artifact could match it. "
                        "Check its weights, and the scale of the samples."
                    )
