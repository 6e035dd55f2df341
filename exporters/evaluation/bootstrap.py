"""Paired bootstrap: both models are scored on the same redrawn sets of samples."""

from collections.abc import Sequence

import numpy as np

from .sample_scores import Record

_DRAWS_AT_ONCE = 250  # bounds memory on large sets


def resample(records: Sequence[Record], draws: int, seed: int) -> np.ndarray:
    """The metric on the set as it is, then on each draw. The same seed and length give the same draws."""
    # Unlike Generator's, RandomState's stream is the same in every NumPy version.
    random, count = np.random.RandomState(seed), len(records)
    estimates = []
    for start in range(0, draws + 1, _DRAWS_AT_ONCE):
        weights = np.ones((count, min(_DRAWS_AT_ONCE, draws + 1 - start)), np.int32)
        redrawn = weights.T[int(start == 0) :]
        places = random.randint(count, size=redrawn.shape, dtype=np.int32) + count * np.arange(len(redrawn))[:, None]
        redrawn[:] = np.bincount(places.ravel(), minlength=redrawn.size).reshape(redrawn.shape)
        estimates.append(records[0].estimate(records, weights))
    return np.concatenate(estimates)


def find_interval(estimates: np.ndarray, lowest: float = -np.inf, highest: float = np.inf) -> list[float] | None:
    """The middle 95% of the draws, moved so that their median lies on the measured value.

    A draw repeats some images and lacks rare classes, which raises AP as a whole; the move removes that bias.
    """
    value, draws = estimates[0], estimates[1:][~np.isnan(estimates[1:])]
    if np.isnan(value) or len(draws) < 2:
        return None
    low, median, high = np.percentile(draws, [2.5, 50, 97.5])
    return np.clip([value - (median - low), value + (high - median)], lowest, highest).tolist()
