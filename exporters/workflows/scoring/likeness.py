"""How near a file's output comes to the original's, on a few samples."""

from dataclasses import dataclass

import numpy as np

_EXACT = 1e-10  # errors below this are float32's rounding, and tell no two readings apart
_NEAR = 0.01


@dataclass(frozen=True)
class Likeness:
    error: float  # the error's power, as a share of the original's
    distance: float  # 0 for equal values, and about 1 for unrelated ones, whatever offset they share

    @property
    def matches(self) -> bool:
        """Whether it is recognizably the same output. How good it is, is for the verdict to say."""
        return self.distance < 0.5 or self.error < _NEAR

    @classmethod
    def of(cls, want: list[np.ndarray], have: list[np.ndarray]) -> "Likeness":
        pairs = [common_part(*pair) for pair in zip(want, have, strict=True)]
        ours, theirs = (
            np.concatenate([array.ravel() for array in side]).astype(float) for side in zip(*pairs, strict=True)
        )
        ours, theirs = (side[np.isfinite(ours)] for side in (ours, theirs))
        if not ours.size or not np.isfinite(theirs).all():
            return cls(1.0, 1.0)
        power, mean = float(np.square(ours - theirs).sum()), ours.mean()
        spread = float(np.square(ours - mean).sum() + np.square(theirs - mean).sum())
        return cls(max(power / (float(np.square(ours).sum()) or 1), _EXACT), power / (spread or 1))


def common_part(want: np.ndarray, have: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts two arrays to the same size, since the number of a model's results may vary."""
    part = tuple(slice(min(sizes)) for sizes in zip(want.shape, have.shape, strict=True))
    return np.atleast_1d(want[part]), np.atleast_1d(have[part])
