"""What an output holds, found from its declared groups and from the original model's values."""

import math
from dataclasses import dataclass

import numpy as np

from ..records.contract import Tensor

FEW_CHANNELS = 16  # up to here each channel has a meaning of its own; more are classes, bins or features
FIRING = 0.25  # the usual threshold of a detector
_QUIET = 0.1
_UNDECIDED = 0.15  # scores keep near 0 and 1: the mean of p(1-p) is 1/6 for evenly spread values
_HUGE, _GAP = 500, 20
_SMALLEST_SIDE = 32


def without_masks(want: np.ndarray, have: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zeroes entries such as -1e9, which stand far apart from the rest and would set every scale."""
    if max(want.max(initial=0), -want.min(initial=0)) < _HUGE:
        return want, have
    size = np.abs(want)
    is_huge = size >= _HUGE
    if not 0 < size[~is_huge].max(initial=0) * _GAP <= size[is_huge].min():
        return want, have
    return np.where(is_huge, 0, want), np.where(is_huge & (np.abs(have - want) < size / 2), 0, have)


class Survey:
    """Each element's statistics over the samples."""

    def __init__(self, first: np.ndarray) -> None:
        self.count, self.first = 0, without_masks(first, first)[0]
        self.low, self.high = self.first.copy(), self.first.copy()
        # Of the distance from the first sample, so that an offset costs no precision.
        self._sum, self._squares = np.zeros_like(first), np.zeros_like(first)
        self.is_whole_numbers = True
        self.sorted_lengths = set(first.shape)  # of the axes along which some line has always been in falling order

    def add(self, values: np.ndarray) -> None:
        values = without_masks(values, values)[0]
        self.count += 1
        np.minimum(self.low, values, out=self.low)
        np.maximum(self.high, values, out=self.high)
        self._sum += (distance := values - self.first)
        self._squares += np.square(distance, out=distance)
        self.is_whole_numbers = self.is_whole_numbers and bool((values == np.rint(values)).all())
        self.sorted_lengths = {length for length in self.sorted_lengths if _is_ranked(values, length)}

    @property
    def is_varying(self) -> bool:
        return bool((self.low < self.high).any())

    @property
    def mean(self) -> np.ndarray:
        return self.first + self._sum / self.count

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self._squares - np.square(self._sum) / self.count, 0) / max(self.count - 1, 1)


@dataclass
class Part:
    """Channels of one kind."""

    name: str  # empty for the whole output
    channels: np.ndarray
    holds_scores: bool
    is_own_scale: bool  # each channel is judged by its own size, and not by that of its typical neighbour


