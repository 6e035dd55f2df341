"""What a model itself says of how pixel values are scaled for it."""

from dataclasses import dataclass

import numpy as np

from ...compiler.ir.values import Quantization
from ...data.preprocessing import channel_statistics
from ...records.contract import Preprocessing, Tensor
from ...records.errors import InputError

_USUAL_RANGES = ((0, 1), (0, 255), (-1, 1))
_FEW_LEVELS = 2.5  # of 255: dividing by 128 or by 127.5 makes no other scaling
_MOST_CLIPPED = 0.4  # of a picture's range. A calibrated range lacks less than that, and a wrong scaling half or more


@dataclass(frozen=True)
class PixelScaling:
    """The model takes (pixel - mean) / std, for pixels from 0 to 255."""

    mean: list[float]
    std: list[float]
    evidence: str  # what says so

    @classmethod
    def of_quantized(cls, tensor: Tensor) -> "PixelScaling | None":
        """That of an 8-bit input whose integers span one of the usual ranges of a picture, and so are its pixels."""
        if not tensor.scale or tensor.dtype not in ("int8", "uint8"):
            return None
        given = Quantization(tensor.dtype, tensor.scale, tensor.zero_point or 0).retyped("uint8")
        is_usual = any(np.allclose(given.bounds, usual, 0, _FEW_LEVELS * given.scale) for usual in _USUAL_RANGES)
        return cls([given.zero_point], [round(1 / given.scale, 4)], "the scale of its input") if is_usual else None

    def preprocessing(self) -> dict[str, object]:
        """Returns it as settings of `input`."""
        if not any(self.mean) and len(set(self.std)) == 1:
            return {"divisor": float(self.std[0])}
        return {"mean": [value / 255 for value in self.mean], "std": [value / 255 for value in self.std]}

    def contradictions(self, how: Preprocessing) -> list[str]:
        """Returns a warning if the recipe scales pictures in another way."""
        own = np.array([0, 255]).reshape(2, 1) - self.mean
        if np.abs(_black_and_white(how) * self.std - own).max() <= _FEW_LEVELS:
            return []
        low, high = (own / self.std).min(), (own / self.std).max()
        return [
            "The recipe's input settings scale pictures differently from what the model expects. Judging by "
            f"{self.evidence}, it takes values from {low:.3g} to {high:.3g}. Unless it was trained as the recipe says, "
            "remove those settings."
        ]


def require_within_scale(how: Preprocessing, tensor: Tensor) -> None:
    """Refuses a scaling of which a quantized input can hold only a small part."""
    if not tensor.scale:
        return
    low, high = Quantization(tensor.dtype, tensor.scale, tensor.zero_point or 0).bounds
    black, white = _black_and_white(how)
    if (np.abs(white.clip(low, high) - black.clip(low, high)) < (1 - _MOST_CLIPPED) * np.abs(white - black)).all():
        raise InputError(
            f"With the recipe's input settings, a picture runs from {black.min():.3g} to {white.max():.3g}, but the "
            f"quantized input {tensor.name} holds only {low:.3g} to {high:.3g}. The settings describe the values "
            "before they are quantized. Remove them, or choose those that the model was trained with."
        )


def _black_and_white(how: Preprocessing) -> np.ndarray:
    """The model's values for the darkest and the brightest pixel, with a column for each channel."""
    mean, std = (values.ravel() for values in channel_statistics(how))
    return (np.array([[0], [255 / how.divisor]]) - mean) / std
