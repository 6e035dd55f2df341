"""Runs and times artifacts that an earlier build made. They are opened as `edgebake.load` opens a stranger's."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from ....data.picture_batches import run_on_each
from ....data.preprocessing import channel_statistics, noise, to_input
from ....data.samples import read_each
from ....data.sequences import fed_back, with_state
from ....engine.stage import Job
from ....evaluation.predictions import PredictionWriter
from ....evaluation.reference import prediction_of
from ....inference.decoding.restore import restore
from ....inference.formats import STAGE_THREADS, open_runner
from ....inference.runtimes.runner import Runner, encode_inputs
from ....records.contract import Contract, Preprocessing
from ....records.files import read_record, write_json
from ....records.samples import SampleIndex
from .feeding import input_positions, other_preprocessing
from .stages import Opening

_WARM_UP_RUNS, _FEWEST_RUNS, _MOST_RUNS, _SECONDS = 2, 7, 200, 0.4


def rerun(job: Job, opening: Opening, reading: Contract) -> None:
    """Writes each sample's prediction. The input `contract` is the one that the samples were prepared for."""
    contract, fed = opening.contract, Contract.read(job.inputs["contract"])
    index, positions = read_record(job.inputs["index"], SampleIndex), input_positions(contract, fed)
    assert positions is not None
    runner, hows = _opened(opening, job.inputs, STAGE_THREADS), other_preprocessing(contract, fed)
    reading, outputs = replace(reading, preprocessing=reading.preprocessing or fed.preprocessing), list[np.ndarray]()

    def inputs_in_turn() -> Iterator[list[np.ndarray]]:
        for sample, given in zip(index.samples, read_each(job.inputs["samples"], fed), strict=True):
            inputs = with_state({name: given[position] for name, position in positions.items()}, contract)
            if hows:
                inputs[0] = to_input(_as_pixels(inputs[0], hows[1]), hows[0])
            yield fed_back(inputs, outputs, contract) if sample.step else inputs

    results = run_on_each(lambda inputs: restore(runner.run(inputs), contract), inputs_in_turn(), contract)
    with PredictionWriter(job.out / "predictions.bin") as predictions, PredictionWriter(job.out / "kept.bin") as kept:
        for sample, (_, found) in zip(index.samples, results, strict=True):
            outputs = found  # the next step's state comes from these
            predictions.add(prediction_of(outputs, reading, sample.size))
            if index.keeps_outputs:
                kept.add({f"{number:04}": output for number, output in enumerate(outputs)})


def _as_pixels(array: np.ndarray, how: Preprocessing) -> np.ndarray:
    """Undoes `to_input`."""
    mean, std = channel_statistics(how)
    pixels = ((array * std + mean) * how.divisor)[0]
    pixels = pixels if how.layout == "nhwc" else pixels.transpose(1, 2, 0)
    return pixels[..., [2, 1, 0, *range(3, how.channels)]] if how.bgr and how.channels >= 3 else pixels


def time_both(job: Job, old: Opening, new: Opening) -> None:
    """Writes both median latencies on one thread. The files take turns, so that the machine's load hits both alike."""
    runners = [_opened(opening, job.group(side), 1) for side, opening in (("old", old), ("new", new))]
    inputs = [encode_inputs(noise(runner.contract.inputs, seed=0), runner.contract) for runner in runners]
    turns: list[list[float]] = []
    while len(timed := turns[_WARM_UP_RUNS:]) < (_FEWEST_RUNS if np.sum(timed) > _SECONDS else _MOST_RUNS):
        turns.append([])
        for runner, arrays in zip(runners, inputs, strict=True):
            start = time.perf_counter()
            runner.invoke(arrays)
            turns[-1].append(time.perf_counter() - start)
    write_json(job.out / "latency.json", (np.median(timed, axis=0) * 1000).round(4).tolist())


def _opened(opening: Opening, files: dict[str, Path], threads: int) -> Runner:
    pieces = [files[f"file/{Path(piece.file).name}"] for piece in opening.contract.pieces]
    beside = pieces[0].parent if pieces else None
    return open_runner(opening.format, files["model"], opening.contract, threads, beside, **opening.options)
