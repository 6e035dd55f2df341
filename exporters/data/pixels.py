"""What the readers of all image formats share."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..records.errors import InputError

MAX_IMAGE_PIXELS = 175_000_000  # just below the size at which Pillow itself refuses
ORIENTATION_TAG = 0x0112


@dataclass(frozen=True)
class Decoded:
    """A file's pixels, as [height, width, channels]."""

    pixels: np.ndarray
    has_bands: bool  # otherwise the channels are grey or RGB, and then perhaps alpha


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns and mirrors the pixels as an EXIF or TIFF orientation, 1 to 8, says."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def require_pixel_limit(count: int, path: Path) -> None:
    if count > MAX_IMAGE_PIXELS:
        raise too_many_pixels(path)


def too_many_pixels(path: Path) -> InputError:
    return InputError(f"{path} has more than {MAX_IMAGE_PIXELS:,} pixels. Scale it down or cut it into tiles.")


def image_library(name: str, path: Path, kind: str) -> Any:
    """Imports a library that builds have, but that a machine which only runs the files may lack."""
    try:
        return import_module(name)
    except ImportError:
        raise InputError(
            f"{path} is a {kind}, which Pillow cannot read without loss. Run `pip install tifffile imagecodecs`."
        ) from None
