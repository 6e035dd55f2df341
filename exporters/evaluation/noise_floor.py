"""Tells whether a file's error is like that of one more run of an original that rounds internally."""

import math
import statistics
from dataclasses import dataclass

from ..records.verdict import Bias, Deviation

_PREDICTED_SHARE = 0.999  # of right files lie below the upper end of a prediction interval


@dataclass(frozen=True)
class NoiseFloor:
    """How far one output of the original lies from itself, in each of several runs that round in other ways."""

    errors: list[Deviation]
    biases: list[Bias]
    reach: float  # a file is wrong once it lies this many times as far out as the runs allow

    @property
    def mean_error(self) -> float:
        return statistics.fmean(run.mean_error for run in self.errors)

    @property
    def most_error(self) -> float:
        """The largest error that a right file may have, as a share of the range."""
        return self.reach * max(run.relative_error for run in self.errors)

    @property
    def sqnr_db(self) -> float:
        return min(run.sqnr_db for run in self.errors)

    def explains(self, error: Deviation, bias: Bias) -> bool:
        """Whether the mean error, the offset and the gain are within the runs' prediction intervals.

        The largest error varies too much from run to run to show that. These three are steady.
        """
        if len(self.errors) < 2:
            return False
        most_mean = sum(_prediction([run.mean_error for run in self.errors]))
        most_offset = sum(_prediction([run.offset for run in self.biases]))
        return error.mean_error <= most_mean and bias.offset <= most_offset and not self._beyond(bias.gain, 1)

    def excess_gain(self, bias: Bias) -> float:
        """Returns the gain if it lies far beyond any that rounding gives, and otherwise 0."""
        return bias.gain if len(self.biases) > 1 and self._beyond(bias.gain, self.reach) else 0

    def _beyond(self, gain: float, widths: float) -> bool:
        # A file that rounds just as the reference does has a gain of 0, whatever the runs have.
        middle, width = _prediction([run.gain for run in self.biases])
        return not min(middle - widths * width, 0) <= gain <= max(middle + widths * width, 0)


def _prediction(values: list[float]) -> tuple[float, float]:
    """Returns the middle of Student's prediction interval for one more value like these, and half its width."""
    from scipy.special import stdtrit

    count = len(values)
    spread = statistics.stdev(values) * math.sqrt(1 + 1 / count)
    return statistics.fmean(values), float(stdtrit(count - 1, _PREDICTED_SHARE)) * spread
