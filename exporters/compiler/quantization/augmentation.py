"""Makes slightly different copies of a sample. They are as real as it is, and every rounding error is drawn anew."""

import numpy as np

from .running import Arrays

_SHORTEST_SHIFTED, _LARGEST_SHIFT, _LARGEST_FADE = 16, 4, 0.03
_FEWEST_LEVELS = 16  # an input with fewer distinct values is a mask or a code, and not a measurement


def can_vary(sample: Arrays) -> bool:
    """Whether a copy would differ from the sample."""
    return any(map(_is_measurement, sample))


def varied(sample: Arrays, random: np.random.Generator) -> Arrays:
    """One random copy."""
    return [_varied(array, random) for array in sample]


def _is_measurement(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and len(np.unique(array.ravel()[:: array.size // 4096 + 1])) >= _FEWEST_LEVELS


def _varied(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A picture is shifted, which keeps its levels and its flat areas. Anything else is made a little weaker."""
    if not _is_measurement(array):
        return array
    if array.ndim == 4 and min(array.shape[1:3]) >= _SHORTEST_SHIFTED:
        return np.roll(array, random.integers(-_LARGEST_SHIFT, _LARGEST_SHIFT + 1, 2), (1, 2))
    return array * np.float32(1 - random.uniform(0, _LARGEST_FADE))
