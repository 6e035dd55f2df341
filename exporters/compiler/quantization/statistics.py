"""Activation statistics that every range method works from.

They hold only extremes and integer counts in fixed bins, so they merge exactly and do not depend on sample order.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path
from threading import Lock

import numpy as np

from ..ir.graph import Graph
from ..ir.values import Value

# A bin is the top bits of a float32: sign, exponent and 5 bits of mantissa, so it is at most 3% wide.
_DROPPED_BITS = 18
_BINS = 1 << (32 - _DROPPED_BITS)
_COUNTED_PER_SAMPLE = 8192
_UPDATING = Lock()
MASKED = -1000  # a score below this is one that a mask has ruled out


@dataclass
class TensorStatistics:
    """The extremes and the histogram of one tensor."""

    low: float = math.inf
    high: float = -math.inf
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    lowest_peak: float = math.inf  # of the rows that a softmax reads
    # The bins that `counts` is of, ascending, since few are in use. While samples are added, it has them all.
    bins: np.ndarray | None = field(default_factory=lambda: np.zeros(0, np.int64))

    def used(self) -> tuple[np.ndarray, np.ndarray]:
        """The bins that are in use, ascending, and their counts."""
        if self.bins is not None:
            return self.bins, self.counts
        return (bins := np.flatnonzero(self.counts)), self.counts[bins]

    def add_rows(self, scores: np.ndarray) -> None:
        """Notes the highest score of each row that is not masked as a whole."""
        peaks = scores.max(-1)
        with _UPDATING:
            self.lowest_peak = float(peaks.min(initial=self.lowest_peak, where=peaks > MASKED))

    def add(self, values: np.ndarray) -> bool:
        """Takes in one sample's values, from any thread, and returns whether they are all finite.

        Of a large tensor, the histogram counts only some.
        """
        flat = values.ravel()
        if not flat.size:
            return True
        low, high, step = float(flat.min()), float(flat.max()), max(1, flat.size // _COUNTED_PER_SAMPLE)
        while math.gcd(step, flat.size) > 1:  # so that every channel, row and column has its turn
            step += 1
        bins = np.right_shift(flat[::step].view(np.uint32), _DROPPED_BITS, dtype=np.intp)
        with _UPDATING:
            # Adding zero makes -0 and 0 the same, so that it does not matter which of them came first.
            self.low, self.high = float(np.minimum(self.low, low + 0.0)), float(np.maximum(self.high, high + 0.0))
            if self.bins is not None:
                self.counts, self.bins = _in_all_bins(self), None
            np.add.at(self.counts, bins, 1)
        return math.isfinite(high - low)

    def merge(self, other: "TensorStatistics") -> "TensorStatistics":
        """The statistics of both sets of samples. If one is empty, they are the other itself, which saves memory."""
        if self.low > self.high or other.low > other.high:
            return other if self.low > self.high else self
        low, high = float(np.minimum(self.low, other.low)), float(np.maximum(self.high, other.high))
        bins = np.flatnonzero(counts := _in_all_bins(self, other))
        return TensorStatistics(low, high, counts[bins], min(self.lowest_peak, other.lowest_peak), bins)

    def histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each bin that is in use, ascending, and its count."""
        used, counts = self.used()
        middles = ((used.astype(np.uint32) << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32)
        order = np.argsort(middles)
        return middles[order].astype(float).clip(self.low, self.high), counts[order].astype(float)


def _in_all_bins(*parts: TensorStatistics) -> np.ndarray:
    total = np.zeros(_BINS, np.int64)
    for bins, counts in (part.used() for part in parts):
        total[bins] += counts
    return total


Statistics = dict[Value, TensorStatistics]


@dataclass
class SplitStatistics:
    """The statistics of the samples that choices are fitted on, and of those that are held out to test them."""

    fitted: Statistics
    held_out: Statistics

    @cached_property
    def whole(self) -> Statistics:
        """The statistics of all samples."""
        return _merged(self.fitted, self.held_out)

    def merge(self, other: "SplitStatistics") -> "SplitStatistics":
        """The statistics of both sets of samples."""
        return SplitStatistics(_merged(self.fitted, other.fitted), _merged(self.held_out, other.held_out))

    def save(self, path: Path) -> None:
        """Writes the bins that are in use, under the ids of their values."""
        with path.open("wb") as stream:
            for part in (self.fitted, self.held_out):
                counted = [np.stack(found.used()) for found in part.values()]
                np.save(stream, np.array([[value.id for value in part], [each.shape[1] for each in counted]], np.int64))
                np.save(stream, np.array([[found.low, found.high, found.lowest_peak] for found in part.values()]))
                np.save(stream, np.concatenate([np.zeros((2, 0), np.int64), *counted], 1))


def _merged(one: Statistics, other: Statistics) -> Statistics:
    return {value: found.merge(other[value]) for value, found in one.items()}


def load_statistics(graph: Graph, *paths: Path) -> SplitStatistics:
    """Reads and merges the statistics that were saved for this graph."""
    return reduce(SplitStatistics.merge, (_load(graph.values(), path) for path in paths))


def _load(values: dict[int, Value], path: Path) -> SplitStatistics:
    parts: list[Statistics] = [{}, {}]
    with path.open("rb") as stream:
        for part in parts:
            (ids, lengths), extremes, counted = (np.load(stream) for _ in range(3))
            histograms = np.split(counted, np.cumsum(lengths), 1)
            for number, (low, high, peak), (bins, counts) in zip(ids, extremes.tolist(), histograms, strict=False):
                part[values[number]] = TensorStatistics(low, high, counts, peak, bins)
    return SplitStatistics(*parts)
