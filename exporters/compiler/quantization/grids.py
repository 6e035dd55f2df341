"""The values that an integer tensor can stand for."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ...records.quantization import Precision

Range = tuple[float, float]
_NARROWEST = 1e-6


@dataclass(frozen=True)
class Grid:
    """value = (stored - zero) * scale"""

    precision: Precision
    scale: float
    zero: int = 0

    @classmethod
    def over(cls, bounds: Range, precision: Precision = Precision.int8, *, symmetric: bool = False) -> Self:
        low, high = min(bounds[0], 0.0), max(bounds[1], 0.0)
        if symmetric or precision == Precision.int16:
            return cls(precision, float(np.float32(max(-low, high, _NARROWEST) / np.iinfo(precision).max)))
        scale = max(high - low, _NARROWEST) / 255
        return cls(precision, float(np.float32(scale)), int(np.clip(np.floor(-low / scale + 0.5), 0, 255)) - 128)

    def store(self, values: np.ndarray) -> np.ndarray:
        limits = np.iinfo(self.precision)
        steps = np.rint(values.astype(np.float64) / self.scale) + self.zero
        return np.clip(steps, limits.min, limits.max).astype(self.precision)


def span(bounds: Range) -> float:
    return max(bounds[1], 0.0) - min(bounds[0], 0.0)


def hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)
