"""Checks that arrays can have been made from pictures in the way that the preprocessing says."""

import numpy as np

from ..records.contract import Preprocessing
from ..records.errors import InputError
from .preprocessing import channel_statistics

_OVERSHOOT = 0.25  # of the range: what a sharp interpolation, or an augmentation, may add at either end
_USUAL_RANGES = ((0, 1), (-1, 1))


def require_scaled_so(low: np.ndarray, high: np.ndarray, how: Preprocessing, origin: str) -> None:
    """`low` and `high` are the least and the greatest value of each channel, over all samples."""
    mean, std = (values.ravel() for values in channel_statistics(how))
    ends = np.broadcast_arrays(-mean / std, (255 / how.divisor - mean) / std, low)[:2]
    black, white = np.minimum(*ends), np.maximum(*ends)
    spare = _OVERSHOOT * (white - black)
    is_deep = how.divisor == 1 and high.max() > 1000 and (low >= black).all()  # pixels of more than 8 bits
    is_outside = (low < black - spare).any() or ((high > white + spare).any() and not is_deep)
    # Real pictures have dark and bright pixels. These stop just where another common scaling does.
    is_confined = high.max() - low.min() > 0.5 and any(
        low.min() >= least - 1e-3 and high.max() <= most + 1e-3 and (white - black).min() > 1.5 * (most - least)
        for least, most in _USUAL_RANGES
    )
    is_confined = is_confined or 0 < (high - low).max() < 0.05 * (white - black).min() > 10
    if is_outside or is_confined:
        raise InputError(
            f"The arrays of {origin} run from {low.min():.3g} to {high.max():.3g}, but with this input.divisor, "
            f"input.mean and input.std a picture runs from {black.min():.3g} to {white.max():.3g}. Arrays go to the "
            "model as they are: scale them as it was trained, or correct the input settings."
        )
