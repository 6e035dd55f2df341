"""A case's samples, in the same order every time. Each is a list of the model's inputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from tools.benchmark.scorecard.measures import Arrays
from tools.benchmark.scorecard.pictures import Source

CALIBRATION, VERIFICATION = 64, 32
SHOWN = CALIBRATION + VERIFICATION  # what a build gets
_PADDING, _CROP_FRACTION = 114, 0.875


def _shuffled(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


@dataclass(frozen=True)
class Recorded:
    file: str  # in the set's `arrays`, with an array for each input and a row for each sample

    def read(self, folder: Path) -> list[Arrays]:
        with np.load(folder / "arrays" / self.file) as archive:
            inputs = [archive[name] for name in archive.files]
        return [[np.asarray(rows[index]) for rows in inputs] for index in _shuffled(len(inputs[0]))]


@dataclass(frozen=True)
class Singing:
    """Pieces of two recordings in five keys, at about 22 kHz. A build sees the first, and the second judges."""

    file: str
    length: int

    def read(self, folder: Path) -> list[Arrays]:
        from scipy.signal import resample_poly  # takes a second to import

        rng, samples = np.random.default_rng(0), []
        with np.load(folder / "arrays" / self.file) as archive:
            for name, count in zip(archive.files, (SHOWN, 64), strict=True):
                recording = archive[name].astype(np.float32) / 2**15
                keys = [resample_poly(recording, rate, 40).astype(np.float32) for rate in (12, 15, 17, 20, 24)]
                for key in (keys[number % len(keys)] for number in range(count)):
                    start = rng.integers(len(key) - self.length)
                    samples.append([key[start : start + self.length].reshape(1, -1, 1)])
        return samples


@dataclass(frozen=True)
class Pictures:
    source: Source
    height: int
    width: int
    fit: Literal["stretch", "crop", "pad"] = "stretch"  # padding goes to the right and below
    colours: Literal["RGB", "BGR", "L", "BGR1"] = "RGB"  # the last has a fourth channel of ones
    mean: float | tuple[float, ...] = 0
    std: float | tuple[float, ...] = 1
    channels_last: bool = False
    turns: int = 1  # successive samples take this many orientations: 2 turns every other one upside down
    second_input: np.ndarray | None = None  # the same for every sample
    count: int = 300

    def read(self, data: Path) -> list[Arrays]:
        loaders, others = self.source.find(data), [] if self.second_input is None else [self.second_input]
        return [
            [self._prepared(loaders[index]().rotate(360 * position / self.turns)), *others]
            for position, index in enumerate(_shuffled(len(loaders))[: self.count])
        ]

    def _prepared(self, picture: Image.Image) -> np.ndarray:
        pixels = np.atleast_3d(np.asarray(self._fitted(picture.convert("L") if self.colours == "L" else picture)))
        pixels = pixels[..., ::-1] if self.colours.startswith("BGR") else pixels
        values = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
        if self.colours == "BGR1":
            values = np.dstack([values, np.ones_like(values[..., 0])])
        return np.ascontiguousarray((values if self.channels_last else np.moveaxis(values, -1, 0))[None])

    def _fitted(self, picture: Image.Image) -> Image.Image:
        frame = self.width, self.height
        if self.fit == "stretch":
            return picture.resize(frame, Image.Resampling.BILINEAR)
        ratios = self.width / picture.width, self.height / picture.height
        zoom = min(ratios) if self.fit == "pad" else max(ratios) / _CROP_FRACTION
        width, height = (max(1, round(side * zoom)) for side in picture.size)
        corner = (0, 0) if self.fit == "pad" else ((self.width - width) // 2, (self.height - height) // 2)
        framed = Image.new(picture.mode, frame, (_PADDING,) * len(picture.mode))
        framed.paste(picture.resize((width, height), Image.Resampling.BILINEAR), corner)
        return framed
