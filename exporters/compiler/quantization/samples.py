"""The calibration samples, as the float file takes them: most to fit with, and some held out to test choices on."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ...data.picture_batches import batch_size
from ...data.samples import read_samples
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract
from ...records.errors import InputError
from ...records.files import read_record
from ...records.quantization import Observed
from ...records.samples import SampleIndex
from .running import Arrays

FIRST = 48  # so many samples serve to round weights and to equalize
_FEWEST_HELD_OUT, _MOST_HELD_OUT, _MOST_SMALL_HELD_OUT = 2, 16, 64
_SMALL = 2**15  # input values. Such samples are quick to run, and each says little


class Sample(NamedTuple):
    """One sample, with its position in the user's set."""

    position: int
    inputs: Arrays
    is_held_out: bool


def _pictures_per_batch(pictures: int, batch: int) -> int:
    """How many different ones a fixed batch gets: as many as leave enough samples to fit and to test with."""
    most = max(pictures // (FIRST + _MOST_HELD_OUT), 1)
    return max(count for count in range(1, most + 1) if not batch % count)


class CalibrationSet:
    """Splits and orders the samples by their content, so that the order of the user's set does not matter."""

    def __init__(self, job: Job, contract: Contract) -> None:
        self._path, self._contract = job.inputs["samples"], contract
        digests = [sample.digest for sample in read_record(job.inputs["index"], SampleIndex).samples]
        self._per_batch = _pictures_per_batch(len(digests), batch_size(contract))
        digests = digests[:: self._per_batch]
        positions = {digest: position for position, digest in enumerate(digests)}
        distinct, size = sorted(positions), sum(math.prod(tensor.shape) for tensor in contract.inputs)
        count = min(len(distinct) // 4, _MOST_SMALL_HELD_OUT if size < _SMALL else _MOST_HELD_OUT)
        split = len(distinct) - count * (count >= _FEWEST_HELD_OUT)
        self._fitted, self._held_out = ([positions[d] for d in part] for part in (distinct[:split], distinct[split:]))
        self._is_held_out = [positions[digest] in self._held_out for digest in digests]
        self.has_any, self.has_held_out = bool(digests), bool(self._held_out)

    def first(self) -> list[Sample]:
        """The samples that weights are rounded on."""
        return [Sample(*pair, False) for pair in zip(self._fitted, self.fitted(FIRST), strict=False)]

    def searched(self) -> list[Sample]:
        """The samples that a search observes: the first ones, and then the held-out ones."""
        return self.first() + [Sample(*pair, True) for pair in zip(self._held_out, self.held_out, strict=True)]

    def rest(self, shard: int, shards: int, observed: Observed) -> Iterator[Sample]:
        """One shard of the samples that have not been observed yet."""
        first = self._fitted[:FIRST]
        taken = {Observed.none: [], Observed.first: first, Observed.searched: first + self._held_out}[observed]
        wanted = sorted(set(range(len(self._is_held_out))).difference(taken))[shard::shards]
        return (Sample(position, inputs, self._is_held_out[position]) for position, inputs in self._stream(wanted))

    def fitted(self, most: int) -> list[Arrays]:
        """The inputs of up to so many samples that are not held out."""
        if not self._fitted:  # a model that is quantized already gets this far without any
            raise InputError("This step needs real samples to measure on. Build again with calibration.path=DIR.")
        return self._read(self._fitted[:most])

    @cached_property
    def held_out(self) -> list[Arrays]:
        """The inputs of the held-out samples. There are none if the set is too small to spare any."""
        return self._read(self._held_out)

    def _read(self, wanted: list[int]) -> list[Arrays]:
        return list(map(dict(self._stream(wanted)).__getitem__, wanted))

    def _stream(self, wanted: list[int]) -> Iterator[tuple[int, Arrays]]:
        samples = read_samples(self._path, self._contract, set(wanted), self._per_batch)
        return zip(sorted(wanted), (encode_inputs(sample, self._contract) for sample in samples), strict=False)
