"""Decodes images into upright 8-bit pixels."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from ..records.errors import InputError

MAX_IMAGE_PIXELS = 175_000_000  # just below the size at which Pillow itself refuses
_ORIENTATION = 0x0112  # its EXIF tag
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def read_image(path: Path, channels: int = 3) -> np.ndarray:
    """uint8 pixels as [height, width, channels]: grey, RGB or RGBA, turned as the EXIF orientation says."""
    if channels not in _MODES:
        raise InputError(f"Cannot read {path} with {channels} channels: images have 1, 3 or 4. Use .npy arrays.")
    with open_image(path) as image:
        image.load()
        upright = image if image.getexif().get(_ORIENTATION, 1) == 1 else ImageOps.exif_transpose(image)
        pixels = np.array(_to_8_bits(upright, path).convert(_MODES[channels]))
    return pixels.reshape(*pixels.shape[:2], channels)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """The image, not yet decoded. Decoding errors inside the block become an InputError."""
    too_large = InputError(f"{path} has more than {MAX_IMAGE_PIXELS:,} pixels. Scale it down or cut it into tiles.")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")  # odd metadata, and sizes within our own limit
            with Image.open(path) as image:
                if image.width * image.height > MAX_IMAGE_PIXELS:
                    raise too_large
                if image.format == "EPS":  # decoding it would start Ghostscript
                    raise UnidentifiedImageError
                yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"{path} is corrupt or in an unknown format. Save it as JPEG or PNG, or remove it.") from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the image {path}: {cause}. Replace or remove it.") from None


def _to_8_bits(image: Image.Image, path: Path) -> Image.Image:
    """Pillow's own conversion clips deep images at 255, which would turn them white."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values = np.asarray(image)
    white = 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise InputError(f"{path} has pixel values outside 0..{white}. Save it with 8 or 16 bits, or use .npy arrays.")
    return Image.fromarray(np.rint(values * np.float32(255 / white)).astype(np.uint8))
