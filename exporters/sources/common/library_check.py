"""Checks our preprocessing against the transform of the library that the model came from."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from ...data.images import read_image
from ...data.photos import photo
from ...data.preprocessing import channel_statistics, fit, to_input
from ...records.contract import Preprocessing
from ...records.errors import StageError

MOST_GREY_LEVELS = 2
# Square, wide and tall, with sides that make the roundings differ.
_PICTURES = (("astronaut.png", 512, 512), ("chelsea.png", 300, 451), ("coffee.png", 397, 285), ("rocket.jpg", 427, 640))


def grey_levels_apart(
    defaults: Mapping[str, object], size: list[int], transform: Callable[[Image.Image], Any]
) -> float:
    """The largest difference. Where the library's size follows the picture's shape, only a square one has ours."""
    how, differences = msgspec.convert({**defaults, "size": size}, Preprocessing), []
    for name, height, width in _PICTURES:
        pixels = np.ascontiguousarray(read_image(photo(name))[:height, :width])
        ours, theirs = to_input(fit(pixels, how), how), np.asarray(transform(Image.fromarray(pixels)))
        if theirs.shape[-3:] == ours.shape[1:]:
            differences.append(np.abs((ours - theirs) * channel_statistics(how)[1] * how.divisor).max())
    return float(max(differences, default=np.inf))


def require_same_preprocessing(
    defaults: Mapping[str, object], size: list[int], transform: Callable[[Image.Image], Any]
) -> None:
    if not (levels := grey_levels_apart(defaults, size, transform)) <= MOST_GREY_LEVELS + 0.01:
        apart = f"by up to {levels:.0f} grey levels" if np.isfinite(levels) else "in size"
        raise StageError(
            f"edgebake's preprocessing of this model differs from its library's own transform {apart}, where "
            f"{MOST_GREY_LEVELS} are allowed. Set input.resize and the other input keys yourself, which turns this "
            "check off, or give preprocessed samples as arrays."
        )
    print(f"The preprocessing is within {levels:.2f} grey levels of the library's own.")
