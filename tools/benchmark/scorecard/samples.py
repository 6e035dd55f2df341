"""A case's samples, shuffled the same way every time. Each is a list of the model's inputs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from tools.benchmark.scorecard.measures import Arrays

_PADDING, _CROP_FRACTION = 114, 0.875


def _shuffled(count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)


@dataclass(frozen=True)
class Recorded:
    file: str  # an array for each input, with a row for each sample

    def read(self, data: Path) -> list[Arrays]:
        with np.load(data / "arrays" / self.file) as archive:
            inputs = [archive[name] for name in archive.files]
        return [[np.asarray(rows[index]) for rows in inputs] for index in _shuffled(len(inputs[0]))]


@dataclass(frozen=True)
class Pictures:
    folders: str  # separated by spaces
    height: int
    width: int
    fit: Literal["stretch", "crop", "pad"] = "stretch"  # padding goes to the right and below
    colours: Literal["RGB", "BGR", "L"] = "RGB"
    mean: float | tuple[float, ...] = 0
    std: float | tuple[float, ...] = 1
    channels_last: bool = False
    half_upside_down: bool = False
    with_size: bool = False  # as a second input
    count: int = 300

    def read(self, data: Path) -> list[Arrays]:
        found = (file for folder in self.folders.split() for file in (data / folder).rglob("*"))
        files = sorted(file for file in found if file.suffix.lower() in (".jpeg", ".jpg", ".png"))
        if not files:
            raise FileNotFoundError(f"{data} has no images in {self.folders}.")
        size = [np.array([[self.height, self.width]])] * self.with_size
        return [
            [self._prepared(files[index], self.half_upside_down and position % 2 == 1), *size]
            for position, index in enumerate(_shuffled(len(files))[: self.count])
        ]

    def _prepared(self, file: Path, upside_down: bool) -> np.ndarray:
        with Image.open(file) as opened:
            picture = opened.convert("L" if self.colours == "L" else "RGB").rotate(180 * upside_down)
        pixels = np.atleast_3d(np.asarray(self._fitted(picture), np.float32))
        pixels = pixels[..., ::-1] if self.colours == "BGR" else pixels
        values = (pixels - np.array(self.mean, np.float32)) / np.array(self.std, np.float32)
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
