"""Activation statistics that every range method works from.

They hold only extremes and integer counts in fixed bins, so they merge exactly and do not depend on sample order.
"""

import functools
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

# A bin is the top bits of a float32: sign, exponent and 5 bits of mantissa, so it is at most 3% wide.
_DROPPED_BITS = 18
_BINS = 1 << (32 - _DROPPED_BITS)
_COUNTED_PER_SAMPLE = 8192
MASKED = -1000  # a score below this is one that a mask has ruled out


@dataclass
class TensorStatistics:
    low: float = math.inf
    high: float = -math.inf
    counts: np.ndarray = field(default_factory=lambda: np.zeros(_BINS, np.int64))
    lowest_peak: float = math.inf  # of the rows that a softmax reads

    def add_rows(self, values: np.ndarray) -> None:
        peaks = values.max(-1)
        self.lowest_peak = float(peaks.min(initial=self.lowest_peak, where=peaks > MASKED))

    def add(self, values: np.ndarray) -> None:
        flat = values.ravel()
        if not flat.size:
            return
        self.low, self.high = float(np.minimum(self.low, flat.min())), float(np.maximum(self.high, flat.max()))
        step = max(1, flat.size // _COUNTED_PER_SAMPLE)
        while math.gcd(step, flat.size) > 1:  # so that every channel, row and column has its turn
            step += 1
        self.counts += np.bincount(flat[::step].view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)

    def merge(self, other: "TensorStatistics") -> "TensorStatistics":
        low, high = float(np.minimum(self.low, other.low)), float(np.maximum(self.high, other.high))
        return TensorStatistics(low, high, self.counts + other.counts, min(self.lowest_peak, other.lowest_peak))

    def histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each bin that is in use, ascending, and its count."""
        used = np.flatnonzero(self.counts)
        middles = ((used.astype(np.uint32) << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32)
        order = np.argsort(middles)
        return np.clip(middles[order].astype(np.float64), self.low, self.high), self.counts[used[order]].astype(
            np.float64
        )


Statistics = dict[int, TensorStatistics]  # by the float model's tensor index


@dataclass
class Observed:
    """Choices are made on `fitted`, and tried on the samples that gave `aside`."""

    fitted: Statistics
    aside: Statistics

    @property
    def whole(self) -> Statistics:
        return _merged(self.fitted, self.aside)

    def merge(self, other: "Observed") -> "Observed":
        return Observed(_merged(self.fitted, other.fitted), _merged(self.aside, other.aside))


def _merged(one: Statistics, other: Statistics) -> Statistics:
    return {tensor: found.merge(other[tensor]) for tensor, found in one.items()}


def save(observed: Observed, path: Path) -> None:
    with path.open("wb") as stream:
        for statistics in (observed.fitted, observed.aside):
            used = [np.flatnonzero(found.counts) for found in statistics.values()]
            np.save(stream, np.array([list(statistics), list(map(len, used))], np.int64))
            np.save(stream, np.array([[found.low, found.high, found.lowest_peak] for found in statistics.values()]))
            counted = [[bins, found.counts[bins]] for bins, found in zip(used, statistics.values(), strict=True)]
            np.save(stream, np.concatenate([np.zeros((2, 0), np.int64), *counted], 1))


def load(*paths: Path) -> Observed:
    return functools.reduce(Observed.merge, map(_load, paths))


def _load(path: Path) -> Observed:
    parts: list[Statistics] = [{}, {}]
    with path.open("rb") as stream:
        for statistics in parts:
            (tensors, lengths), extremes, counted = (np.load(stream) for _ in range(3))
            histograms = np.split(counted, np.cumsum(lengths), 1)
            for tensor, (low, high, peak), (bins, counts) in zip(tensors, extremes.tolist(), histograms, strict=False):
                found = statistics[int(tensor)] = TensorStatistics(low, high, lowest_peak=peak)
                found.counts[bins] = counts
    return Observed(*parts)
