"""A model with state: the state that calibration sees, and how its error grows along a sequence."""

from collections.abc import Iterable, Iterator

import numpy as np
from msgspec.structs import replace

from ..data.samples import write_sample
from ..data.selection import select
from ..engine.stage import Job
from ..records.contract import Contract
from ..records.files import read_record, write_json
from ..records.samples import Choice, SampleIndex
from ..records.verdict import Drift
from .excerpts import SampleOutputs, excerpt, read_outputs
from .numerics import decibels, storable
from .reference import read_kept, run_in_order

_PART = 0.2  # of each sequence's steps are its start, and as many its end


def feed_back(job: Job, choice: Choice) -> None:
    """Draws steps from the whole of the sequences as samples, each with the state that the original had there."""
    contract, index = Contract.read(job.inputs["contract"]), read_record(job.inputs["index"], SampleIndex)
    chosen = set(select(len(index.samples), choice.count, holds_out=choice.holds_out))
    kept = read_kept(job.inputs["kept"])
    with (job.out / "samples.bin").open("wb") as stream:
        for position, (inputs, _) in enumerate(run_in_order(lambda _: next(kept), contract, job)):
            if position in chosen:
                write_sample(stream, inputs)
    samples = [replace(index.samples[position], step=None) for position in sorted(chosen)]
    write_json(job.out / "index.json", SampleIndex(index.origin, index.rows, samples))


class DriftMeter:
    def __init__(self, contract: Contract, job: Job) -> None:
        self._contract, self._job = contract, job
        self._steps: list[list[list[float]]] = []  # by step and output: signal power, error power, mean error

    def watching(self, found: Iterable[SampleOutputs]) -> Iterator[SampleOutputs]:
        for have, want in zip(found, read_outputs(self._job.inputs["outputs"]), strict=True):
            pairs = [(excerpt(want.arrays[p]), excerpt(have.arrays[p])) for p in self._contract.results]
            self._steps.append([_figures(*pair) for pair in pairs])
            yield have

    def drift(self) -> list[Drift]:
        """The error is set against the signal of all steps, since a stream may well begin or end in silence."""
        steps = np.array([sample.step or 0 for sample in read_record(self._job.inputs["index"], SampleIndex).samples])
        if not len(steps) or not np.isfinite(figures := np.array(self._steps)).all():
            return []
        sequences = np.split(np.arange(len(steps)), np.flatnonzero(steps == 0)[1:])
        parts = [(own, max(1, round(len(own) * _PART))) for own in sequences]
        start = figures[np.concatenate([own[:size] for own, size in parts])].mean(0)
        end = figures[np.concatenate([own[-size:] for own, size in parts])].mean(0)
        return [
            Drift(
                self._contract.source_outputs[position].name,
                int(steps.max()) + 1,
                *(storable(part[n, 2]) for part in (start, end)),
                *(storable(decibels(figures[:, n, 0].mean() or 1, part[n, 1])) for part in (start, end)),
            )
            for n, position in enumerate(self._contract.results)
        ]


def _figures(want: np.ndarray, have: np.ndarray) -> list[float]:
    if want.shape != have.shape or not want.size:
        return [np.nan] * 3
    error = have.astype(np.float64) - want
    return [np.square(want, dtype=np.float64).mean(), np.square(error).mean(), np.abs(error).mean()]
