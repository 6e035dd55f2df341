"""Makes up inputs that lie where a model's samples lie, and from which no sample can be recovered.

All that is taken from the samples is how the values of each input are distributed, channel by channel. Where each
value goes comes from seeded noise, or for a picture from public photos or random text, since noise silences a
detector.
"""

import string
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from ...data.photos import PORTRAIT, photo

_PHOTOS = (PORTRAIT, PORTRAIT, "camera.png", "chelsea.png", "coffee.png", "rocket.jpg")  # public domain or CC0
_LEVELS = np.linspace(0, 1, 33)
_CROWD = 10  # with fewer different samples, the distribution of a channel says too much about each
_ALIKE = 0.02  # samples are all alike if their values vary by less than this share
_MOST_CHANNELS = 128  # with more, their means could draw a picture
_MANY_VALUES = 1000
_SMALLEST_SIDE = 16


@dataclass(frozen=True)
class Distribution:
    """Where the values of one input lie."""

    shape: tuple[int, ...]
    dtype: np.dtype
    axis: int | None  # of the channels; None if they share their quantiles
    quantiles: np.ndarray  # a row for each channel

    @classmethod
    def of(cls, samples: list[np.ndarray]) -> "Distribution":
        shape, dtype = samples[0].shape, samples[0].dtype
        # Of a large picture, every few pixels will do.
        sides = _picture_axes(shape)
        thinned = tuple(slice(None, None, 1 + size // 64 * (axis in sides)) for axis, size in enumerate(shape))
        distinct = {sample[thinned].tobytes(): sample[thinned] for sample in samples}
        values = np.stack([*distinct.values()]).astype(np.float64)
        variation = values.std(0) / np.maximum(np.abs(values).max(0), np.finfo(np.float32).tiny)
        if len(values) >= _CROWD and variation.mean() > _ALIKE and (axis := _channel_axis(values, sides)) is not None:
            rows = np.moveaxis(values, axis + 1, 0).reshape(shape[axis], -1)
            return cls(shape, dtype, axis, np.quantile(rows, _LEVELS, 1).T)
        if values[0].size >= _MANY_VALUES:
            return cls(shape, dtype, None, np.quantile(values, _LEVELS)[None])
        low, high = _coarse(values.min(), values.max()) if dtype.kind == "f" else (values.min(), values.max())
        return cls(shape, dtype, None, np.linspace(low, high, len(_LEVELS))[None])

    def draw(self, random: Generator) -> np.ndarray:
        """Returns a new input. Integers stay between those that were seen, and so are valid as indices."""
        quantiles, sides = self.quantiles, _picture_axes(self.shape)
        shares = _collage(self.shape, sides, random) if sides else _noise(self.shape, random)
        if sides and random.random() < 0.5:  # the photos keep their own tones
            quantiles = np.linspace(quantiles[:, 0], quantiles[:, -1], len(_LEVELS), axis=1)
        channels = shares[None] if self.axis is None else np.moveaxis(shares, self.axis, 0)
        values = np.stack([np.interp(own, _LEVELS, row) for own, row in zip(channels, quantiles, strict=True)])
        values = values[0] if self.axis is None else np.moveaxis(values, 0, self.axis)
        return np.array(values if self.dtype.kind == "f" else np.rint(values), self.dtype, order="C")


def _coarse(low: float, high: float) -> list[float]:
    """Rounds a range inwards, so that its ends are no sample's values."""
    step = 2 ** (np.floor(np.log2(max(-low, high) or 1)) - 2)
    return sorted([np.ceil(low / step) * step, np.floor(high / step) * step])


def _picture_axes(shape: tuple[int, ...]) -> list[int]:
    """The two long axes of a tensor that could hold pictures, or none."""
    sides = [axis for axis, size in enumerate(shape) if size >= _SMALLEST_SIDE and axis]
    return sides[-2:] if len(shape) >= 4 and len(sides) >= 2 and sides[-1] - sides[-2] == 1 else []


def _channel_axis(values: np.ndarray, sides: list[int]) -> int | None:
    """The axis of a sample along which the values' means and deviations differ most."""
    shape = values.shape[1:]
    axes = [axis for axis, size in enumerate(shape) if size <= _MOST_CHANNELS and axis not in sides]

    def difference(axis: int) -> float:
        others = tuple(other for other in range(values.ndim) if other != axis + 1)
        return float(values.mean(others).var() + values.std(others).var())

    return max(axes, key=difference, default=None)


def _noise(shape: tuple[int, ...], random: Generator) -> np.ndarray:
    """Values from 0 to 1. Along each axis they change now quickly, now slowly."""
    values = random.standard_normal(shape)
    for axis, size in enumerate(shape):
        width = int(size ** random.uniform(-0.5, 0.75)) or 1
        sums = np.cumsum(values.take(range(size + width), axis, mode="wrap"), axis)
        values = (sums.take(range(width, size + width), axis) - sums.take(range(size), axis)) / width**0.5
    return 1 / (1 + np.exp(-1.7 * values))  # close to the normal distribution's own curve


def _collage(shape: tuple[int, ...], sides: list[int], random: Generator) -> np.ndarray:
    """Values from 0 to 1. The photos' colours repeat along the other axes."""
    size = np.array([shape[axis] for axis in reversed(sides)])
    is_written = random.random() < 0.25
    canvas = _writing(size, random) if is_written else _cutting(size, random)
    for _ in range(0 if is_written else random.integers(2, 9)):
        own = np.maximum(size * random.uniform(0.2, 0.6), 1).astype(int)
        canvas.paste(_cutting(own, random), tuple(random.integers(0, size - own + 1).tolist()))
    colours = np.asarray(canvas, np.float32).transpose(2, 0, 1)[:: random.choice([1, -1])]
    others = [length for axis, length in enumerate(shape) if axis not in sides]
    values = np.moveaxis(np.resize(colours, [*others, *size[::-1]]), [-2, -1], sides)
    return (values + random.uniform(0, 4, shape)) / 259  # in a flat area, a model's results would tie


def _cutting(size: np.ndarray, random: Generator) -> Image.Image:
    whole = _photo(random.choice(_PHOTOS))
    part = size * (whole.size / size).min() * random.uniform(0.4, 0.99)
    corner = random.uniform(0, whole.size - part) * [1, random.random()]  # faces are near the top
    piece = whole.resize(size.tolist(), Image.Resampling.BILINEAR, (*corner, *(corner + part)))
    return piece.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else piece


def _writing(size: np.ndarray, random: Generator) -> Image.Image:
    """Lines of random letters and digits, which a model that reads would not find in a photo."""
    paper, ink = random.permutation([random.integers(170, 256, 3), random.integers(0, 80, 3)]).tolist()
    canvas, height = Image.new("RGB", size.tolist(), tuple(paper)), max(min(size) * random.uniform(0.2, 1) ** 0.3, 8)
    height = height if size[0] > 2 * size[1] or random.random() < 0.5 else max(height / 6, 8)
    font = ImageFont.load_default(height)
    for top in np.arange(0, size[1] - height + 1, 1.2 * height):
        line = "".join(random.choice([*string.ascii_letters, *string.digits], int(2 * size[0] / height)))
        ImageDraw.Draw(canvas).text((0, top - height / 8), line, tuple(ink), font)
    return canvas


@cache
def _photo(name: str) -> Image.Image:
    with Image.open(photo(name)) as picture:
        return picture.convert("RGB")
