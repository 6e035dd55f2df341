"""Where a case's pictures come from: whole photos, crops around labelled people, or pages of photographed words."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image, ImageOps

Loader = Callable[[], Image.Image]
_LEFT_EYE, _RIGHT_EYE, _ELBOWS, _WRISTS, _VISIBLE = 1, 2, (7, 8), (9, 10), 2  # as COCO numbers them
_PEOPLE = {"people/person_keypoints.json": "people/images"}
_EVERYONE = _PEOPLE | {"coco/person_keypoints.json": "coco/val"}


class Source(Protocol):
    def find(self, data: Path) -> list[Loader]:
        """Returns a function for each picture, so that only the chosen ones are decoded."""


@dataclass(frozen=True)
class Photos:
    folders: str  # separated by spaces

    def find(self, data: Path) -> list[Loader]:
        found = (file for folder in self.folders.split() for file in (data / folder).rglob("*"))
        files = sorted(file for file in found if file.suffix.lower() in (".jpeg", ".jpg", ".png"))
        if not files:
            raise FileNotFoundError(f"{data} has no images in {self.folders}.")
        return [partial(_open, file) for file in files]


@dataclass(frozen=True)
class Underexposed:
    """Photos at 10 to 50% of their brightness."""

    photos: Photos

    def find(self, data: Path) -> list[Loader]:
        def dimmed(load: Loader, gain: float) -> Image.Image:
            return load().point(lambda level: round(level * gain))

        rng = np.random.default_rng(0)
        return [partial(dimmed, load, rng.uniform(0.1, 0.5)) for load in self.photos.find(data)]


@dataclass(frozen=True)
class Faces:
    """A square around each face that shows both eyes, at least 8 pixels apart."""

    side: float  # in distances between the eyes
    with_coco: bool = True

    def find(self, data: Path) -> list[Loader]:
        return [
            partial(_square, file, (left + right) / 2 + (0, 0.4 * gap), self.side * gap)
            for file, left, right, gap in _pairs_of_eyes(data, _EVERYONE if self.with_coco else _PEOPLE)
            if gap >= 8
        ]


@dataclass(frozen=True)
class Eyes:
    """A square around each eye of the larger faces. Left eyes are mirrored, so that all look alike."""

    def find(self, data: Path) -> list[Loader]:
        return [
            partial(_square, file, eye, gap, mirrored=eye is left)
            for file, left, right, gap in _pairs_of_eyes(data, _EVERYONE)
            if gap >= 20
            for eye in (left, right)
        ]


@dataclass(frozen=True)
class Hands:
    """A square just beyond each wrist whose forearm is at least 40 pixels long."""

    def find(self, data: Path) -> list[Loader]:
        found: list[Loader] = []
        for file, _, keypoints in _people(data, _EVERYONE):
            for elbow, wrist in zip(keypoints[list(_ELBOWS)], keypoints[list(_WRISTS)], strict=True):
                forearm = (wrist - elbow)[:2]
                if elbow[2] == wrist[2] == _VISIBLE and (length := float(np.hypot(*forearm))) >= 40:
                    found.append(partial(_square, file, wrist[:2] + 0.3 * forearm, 2 * length))
        return found


@dataclass(frozen=True)
class Bodies:
    """The box of each labelled person who is at least 64 pixels tall, and taller than wide."""

    def find(self, data: Path) -> list[Loader]:
        return [
            partial(_crop, file, (x, y, x + width, y + height))
            for file, (x, y, width, height), _ in _people(data, _EVERYONE)
            if height >= max(64, width)
        ]


@dataclass(frozen=True)
class Pages:
    """Photographed words in lines, on white paper or on each of some photos."""

    side: int
    word_height: int
    spacing: int  # between words and between lines
    background: Photos | None = None

    def find(self, data: Path) -> list[Loader]:
        words = [load() for load in Photos("words").find(data)]
        white: Loader = partial(Image.new, "RGB", (self.side, self.side), "white")
        sheets = self.background.find(data) if self.background else [white] * len(words)
        return [partial(self._written, sheet, words, seed) for seed, sheet in enumerate(sheets)]

    def _written(self, sheet: Loader, words: list[Image.Image], seed: int) -> Image.Image:
        page, rng = sheet().resize((self.side, self.side), Image.Resampling.BILINEAR), np.random.default_rng(seed)
        height = round(self.word_height * rng.uniform(0.75, 1.25))
        for top in range(self.spacing, self.side - height, height + self.spacing):
            left = int(rng.integers(2 * self.spacing))
            for word in (words[index] for index in rng.permutation(len(words))):
                width = max(1, round(word.width * height / word.height))
                if left + width > self.side:
                    break
                page.paste(word.resize((width, height), Image.Resampling.BILINEAR), (left, top))
                left += width + self.spacing
        return page


def _open(file: Path) -> Image.Image:
    with Image.open(file) as opened:
        return opened.convert("RGB")


def _crop(file: Path, corners: tuple[float, float, float, float]) -> Image.Image:
    return _open(file).crop(corners)


def _square(file: Path, middle: np.ndarray, side: float, mirrored: bool = False) -> Image.Image:
    (left, top), (right, bottom) = middle - side / 2, middle + side / 2
    square = _crop(file, (left, top, right, bottom))
    return ImageOps.mirror(square) if mirrored else square


def _people(data: Path, labelled: dict[str, str]) -> Iterator[tuple[Path, list[float], np.ndarray]]:
    """Each person's photo, box, and keypoints as rows of x, y and visibility."""
    for labels, folder in labelled.items():
        content = json.loads((data / labels).read_text())
        names = {image["id"]: image["file_name"] for image in content["images"]}
        for person in sorted(content["annotations"], key=lambda annotation: str(annotation["id"])):
            if not person.get("iscrowd"):
                yield (
                    data / folder / names[person["image_id"]],
                    person["bbox"],
                    np.reshape(person["keypoints"], (-1, 3)),
                )


def _pairs_of_eyes(data: Path, labelled: dict[str, str]) -> Iterator[tuple[Path, np.ndarray, np.ndarray, float]]:
    """The photo, both eyes and the distance between them, for each person who shows both."""
    for file, _, keypoints in _people(data, labelled):
        left, right = keypoints[_LEFT_EYE], keypoints[_RIGHT_EYE]
        if left[2] == right[2] == _VISIBLE:
            yield file, left[:2], right[:2], float(np.hypot(*(left - right)[:2]))
