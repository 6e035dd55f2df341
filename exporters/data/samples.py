"""Prepared samples: decoded and resized once, then streamed to every stage that needs them."""

from collections.abc import Container, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from ..records.contract import Contract
from .images import read_image
from .photos import PORTRAIT, photo
from .preprocessing import fit, noise, to_input

# A sample file is a run of .npy records. Each sample starts with the number of its arrays; none stands for a picture.
PICTURE = 0


def write_sample(stream: IO[bytes], arrays: list[np.ndarray], *, is_picture: bool = False) -> None:
    stream.write(bytes([PICTURE if is_picture else len(arrays)]))
    for array in arrays:
        np.save(stream, array)


def read_samples(path: Path, contract: Contract, only: Container[int] | None = None) -> Iterator[list[np.ndarray]]:
    """Each sample's inputs, as the source model takes them. `only` holds positions."""
    with path.open("rb") as stream:
        for position, marker in enumerate(iter(lambda: stream.read(1), b"")):
            arrays = [np.load(stream) for _ in range(marker[0] or 1)]
            if only is not None and position not in only:
                continue
            if marker[0] == PICTURE:
                assert contract.preprocessing
                arrays = [to_input(arrays[0], contract.preprocessing)]
            yield arrays


def example_inputs(contract: Contract) -> list[np.ndarray]:
    """What a model is traced and probed with. It is not the user's data, so that changing that converts nothing."""
    inputs = noise(contract.inputs, seed=0)
    if how := contract.preprocessing:
        inputs[0] = to_input(fit(read_image(photo(PORTRAIT), how.channels), how), how)
    return inputs
