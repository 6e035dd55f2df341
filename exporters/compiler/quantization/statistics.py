"""Activation statistics that every range method works from.

They hold only extremes and integer counts in fixed bins, so they merge exactly and do not depend on sample order.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

# A bin is the top bits of a float32: sign, exponent and 5 bits of mantissa, so it is at most 3% wide.
_DROPPED_BITS = 18
_BINS = 1 << (32 - _DROPPED_BITS)
_COUNTED_PER_SAMPLE = 8192


@dataclass
class TensorStatistics:
    low: float = math.inf
    high: float = -math.inf
    counts: np.ndarray = field(default_factory=lambda: np.zeros(_BINS, np.int64))

    def add(self, values: np.ndarray) -> None:
        flat = values.ravel()
        if not flat.size:
            return
        self.low, self.high = float(np.minimum(self.low, flat.min())), float(np.maximum(self.high, flat.max()))
        step = max(1, flat.size // _COUNTED_PER_SAMPLE)
        while math.gcd(step, flat.size) > 1:  # so that every channel, row and column has its turn
            step += 1
        np.add.at(self.counts, flat[::step].view(np.uint32) >> _DROPPED_BITS, 1)

    def merge(self, other: "TensorStatistics") -> "TensorStatistics":
        low, high = float(np.minimum(self.low, other.low)), float(np.maximum(self.high, other.high))
        return TensorStatistics(low, high, self.counts + other.counts)

    def histogram(self) -> tuple[np.ndarray, np.ndarray]:
        """The middle of each bin that is in use, ascending, and its count."""
        used = np.flatnonzero(self.counts)
        middles = ((used.astype(np.uint32) << _DROPPED_BITS) | (1 << (_DROPPED_BITS - 1))).view(np.float32)
        order = np.argsort(middles)
        return np.clip(middles[order].astype(np.float64), self.low, self.high), self.counts[used[order]].astype(
            np.float64
        )


Statistics = dict[int, TensorStatistics]  # by the float model's tensor index


def save(statistics: Statistics, path: Path) -> None:
    with path.open("wb") as stream:
        np.save(stream, np.array(list(statistics), np.int64))
        for tensor in statistics.values():
            used = np.flatnonzero(tensor.counts)
            np.save(stream, np.array([tensor.low, tensor.high]))
            np.save(stream, np.stack([used, tensor.counts[used]]))


def load(path: Path) -> Statistics:
    statistics = {}
    with path.open("rb") as stream:
        for index in np.load(stream).tolist():
            statistics[index] = TensorStatistics(*np.load(stream).tolist())
            used, counts = np.load(stream)
            statistics[index].counts[used] = counts
    return statistics
