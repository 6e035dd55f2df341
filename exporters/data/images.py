"""Decodes image files into upright pixels, with the bit depth and the bands that they store.

infer.py is cut from this module and tiff.py. Pillow reads what it reads without loss, so that a board needs
tifffile and imagecodecs only for the files that need them.
"""

import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from ..records.errors import InputError
from .lfs import refuse_lfs_pointer
from .pixels import ORIENTATION_TAG, Decoded, image_library, require_pixel_limit, too_many_pixels, upright
from .tiff import is_plain_tiff, is_tiff, read_tiff

_HEADER_BYTES = 4096
_LUMA = (0.299, 0.587, 0.114)  # as Pillow weighs red, green and blue
# Headers of colour files with more than 8 bits, which Pillow would cut down to 8.
_DEEP_COLOUR_HEADERS = {
    "PNG": rb"(?s)\A.{24}\x10[\x02\x04\x06]",
    "PPM": rb"\AP[36](?:\s+(?:#.*\s+)*\d+){2}\s+(?:#.*\s+)*(?:25[6-9]|2[6-9]\d|[3-9]\d\d|\d{4,})\s",
    "JPEG2000": rb"(?s)\x16ihdr.{8}\x00[\x02-\x04][\x08-\x7f]",
    "AVIF": rb"(?s)av1C\x81.[\x40-\x7f\xc0-\xff]",
}


def read_image(path: Path, channels: int = 3) -> np.ndarray:
    """Returns the pixels as [height, width, channels], in the file's own type, such as uint8, uint16 or float32.

    Grey and colour are converted to the number of channels. The bands of a TIFF are not, so their numbers must agree.
    """
    decoded = decode_image(path)
    count = decoded.pixels.shape[2]
    if count != channels and (decoded.has_bands or channels not in (1, 3, 4)):
        raise InputError(
            f"{path} has {count} bands or pages, and the model takes {channels}. Save it with the model's bands, "
            "in the model's order."
        )
    return np.ascontiguousarray(decoded.pixels if decoded.has_bands else with_channels(decoded.pixels, channels))


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Converts grey or RGB pixels, with or without alpha, to grey, RGB or RGBA of the same type."""
    has_alpha = pixels.shape[2] in (2, 4)
    colour = pixels[..., :-1] if has_alpha else pixels
    if channels == 1:
        if colour.shape[2] == 1:
            return colour
        if pixels.dtype == np.uint8:
            return np.array(Image.fromarray(np.ascontiguousarray(colour)).convert("L"))[..., None]
        grey = colour @ np.array(_LUMA)[:, None]
        return (grey if pixels.dtype.kind == "f" else np.rint(grey)).astype(pixels.dtype)
    if colour.shape[2] == 1:
        colour = colour.repeat(3, axis=2)
    if channels == 4:
        opaque = np.full_like(colour[..., 0], white_of(pixels))
        return np.dstack([colour, pixels[..., -1] if has_alpha else opaque])
    return colour


def white_of(pixels: np.ndarray) -> int:
    """Returns the value of white: 255 in 8 bits, 65535 in wider integers, and 1 in floats."""
    return 1 if pixels.dtype.kind == "f" else min(np.iinfo(pixels.dtype).max, 65535)


def decode_image(path: Path, palette_indices: bool = False) -> Decoded:
    """Reads all of a file's pixels. With `palette_indices`, a palette image gives its indices, as a mask needs."""
    refuse_lfs_pointer(path)
    with _explain_image_errors(path):
        with path.open("rb") as stream:
            header = stream.read(_HEADER_BYTES)
        if is_tiff(header) and not is_plain_tiff(path):
            return read_tiff(path, palette_indices)
        with Image.open(path) as image:
            require_pixel_limit(image.width * image.height, path)
            if image.format == "EPS":  # decoding it would start Ghostscript
                raise UnidentifiedImageError
            # The other frames of a camera's JPEG are previews.
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise InputError(f"{path} is an animation of several frames. Save each frame as a file.")
            image.load()
            if image.format in _DEEP_COLOUR_HEADERS and re.search(_DEEP_COLOUR_HEADERS[image.format], header):
                pixels = _read_deep_colour(path, image.format)
            else:
                pixels = pillow_pixels(image, palette_indices)
            # Pillow has turned a TIFF already.
            orientation = 1 if image.format == "TIFF" else image.getexif().get(ORIENTATION_TAG, 1)
            return Decoded(upright(pixels, orientation), False)


def pillow_pixels(image: Image.Image, palette_indices: bool = False) -> np.ndarray:
    """Returns a Pillow image as [height, width, channels]: grey or RGB, with or without alpha."""
    if image.mode.startswith("I") and image.format in ("PNG", "PPM"):  # Pillow may widen their 16 bits to 32
        return np.atleast_3d(np.array(image).astype(np.uint16))
    is_deep, is_plain = image.mode.startswith(("I", "F")), image.mode in ("L", "LA", "RGB", "RGBA")
    if palette_indices:
        is_kept = is_deep or is_plain or image.mode in ("1", "P")
    else:
        is_kept = is_deep or (is_plain and "transparency" not in image.info)
    if not is_kept:
        image = image.convert("RGBA")
    pixels = np.atleast_3d(np.array(image))
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _read_deep_colour(path: Path, file_format: str) -> np.ndarray:
    if file_format != "PNG":
        raise InputError(f"{path} has more than 8 bits per colour, which would be lost. Save it as 16-bit PNG or TIFF.")
    return image_library("imagecodecs", path, "16-bit colour PNG").png_decode(path.read_bytes())


@contextmanager
def _explain_image_errors(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")  # odd metadata, and sizes within our own limit
            yield
    except Image.DecompressionBombError:
        raise too_many_pixels(path) from None
    except UnidentifiedImageError:
        raise InputError(f"{path} is corrupt or in an unknown format. Save it as JPEG or PNG, or remove it.") from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the image {path}: {cause}. Replace or remove it.") from None
