"""An output as a table of channels: their kinds are the contract's, and their sizes those of the original's values."""

from dataclasses import dataclass, replace

import numpy as np

from ..records.contract import Tensor

FEW_CHANNELS = 16  # up to here each channel has a meaning of its own; more are classes, bins or features
FIRING = 0.25  # the usual threshold of a detector
_QUIET = 0.1
_HUGE, _GAP = 500, 20


def as_real(array: np.ndarray) -> np.ndarray:
    return np.atleast_1d(array).astype(np.float32, copy=False)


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

    def add(self, values: np.ndarray) -> None:
        values = without_masks(values, values)[0]
        self.count += 1
        np.minimum(self.low, values, out=self.low)
        np.maximum(self.high, values, out=self.high)
        self._sum += (distance := values - self.first)
        self._squares += np.square(distance, out=distance)
        self.is_whole_numbers = self.is_whole_numbers and bool((values == np.rint(values)).all())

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
        self.tensor, self.name, self.count, self.shape = tensor, tensor.name, survey.count, survey.first.shape
        self.is_whole_numbers, self.is_ranked = survey.is_whole_numbers, tensor.unordered_axis is not None
        self.axis = tensor.groups[0].axis if tensor.groups else tensor.channel_axis
        mean, variance = survey.mean, survey.variance
        mean, variance = self.table(mean), self.table(variance)
        self.rows, self.width, self.row_means = *mean.shape, mean
        self.low, self.high = self.table(survey.low).min(0), self.table(survey.high).max(0)
        self.mean, self.variation = mean.mean(0, np.float64), variance.mean(0, np.float64)
        self.power = np.square(mean, dtype=np.float64).mean(0) + self.variation * (self.count - 1) / self.count
        self.is_distribution = tensor.is_softmax and not self.is_ranked
        self.parts = self._parts()

    @property
    def scores(self) -> np.ndarray:
        """The channels that hold probabilities."""
        return np.flatnonzero(self._spread([float(part.holds_scores) for part in self.parts]))

    def drop_background(self) -> None:
        """In a detector's softmax, one class says that there is no object. The others are then scores like any."""
        if self.is_distribution and self.mean.max() > 0.5:
            self.parts = [replace(self.parts[0], channels=np.delete(np.arange(self.width), self.mean.argmax()))]
            self.is_distribution = False

    def table(self, values: np.ndarray) -> np.ndarray:
        if self.axis is None:
            return values.reshape(-1, 1)
        return np.moveaxis(values, self.axis, -1).reshape(-1, values.shape[self.axis])

    def threshold(self, channels: np.ndarray) -> float:
        """Where these scores fire: lower than usual, if the original's never get that high."""
        peak = float(self.high[channels].max())
        return min(FIRING, peak / 2) if peak >= _QUIET or self.is_distribution else FIRING

    @property
    def fires(self) -> bool:
        """Whether the original finds anything in the samples. Of a softmax, some class always wins."""
        return self.is_distribution or bool(self.high[self.scores].max() >= _QUIET)

    def moves_by(self, share: float) -> bool:
        """Whether some channel varies from sample to sample by more than this share of its size."""
        return bool((self.variation > share**2 * np.maximum(self.power, typical(self.power))).any())

    @property
    def is_map(self) -> bool:
        return sum(side > 1 for axis, side in enumerate(self.shape) if axis != self.axis) > 1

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

    def _parts(self) -> list[Part]:
        groups = [(group.name, group.kind, np.array(group.channels)) for group in self.tensor.groups]
        whole = "", self.tensor.kind, np.arange(self.width)
        return [
            Part(
                name,
                channels,
                kind == "probability",
                len(channels) <= FEW_CHANNELS and not self._is_rectified(channels),
            )
            for name, kind, channels in groups or [whole]
            if kind != "index"
        ]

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
