"""What is kept of one sample's outputs: all of them where tensors are compared, and otherwise an excerpt."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from .predictions import PredictionWriter, read_predictions

MOST_VALUES = 32768
_THUMBNAIL = 16


@dataclass
class SampleOutputs:
    arrays: list[np.ndarray]
    is_whole: bool
    likeness: np.ndarray  # of each output to the input picture, as a correlation

    @classmethod
    def of(cls, inputs: list[np.ndarray], outputs: list[np.ndarray], is_whole: bool) -> Self:
        if not is_whole:
            return cls([excerpt(output) for output in outputs], False, np.zeros(len(outputs)))
        return cls(outputs, True, np.array([_likeness(inputs[0], output) for output in outputs]))

    def write(self, writer: PredictionWriter) -> None:
        arrays = {f"{position:04}": array for position, array in enumerate(self.arrays)}
        writer.add(arrays | {"is_whole": np.array([self.is_whole]), "likeness": self.likeness})


def read_outputs(path: Path) -> Iterator[SampleOutputs]:
    for stored in read_predictions(path):
        is_whole, likeness = bool(stored.pop("is_whole")[0]), stored.pop("likeness")
        yield SampleOutputs(list(stored.values()), is_whole, likeness)


def excerpt(output: np.ndarray) -> np.ndarray:
    """A small output whole. Of a large one, evenly spaced values and then its extremes, which carry any NaN."""
    if output.size <= MOST_VALUES:
        return output
    return np.append(output.flat[:: stride(output.shape)], [output.min(), output.max()])


def stride(shape: tuple[int, ...]) -> int:
    """It shares no factor with any side, so that every channel and every position gets its turn."""
    size = math.prod(shape)
    step = math.ceil(size / MOST_VALUES)
    while math.gcd(step, size) > 1:
        step += 1
    return step


def _likeness(picture: np.ndarray, output: np.ndarray) -> float:
    if (before := _thumbnail(picture)) is None or (after := _thumbnail(output)) is None:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.corrcoef(before, after)[0, 1]))


def _thumbnail(array: np.ndarray) -> np.ndarray | None:
    if array.ndim != 4 or array.shape[0] != 1 or min(array.shape[1], array.shape[3]) not in (1, 3):
        return None
    planes = array[0] if array.shape[1] <= array.shape[3] else array[0].transpose(2, 0, 1)
    if min(planes.shape[1:]) < 2 * _THUMBNAIL:
        return None
    for axis in (1, 2):
        planes = np.stack([band.mean(axis, np.float32) for band in np.array_split(planes, _THUMBNAIL, axis)], axis)
    return planes.mean(0).ravel()
