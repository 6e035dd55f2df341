"""Files of labels, and of whole samples, that came from the user's objects. Each is a run of .npy records."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from .batches import Labelled


def write_arrays(stream: IO[bytes], arrays: dict[str, np.ndarray]) -> None:
    for array in (np.array(list(arrays), str), *arrays.values()):
        np.save(stream, array)


def read_arrays(path: Path) -> Iterator[dict[str, np.ndarray]]:
    with path.open("rb") as stream:
        while stream.peek(1):
            yield {str(key): np.load(stream) for key in np.load(stream)}


def save_samples(path: Path, samples: Iterable[Labelled]) -> None:
    with path.open("wb") as stream:
        for sample in samples:
            arrays = [np.array([sample.number, sample.step]), *sample.inputs]
            write_arrays(stream, {str(position): array for position, array in enumerate(arrays)})
            write_arrays(stream, sample.label)


def read_saved(path: Path) -> Iterator[Labelled]:
    records = read_arrays(path)
    for arrays, label in zip(records, records, strict=True):
        place, *inputs = arrays.values()
        yield Labelled(inputs, label, *place.tolist())
