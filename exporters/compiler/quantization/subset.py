"""The calibration samples, as the float file takes them: most to fit with, and some held aside to try choices on."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ...data.samples import read_samples
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract
from ...records.errors import InputError
from ...records.files import read_record
from ...records.samples import SampleIndex

Sample = list[np.ndarray]
_FEWEST_ASIDE, _MOST_ASIDE, _MOST_SMALL_ASIDE = 2, 16, 64
_SMALL = 2**15  # input values. Such samples are quick to run, and each says little


class Calibration:
    """Samples are chosen and ordered by content, so that the order of the set does not matter."""

    def __init__(self, job: Job, contract: Contract) -> None:
        self._path, self._contract = job.inputs["samples"], contract
        self._digests = [sample.digest for sample in read_record(job.inputs["index"], SampleIndex).samples]
        distinct, size = sorted(set(self._digests)), sum(math.prod(tensor.shape) for tensor in contract.inputs)
        count = min(len(distinct) // 4, _MOST_SMALL_ASIDE if size < _SMALL else _MOST_ASIDE)
        split = len(distinct) - count * (count >= _FEWEST_ASIDE)
        self._fitted, self._aside = distinct[:split], distinct[split:]
        self.has_aside = bool(self._aside)

    def __iter__(self) -> Iterator[tuple[Sample, bool]]:
        """Every sample, and whether it is held aside."""
        for digest, sample in zip(self._digests, read_samples(self._path, self._contract), strict=True):
            yield encode_inputs(sample, self._contract), digest in self._aside

    def fitted(self, most: int) -> list[Sample]:
        if not self._fitted:  # a model that is quantized already gets this far without any
            raise InputError("This needs real samples to measure on. Build with calibration.path=DIR.")
        return self._read(self._fitted[:most])

    @cached_property
    def aside(self) -> list[Sample]:
        """Empty if there are too few to spare any."""
        return self._read(self._aside)

    def _read(self, wanted: list[str]) -> list[Sample]:
        stream = zip(self._digests, read_samples(self._path, self._contract), strict=True)
        chosen = {digest: encode_inputs(sample, self._contract) for digest, sample in stream if digest in wanted}
        return [chosen[digest] for digest in wanted]
