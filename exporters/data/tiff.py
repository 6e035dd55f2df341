"""Reads the TIFFs of which Pillow would lose something: deep ones, and those with several pages or bands."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from PIL import TiffImagePlugin

from ..records.errors import InputError
from .pixels import ORIENTATION_TAG, Decoded, image_library, require_pixel_limit, upright


def is_tiff(header: bytes) -> bool:
    return header[:4] in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def is_plain_tiff(path: Path) -> bool:
    """Tells whether the file is a single picture of at most 8 unsigned bits, which Pillow reads whole."""
    try:
        with TiffImagePlugin.TiffImageFile(path) as image:
            tags = image.tag_v2
            return (
                not image.is_animated
                and max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) <= 8
                and set(tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))) == {1}
                and tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) == len(image.getbands())
                and 0 not in tags.get(TiffImagePlugin.EXTRASAMPLES, ())  # a band that is not alpha
                # ImageJ and tifffile may store further pages without listing them.
                and not re.search('images=|"truncated"', str(tags.get(TiffImagePlugin.IMAGEDESCRIPTION)))
            )
    except (OSError, SyntaxError, ValueError):
        return False


def read_tiff(path: Path, palette_indices: bool) -> Decoded:
    """Reads one picture, or a stack of grey pages as its bands. Thumbnails and overviews are left out."""
    tifffile = image_library("tifffile", path, "TIFF with more than 8 bits, or with pages or bands")
    try:
        with tifffile.TiffFile(path) as file:
            stacks = [stack for stack in file.series if not (stack.keyframe.is_reduced or stack.keyframe.is_mask)]
            page = stacks[0].keyframe
            count = sum(int(stack.size) // int(stack.keyframe.size) for stack in stacks)
            forms = {(stack.keyframe.shaped, stack.keyframe.dtype) for stack in stacks}
            if count > 1 and (len(forms) > 1 or page.samplesperpixel > 1):
                raise InputError(
                    f"{path} has {count} pages, which are not the bands of one picture. Save each page as a file of "
                    "its own."
                )
            require_pixel_limit(count * int(page.size) // min(page.samplesperpixel, 4), path)  # RGBA counts once
            # A page has the axes planes, depth, height, width and samples, and its bands lie in the first or the last.
            pages = np.concatenate([stack.asarray().reshape(-1, *page.shaped[-3:]) for stack in stacks])
            pixels = pages.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, -1)
            orientation = page.tags[ORIENTATION_TAG].value if ORIENTATION_TAG in page.tags else 1
            return _interpret_tiff(upright(pixels, orientation), page, path, palette_indices)
    except InputError:
        raise
    except Exception as error:  # damage surfaces as whatever the parser or a codec raises
        raise InputError(f"Cannot read the image {path}: {error}. Replace or remove it.") from None


def _interpret_tiff(pixels: np.ndarray, page: Any, path: Path, palette_indices: bool) -> Decoded:
    space, white = page.photometric.name, 2**page.bitspersample - 1
    if space == "YCBCR" and page.compression.name == "JPEG":  # which its decoder has converted
        space = "RGB"
    is_inverted = space == "MINISWHITE" and pixels.dtype.kind in "bu"
    if pixels.dtype.kind == "c" or not (is_inverted or space in ("MINISBLACK", "RGB", "PALETTE")):
        raise InputError(f"{path} holds {pixels.dtype} pixels in {space}. Save it as grey, as RGB, or as bands.")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise InputError(f"{path} holds NaN or infinity. Fill those pixels, or remove it.")
    if pixels.dtype.kind == "b":
        pixels = pixels.astype(np.uint8)
    if is_inverted:
        pixels = white - pixels
    if space == "PALETTE" and not palette_indices and pixels.shape[2] == 1:
        return Decoded((page.colormap.T[pixels[..., 0]] >> 8).astype(np.uint8), False)
    if white < 255 and not palette_indices:
        pixels = (pixels * (255 / white)).round().astype(np.uint8)
    alpha = len(page.extrasamples) == 1 and page.extrasamples[0] != 0
    return Decoded(pixels, pixels.shape[2] != (3 if space == "RGB" else 1) + alpha)
