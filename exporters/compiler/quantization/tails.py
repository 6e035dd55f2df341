"""How far a tensor will reach on samples that calibration has not seen."""

import numpy as np

_STEPS = 255
_TAIL_SHARE = 1 / 6  # of the samples, whose peaks show how quickly the tail falls off


def expected_bound(peaks: np.ndarray, elements: np.ndarray | float) -> np.ndarray:
    """The upper bound at which rounding and clipping together cost least, given each sample's peak along axis 0.

    The peaks' tail is taken to be exponential, with the mean excess b. Then a margin t leaves each new sample a
    clipping error of 2 b² exp(-t / b) / samples, and each of its `elements` gets a rounding error of step² / 12. So a
    large tensor needs no margin, and one with few values that vary much needs a wide one.
    """
    highest = np.sort(np.maximum(peaks, 0).astype(np.float64), 0)[-max(2, int(len(peaks) * _TAIL_SHARE) + 1) :]
    peak, excess = highest[-1], (highest[1:] - highest[0]).mean(0) if len(highest) > 1 else highest[-1]
    odds = 12 * _STEPS**2 * excess / np.maximum(len(peaks) * elements * peak, 1e-300)
    return peak + excess * np.log(np.maximum(odds, 1))
