"""The calibration samples, as the float file takes them: most to fit with, and some held aside to try choices on."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...data.samples import read_samples
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract
from ...records.errors import InputError
from ...records.files import read_record
from ...records.samples import SampleIndex

Sample = list[np.ndarray]
FIRST = 48
_FEWEST_ASIDE, _MOST_ASIDE, _MOST_SMALL_ASIDE = 2, 16, 64
_SMALL = 2**15  # input values. Such samples are quick to run, and each says little


class Numbered(NamedTuple):
    position: int
    inputs: Sample
    is_aside: bool


class Calibration:
    """Samples are chosen and ordered by content, so that the order of the set does not matter."""

    def __init__(self, job: Job, contract: Contract) -> None:
        self._path, self._contract = job.inputs["samples"], contract
        digests = [sample.digest for sample in read_record(job.inputs["index"], SampleIndex).samples]
        positions = {digest: position for position, digest in enumerate(digests)}
        distinct, size = sorted(positions), sum(math.prod(tensor.shape) for tensor in contract.inputs)
        count = min(len(distinct) // 4, _MOST_SMALL_ASIDE if size < _SMALL else _MOST_ASIDE)
        split = len(distinct) - count * (count >= _FEWEST_ASIDE)
        self._fitted, self._aside = ([positions[d] for d in part] for part in (distinct[:split], distinct[split:]))
        self._is_aside = [positions[digest] in self._aside for digest in digests]
        self.has_aside = bool(self._aside)

    def first(self) -> list[Numbered]:
        """Those that weights are rounded on. With `rest`, they are every sample."""
        return [Numbered(*pair, False) for pair in zip(self._fitted, self.fitted(FIRST), strict=False)]

    def rest(self, shard: int = 0, shards: int = 1) -> Iterator[Numbered]:
        wanted = sorted(set(range(len(self._is_aside))) - set(self._fitted[:FIRST]))[shard::shards]
        return (Numbered(position, sample, self._is_aside[position]) for position, sample in self._stream(wanted))

    def fitted(self, most: int) -> list[Sample]:
        if not self._fitted:  # a model that is quantized already gets this far without any
            raise InputError("This needs real samples to measure on. Build with calibration.path=DIR.")
        return self._read(self._fitted[:most])

    @cached_property
    def aside(self) -> list[Sample]:
        """Empty if there are too few to spare any."""
        return self._read(self._aside)

    def _read(self, wanted: list[int]) -> list[Sample]:
        return list(map(dict(self._stream(wanted)).__getitem__, wanted))

    def _stream(self, wanted: list[int]) -> Iterator[tuple[int, Sample]]:
        samples = read_samples(self._path, self._contract, set(wanted))
        return zip(sorted(wanted), (encode_inputs(sample, self._contract) for sample in samples), strict=False)