class Anatomy:
    """An output as a table, with a column for each channel."""

    def __init__(self, tensor: Tensor, survey: Survey) -> None:
        self.name, self.count, self.shape = tensor.name, survey.count, survey.first.shape
        self.is_whole_numbers = survey.is_whole_numbers
        mean, variance = survey.mean, survey.variance
        self.axis = _channel_axis(tensor, mean, variance, self.count)
        mean, variance = self.table(mean), self.table(variance)
        self.rows, self.width = mean.shape
        self.low, self.high = self.table(survey.low).min(0), self.table(survey.high).max(0)
        self.mean, self.variation = mean.mean(0, np.float64), variance.mean(0, np.float64)
        self.power = np.square(mean, dtype=np.float64).mean(0) + self.variation * (self.count - 1) / self.count
        self.is_distribution = self.width > 1 and self.low.min() >= 0 and np.allclose(mean.sum(1), 1, atol=1e-2)
        self.parts = self._parts(tensor)
        self.scores = np.flatnonzero(self._spread([float(part.holds_scores) for part in self.parts]))

    def table(self, values: np.ndarray) -> np.ndarray:
        if self.axis is None:
            return values.reshape(-1, 1)
        return np.moveaxis(values, self.axis, -1).reshape(-1, values.shape[self.axis])

    def threshold(self, channels: np.ndarray) -> float:
        """Where these scores fire. Infinite if the samples hold nothing to find."""
        peak = float(self.high[channels].max())
        return min(FIRING, peak / 2) if peak >= _QUIET else math.inf

    @property
    def is_field(self) -> bool:
        """A dense map of a quantity that is used as it is. Logits, which are only compared, have both signs."""
        sides = [side for axis, side in enumerate(self.shape) if axis != self.axis and side > 1]
        is_map = len(self.shape) in (3, 4) and len(sides) == 2 and min(sides) >= _SMALLEST_SIDE and self.width <= 3
        return is_map and not self.is_whole_numbers and self.low.min() >= -0.05 * self.high.max()

    @property
    def is_sequence(self) -> bool:
        """Probabilities of symbols at each step, most of them the blank that CTC puts first."""
        return self.is_distribution and len(self.shape) == 3 and self.width > 10 and self.mean[0] > 0.5

    def ranges(self) -> np.ndarray:
        """What each channel's error is a share of."""
        own = np.maximum(self.high, 0).astype(np.float64) - np.minimum(self.low, 0)
        floors = [
            own[part.channels].max() if part.holds_scores else typical(own[part.channels]) / 100**part.is_own_scale
            for part in self.parts
        ]
        found = np.maximum(own, self._spread(floors))
        return np.where(found > 0, found, found.max() or 1)

    def _spread(self, per_part: list[float]) -> np.ndarray:
        per_channel = np.zeros(self.width)
        for part, value in zip(self.parts, per_part, strict=True):
            per_channel[part.channels] = value
        return per_channel

    def _parts(self, tensor: Tensor) -> list[Part]:
        declared = [(g.name, g.kind, np.array(g.channels)) for g in tensor.groups if g.axis == self.axis]
        parts = []
        for name, kind, channels in declared or [("", "value", np.arange(self.width))]:
            if kind == "index":
                continue
            is_score = self._find_scores(channels) if kind == "value" else np.full(len(channels), kind == "probability")
            for holds_scores in (False, True):
                if len(chosen := channels[is_score == holds_scores]):
                    label = name if len(chosen) == len(channels) else describe(chosen)
                    is_own_scale = len(chosen) <= FEW_CHANNELS and not self._is_rectified(chosen)
                    parts.append(Part(label, chosen, holds_scores, is_own_scale))
        return parts

    def _find_scores(self, channels: np.ndarray) -> np.ndarray:
        low, high, power = self.low[channels], self.high[channels], self.power[channels]
        is_unit = (low >= -1e-6) & (high <= 1 + 1e-6) & (not self.is_whole_numbers)
        is_score = is_unit & (self.mean[channels] - power < _UNDECIDED)
        peak = high.max()
        is_heatmap = 0.5 < peak < 1.5 and low.min() > -0.2 * peak and power.mean() < (0.1 * peak) ** 2
        if is_heatmap or (is_unit.all() and self.is_distribution and is_score.any()):
            return np.ones(len(channels), bool)
        # Some of many logits or features lie between 0 and 1 by chance.
        is_by_chance = self.rows * self.count < 256 and len(channels) > FEW_CHANNELS and not is_unit.all()
        is_by_chance = is_by_chance or self._is_rectified(channels[~is_unit])
        # Without a peak, only their wider neighbours tell scores from values that are just small.
        return is_score & (not is_by_chance and peak >= _QUIET)

    def _is_rectified(self, channels: np.ndarray) -> bool:
        """Features after a ReLU, of which some hardly ever leave 0."""
        return len(channels) > 0 and bool((self.low[channels] == 0).mean() > 0.5)


def typical(sizes: np.ndarray) -> float:
    """The median of those above 0, and of two the lower."""
    return float(np.quantile(sizes[sizes > 0], 0.5, method="lower")) if (sizes > 0).any() else 0.0


def describe(channels: np.ndarray) -> str:
    if len(channels) == 1:
        return f"channel {channels[0]}"
    if channels[-1] - channels[0] + 1 == len(channels):
        return f"channels {channels[0]} to {channels[-1]}"
    return f"channels {', '.join(map(str, channels[:4]))}" + f" and {len(channels) - 4} more" * (len(channels) > 4)


def _channel_axis(tensor: Tensor, mean: np.ndarray, variance: np.ndarray, count: int) -> int | None:
    """None for an output with one channel. Neighbours in space or in time are alike, and neighbouring channels not."""
    if declared := [group.axis for group in tensor.groups if group.kind != "value"]:
        return declared[0]
    shape, long = mean.shape, [axis for axis, side in enumerate(mean.shape) if side > 1]
    if len(long) < 2:
        return long[0] if long and (len(shape), shape[-1]) != (3, 1) else None
    if (len(shape) == 4 and len(long) == 2 and 1 in (shape[1], shape[3])) and min(
        shape[a] for a in long
    ) > FEW_CHANNELS:
        return None
    for axis in reversed(long):
        if mean.min() >= 0 and np.allclose(mean.sum(axis), 1, atol=1e-2):
            return axis

    def roughness(axis: int) -> float:
        others = tuple(other for other in range(len(shape)) if other != axis)
        levels = mean.mean(others, np.float64), np.sqrt(variance.mean(others, np.float64))
        by_chance = 4 * levels[1].mean() / math.sqrt(count * mean.size / shape[axis])
        return max(float(sum(np.abs(np.diff(level)).mean() for level in levels) - by_chance), 0)

    return max((long[-1], long[0]), key=lambda axis: (roughness(axis), -shape[axis]))


def _is_ranked(values: np.ndarray, length: int) -> bool:
    if length < 10 or values.size > length * FEW_CHANNELS * 8:
        return False
    lines = np.moveaxis(values, values.shape.index(length), 0).reshape(length, -1)
    return bool(((lines[1:] <= lines[:-1]).all(0) & ((lines[1:] < lines[:-1]).mean(0) > 0.5)).any())
