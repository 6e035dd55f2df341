"""Tells whether two files differ on a metric by more than chance, from what their `score` stages stored.

A sweep asks this for every pair of its rows, so it resamples nothing, and needs no NumPy.
"""

import math
import operator
from functools import cache, cached_property

from ..records.verdict import Draws

LEVEL = 0.95


def error_of_change(variance: float, change: float, count: int, changed: int) -> float:
    """Returns the standard error of a change over `count` samples, of which `changed` differ.

    A few changed samples understate the variance. So one more is counted each way, of their usual size. For hits and
    misses, that is Bonett and Price's interval, which stays close to McNemar's exact test.
    """
    return math.sqrt(variance + 2 * (variance + change**2 / count) / max(changed, 1))


class Estimate:
    """One file's value of a metric, with its values on the redrawn sets."""

    def __init__(self, value: float, draws: Draws | None = None) -> None:
        self.value, self._draws = value, draws

    def compared_with(self, other: "Estimate", rivals: int = 1) -> int:
        """Returns 1 if it is higher beyond chance, -1 if it is lower, and 0 for a tie.

        `rivals` comparisons share the 5% risk of a wrong answer, since the best of many is partly the luckiest.
        """
        change, ours, theirs = self.value - other.value, self._draws, other._draws
        if change and ours and theirs:
            if (count := min(len(ours.scores), len(theirs.scores))) < 2:
                return 0
            if is_paired := ours.samples == theirs.samples:
                variance = math.dist(self._deviations, other._deviations) ** 2
            else:
                variance = math.hypot(*self._deviations, *other._deviations) ** 2
            if abs(change) <= (quantile := _student(count, rivals)) * math.sqrt(variance):  # most pairs end here
                return 0
            changed = sum(map(operator.ne, ours.scores, theirs.scores)) if is_paired else count
            if abs(change) <= quantile * error_of_change(variance, change, count, changed):
                return 0
        return (change > 0) - (change < 0)

    @cached_property
    def _deviations(self) -> list[float]:
        """The draws less their mean, scaled so that their squares add up to their variance."""
        values = [self.value if value is None else value for value in self._draws.values] if self._draws else []
        mean = math.fsum(values) / max(len(values), 1)
        return [(value - mean) / math.sqrt(len(values)) for value in values]


@cache
def _student(count: int, rivals: int) -> float:
    """Returns the quantile of Student's t, by the first term of Fisher's expansion."""
    from statistics import NormalDist  # every build imports this module, and only comparisons get here

    normal = NormalDist().inv_cdf(1 - (1 - LEVEL) / 2 / rivals)
    return normal + (normal**3 + normal) / (4 * (count - 1))
