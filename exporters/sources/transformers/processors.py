"""Reads an image processor as edgebake's own preprocessing. What its settings do not say, it is tried for."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from PIL import Image

from ...data.preprocessing import fit, to_input
from ...records.contract import Preprocessing
from ...records.errors import InputError
from ..timm import preprocessing_of

_WITHOUT_ANTIALIASING = {"bilinear": "linear", "bicubic": "cubic"}


def read_processor(processor: Any) -> tuple[list[int], dict[str, Any]]:
    """Returns the input's size, and the other fields of its `Preprocessing`."""
    if config := getattr(processor, "data_config", None):  # a model of timm's
        return (size := list(config["input_size"][1:])), preprocessing_of(config, size)
    try:
        size, found = _geometry(processor)
        found |= _scaling(processor) | {"as_transformers": True}
        found["interpolation"] = _interpolation(processor, size, found)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"edgebake cannot read this model's {type(processor).__name__} ({error!r:.100}). Wrap the model in a "
            "model=torch factory, and state its preprocessing with the input keys."
        ) from error
    return size, found


def takes_patches(processor: Any) -> bool:
    """Whether it gives a list of patches in place of a picture, as SigLIP 2's does."""
    return "spatial_shapes" in processor.model_input_names


def processed(processor: Any, picture: Image.Image, **options: Any) -> np.ndarray:
    """Returns what the processor makes of a picture, as [1, channels, height, width]."""
    found = processor(picture, return_tensors="pt", **options)
    if not takes_patches(processor):
        return found["pixel_values"].numpy()
    (rows, columns), side = found["spatial_shapes"][0].tolist(), processor.patch_size
    patches = found["pixel_values"][0, : rows * columns].numpy().reshape(rows, columns, side, side, -1)
    return patches.transpose(4, 0, 2, 1, 3).reshape(1, -1, rows * side, columns * side)


def _geometry(processor: Any) -> tuple[list[int], dict[str, Any]]:
    if takes_patches(processor):  # the size of a square picture
        return [math.isqrt(processor.max_num_patches) * processor.patch_size] * 2, {}
    size = _sides(processor.size)
    if getattr(processor, "do_thumbnail", False):
        return size, {"resize": "thumbnail", "pad_value": 0}
    if getattr(processor, "do_center_crop", False):
        return _cropping(processor, size)
    if getattr(processor, "crop_pct", None) and size[0] < 384:  # ConvNeXt's processor, which ResNets use too
        return size, {"resize": "center_crop", "crop_fraction": processor.crop_pct}
    return size, {}


def _cropping(processor: Any, size: list[int]) -> tuple[list[int], dict[str, Any]]:
    crop, blanks = _sides(processor.crop_size), [Image.new("RGB", sides) for sides in ((90, 30), (30, 90))]
    if list(processed(processor, blanks[0]).shape[-2:]) == size != crop:  # it resizes last, as Perceiver's does
        return size, {"resize": "crop_stretch", "crop_fraction": size[0] / crop[0]}
    # Processors have rules of their own for the size before the crop, so each is asked for it.
    wide, tall = (processed(processor, blank, do_center_crop=False).shape for blank in blanks)
    found = {"resize": "stretch_crop" if wide == tall else "center_crop", "crop_fraction": crop[0] / wide[-2]}
    found |= {"pad_value": 0} if crop[0] > wide[-2] else {}
    if short := getattr(processor, "resize_short", None):  # PaddleClas' way
        found |= {"crop_fraction": crop[0] / short, "side_multiple": processor.size_divisor or 1}
    return crop, found


def _scaling(processor: Any) -> dict[str, Any]:
    mean, std = [0.0], [1.0]
    if getattr(processor, "do_normalize", False):
        mean, std = _per_channel(processor.image_mean), _per_channel(processor.image_std)
    if processor.do_rescale and getattr(processor, "rescale_offset", False):  # EfficientNet's two further steps
        mean = [value + 1 for value in mean]
    if getattr(processor, "include_top", False):
        std = [first * again for first, again in zip(itertools.cycle(std), _per_channel(processor.image_std))]
    # A processor swaps the channels last, so its mean and std are in the order of RGB.
    order = -1 if (is_bgr := _gives_bgr(processor, max(len(mean), len(std)))) else 1
    divisor = 1 / processor.rescale_factor if processor.do_rescale else 1.0
    return {"mean": mean[::order], "std": std[::order], "divisor": divisor, "bgr": is_bgr}


def _gives_bgr(processor: Any, channels: int) -> bool:
    if channels not in (1, 3):
        return False
    options = {"do_normalize": False} if getattr(processor, "do_normalize", False) else {}
    red, black = (processed(processor, Image.new("RGB", (32, 32), colour), **options) for colour in ("red", "black"))
    return bool((red - black).mean((0, 2, 3)).argmax() == 2)


def _interpolation(processor: Any, size: list[int], found: dict[str, Any]) -> str:
    """No setting says whether a processor antialiases, so it is given a strip of noise that it has to shrink."""
    stated = Image.Resampling(int(processor.resample)).name.lower()
    is_stretched = "resize" not in found and not takes_patches(processor) and processor.size.get("height")
    if not is_stretched or stated not in _WITHOUT_ANTIALIASING or len(found["mean"]) != 3:
        return stated
    strip = np.random.default_rng(0).integers(0, 256, (8, 3 * size[1], 3), np.uint8)
    theirs = processed(processor, Image.fromarray(strip))

    def distance(interpolation: str) -> float:
        how = msgspec.convert(found | {"size": size, "interpolation": interpolation}, Preprocessing)
        ours = to_input(fit(strip, how), how)
        return float(np.abs(ours - theirs).mean()) if ours.shape == theirs.shape else np.inf

    return min((stated, _WITHOUT_ANTIALIASING[stated]), key=distance)


def _per_channel(values: Any) -> list[float]:
    return [values] if isinstance(values, int | float) else list(values)


def _sides(size: Mapping[str, int]) -> list[int]:
    return [size.get("height") or size["shortest_edge"], size.get("width") or size["shortest_edge"]]
