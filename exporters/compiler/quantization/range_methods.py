"""Ways to choose a tensor's range from its statistics."""

from collections.abc import Callable

import numpy as np

from ..ir.values import Range, Value
from .activations import Response
from .statistics import TensorStatistics

_STEPS = 255
# Rounding errors cancel in the next layer's sums. Clipping errors all have one sign, and add up.
_CLIPPING_WEIGHT = 3
_SHRINK = np.geomspace(1, 1 / 64, 96)  # the factors that are tried on each end of a range
_NEGLIGIBLE_LOSS = 0.01  # of a tensor's energy


# Takes a tensor, its statistics, its reader's response, and the widest range that this reader can tell apart.
RangeChooser = Callable[[Value, TensorStatistics, Response, Range], Range]


def by_method(method: str, percentile: float) -> RangeChooser:
    """One of the methods that `quant.method` names."""
    return lambda _, statistics, response, widest: _by_method(statistics, widest, response, method, percentile)


def choose_range(value: Value, statistics: TensorStatistics, response: Response, chooser: RangeChooser) -> Range:
    """The range that the method picks, within what the tensor's reader can tell apart."""
    low, high = min(max(statistics.low, response.low), 0.0), max(min(statistics.high, response.high), 0.0)
    if response.bounds_are_exact:
        values, counts = statistics.histogram()
        lost = counts @ (values - response.function(values)) ** 2
        if lost <= _NEGLIGIBLE_LOSS * (counts @ values**2):
            return response.low, response.high
        return min(statistics.low, 0.0), max(statistics.high, 0.0)
    if response.headroom is not None:
        return max(low - response.headroom, response.low), min(high + response.headroom, response.high)
    chosen_low, chosen_high = chooser(value, statistics, response, (low, high))
    return min(low, chosen_low) if response.keeps_low else chosen_low, chosen_high


def _by_method(statistics: TensorStatistics, widest: Range, response: Response, method: str, percent: float) -> Range:
    (low, high), (values, counts) = widest, statistics.histogram()
    if method == "minmax" or high - low < 1e-30 or len(values) < 2:
        return low, high
    if method == "mse":
        return _least_squared_error(values, counts, low, high, response)
    values = np.clip(values, low, high)
    if method == "kl":
        return _least_divergence(values, counts, low, high)
    below = np.cumsum(counts) / counts.sum()
    first, last = np.minimum(np.searchsorted(below, [1 - percent / 100, percent / 100]), len(values) - 1)
    chosen = min(float(values[first]), 0.0), max(float(values[last]), 0.0)
    return chosen if chosen[1] - chosen[0] > 1e-6 * (high - low) else (low, high)


def _least_squared_error(values: np.ndarray, counts: np.ndarray, low: float, high: float, response: Response) -> Range:
    """Clipping error plus rounding noise, both as they come out of the activation that reads the tensor."""
    function = response.function
    lows, highs = low * _SHRINK[: 1 if response.keeps_low else None], high * _SHRINK
    results = function(values)
    slopes = (function(values + 1e-3) - function(values - 1e-3)) / 2e-3
    # Zero is always exact, and after a ReLU that is most of a tensor.
    sensitivity = counts * slopes**2 * (np.abs(values) > 1e-30)
    # The values are ascending, so running sums give the totals below each low end and above each high end.
    terms = np.array([counts, counts * results, counts * results**2, sensitivity])
    under = np.pad(terms.cumsum(1), ((0, 0), (1, 0)))[:, np.searchsorted(values, lows)]
    over = np.pad(terms[:, ::-1].cumsum(1), ((0, 0), (1, 0)))[:, len(values) - np.searchsorted(values, highs, "right")]
    clipped_under, clipped_over = (
        sums[2] - 2 * ends * sums[1] + ends**2 * sums[0]
        for sums, ends in ((under, function(lows)), (over, function(highs)))
    )
    rounded = sensitivity.sum() - under[3, :, None] - over[3]
    errors = rounded * ((highs - lows[:, None]) / _STEPS) ** 2 / 12
    errors += _CLIPPING_WEIGHT * (clipped_under[:, None] + clipped_over)
    best_low, best_high = np.unravel_index(errors.argmin(), errors.shape)
    return float(lows[best_low]), float(highs[best_high])


def _least_divergence(values: np.ndarray, counts: np.ndarray, low: float, high: float) -> Range:
    """The range whose 8-bit histogram is closest, in KL divergence, to the clipped original."""
    nonzero = np.abs(values) > 1e-30
    values, counts = values[nonzero], counts[nonzero]
    if len(values) < 2:
        return low, high
    below = np.cumsum(counts) - counts / 2
    best, least = (low, high), np.inf
    for reach in max(-low, high) * np.geomspace(1, 1 / 16, 33):
        start, stop = max(low, -reach), min(high, reach)
        edges = np.interp(np.linspace(start, stop, (_STEPS + 1) * 8 + 1), values, below)
        inside = np.diff(edges) + 1e-9
        original = inside.copy()
        original[0] += edges[0] * (start > low)
        original[-1] += (below[-1] - edges[-1]) * (stop < high)
        coarse = np.repeat(inside.reshape(-1, 8).mean(1), 8)
        original, coarse = original / original.sum(), coarse / coarse.sum()
        if (divergence := float(original @ np.log(original / coarse))) < least:
            best, least = (float(start), float(stop)), divergence
    return best
