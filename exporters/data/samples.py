"""Prepared samples: decoded and resized once, then streamed to every stage that needs them."""

import itertools
import math
import os
from collections.abc import Container, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..records.contract import Contract
from .audio import rate_input
from .images import read_image
from .photos import PORTRAIT, photo
from .picture_batches import batch_size, filled_batch, in_groups
from .preprocessing import fit, noise, to_input
from .tokens import random_tokens

# A sample file is a run of .npy records. Each sample starts with the number of its arrays; none stands for a picture.
PICTURE = 0


def write_sample(stream: IO[bytes], arrays: list[np.ndarray], *, is_picture: bool = False) -> None:
    stream.write(bytes([PICTURE if is_picture else len(arrays)]))
    for array in arrays:
        np.save(stream, array)


def read_samples(
    path: Path, contract: Contract, only: Container[int] | None = None, per_batch: int | None = None
) -> Iterator[list[np.ndarray]]:
    """Inputs as the source model takes them. `only` holds positions among those that would be yielded.

    For a model with a fixed batch, each is a batch of successive pictures: `per_batch` different ones, or else all.
    """
    if (size := batch_size(contract)) == 1:
        return read_each(path, contract, only)
    samples = read_each(path, contract)
    if (first := next(samples, None)) is None:
        return samples
    samples = itertools.chain([first], samples)
    if len(first[0]) < size:  # golden inputs are stored as whole batches
        samples = ([filled_batch([x for (x,) in group], contract)] for group in in_groups(samples, per_batch or size))
    return (inputs for position, inputs in enumerate(samples) if only is None or position in only)


def read_each(path: Path, contract: Contract, only: Container[int] | None = None) -> Iterator[list[np.ndarray]]:
    """Each sample of the file's index. For a model with a fixed batch, that is one picture. `only` holds positions."""
    with path.open("rb") as stream:
        for position, marker in enumerate(iter(lambda: stream.read(1), b"")):
            if only is not None and position not in only:
                for _ in range(marker[0] or 1):
                    _skip_array(stream)
                continue
            arrays = [np.load(stream) for _ in range(marker[0] or 1)]
            if marker[0] == PICTURE:
                assert contract.preprocessing
                arrays = [to_input(arrays[0], contract.preprocessing)]
            yield arrays


def _skip_array(stream: IO[bytes]) -> None:
    npy.read_magic(stream)  # plain numbers always have a header of the first version
    shape, _, dtype = npy.read_array_header_1_0(stream)
    stream.seek(math.prod(shape) * dtype.itemsize, os.SEEK_CUR)


def noise_inputs(contract: Contract, seed: int) -> list[np.ndarray]:
    """Returns seeded inputs that the model can take: tokens come with their mask, and a sound with its rate."""
    if contract.text:
        return random_tokens(contract, np.random.default_rng(seed))
    known = rate_input(contract) if contract.audio else {}
    return [known.get(t.name, array) for t, array in zip(contract.inputs, noise(contract.inputs, seed), strict=True)]


def example_inputs(contract: Contract) -> list[np.ndarray]:
    """What a model is traced and probed with. It is not the user's data, so that changing that converts nothing."""
    inputs = noise_inputs(contract, seed=0)
    if how := contract.preprocessing:
        inputs[0] = to_input(fit(pixels := read_image(photo(PORTRAIT), how.channels), how), how)
        if (size := batch_size(contract)) > 1:  # only the last differs, which shows where the outputs have each
            inputs[0] = np.concatenate([*[inputs[0]] * (size - 1), to_input(fit(pixels[::-1], how), how)])
    return inputs
