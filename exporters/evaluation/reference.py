"""Runs a model over prepared samples, and keeps the original model's results for every artifact to be compared with."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..data.samples import read_samples
from ..data.selection import select
from ..engine.stage import Job
from ..inference.decoding.predict import predict
from ..inference.decoding.restore import restore
from ..inference.runtimes.runner import Runner
from ..records.contract import Contract
from ..records.errors import InputError
from ..records.files import read_record
from ..records.samples import SampleIndex
from .predictions import PredictionWriter, read_predictions

_MIN_SCORE = 0.01
_MOST_RESULTS = {"classify": 5, "pose": 20}


def run_samples(runner: Runner, contract: Contract, job: Job, count: int) -> Iterator[list[np.ndarray]]:
    """Writes every sample's prediction, and yields the outputs of those whose tensors are compared."""
    samples = read_record(job.inputs["index"], SampleIndex).samples
    compared = set(select(len(samples), count))
    most = _MOST_RESULTS.get(contract.task, 100)
    with PredictionWriter(job.out / "predictions.bin") as predictions:
        for position, inputs in enumerate(read_samples(job.inputs["samples"], contract)):
            outputs = restore(runner.run(inputs), contract)
            predictions.add(predict(outputs, contract, samples[position].size, _MIN_SCORE, None, most))
            if position in compared:
                yield outputs


def record_reference(runner: Runner, job: Job, count: int) -> None:
    first, varies, seen = None, False, 0
    with PredictionWriter(job.out / "outputs.bin") as writer:
        for outputs in run_samples(runner, runner.contract, job, count):
            for name, output in zip(runner.output_names, outputs, strict=False):
                if not np.isfinite(output).all():
                    raise InputError(
                        f"The original model gives NaN or infinity in {name}, so no artifact could match it. "
                        "Check its weights, and the scale of the samples."
                    )
            first, seen = first or outputs, seen + 1
            varies = varies or any(_differ(*pair) for pair in zip(first, outputs, strict=True))
            writer.add({f"{position:04}": output for position, output in enumerate(outputs)})
    if seen > 1 and not varies:
        job.warnings.append("The model's outputs barely depend on its input, so matching them proves little.")


def read_reference(path: Path) -> Iterator[list[np.ndarray]]:
    return (list(outputs.values()) for outputs in read_predictions(path))


def _differ(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape != second.shape:
        return True
    return bool(np.abs(first.astype(float) - second).max(initial=0) > 1e-4 * np.abs(first.astype(float)).max(initial=0))
