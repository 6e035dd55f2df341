"""How far a tensor will reach on samples that calibration has not seen."""

import numpy as np

_STEPS = 255
_TAIL_SHARE = 1 / 6  # of the samples, whose peaks show how quickly the tail falls off


def expected_bound(peaks: np.ndarray, elements: np.ndarray | float) -> np.ndarray:
    """The upper bound at which rounding and clipping together cost least, given each sample's peak along axis 0.

    The peaks' tail is taken to follow a power law, whose index is Hill's estimate. A wider bound lowers the chance
    that a new sample passes it, and gives each of that sample's `elements` a larger rounding error. So a large, steady
    tensor needs no margin, and a channel that only a few samples moved needs a wide one.
    """
    highest = np.sort(np.maximum(peaks, 0).astype(np.float64), 0)[-max(2, int(len(peaks) * _TAIL_SHARE) + 1) :]
    logs = np.log(np.maximum(highest, np.maximum(highest[-1] / _STEPS, 1e-300)))
    index = (logs[1:] - logs[0]).mean(0) if len(logs) > 1 else 0
    odds = 12 * _STEPS**2 * index / np.maximum(len(peaks) * elements, 1e-9)
    return highest[-1] * np.maximum(odds, 1) ** np.minimum(index, 1)
