"""A model whose batch is fixed at several pictures. Each picture is a sample, and they join only while it runs."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ..records.contract import Contract, shape_in_source

Item = TypeVar("Item")
BATCH_AXES = "batch_axes"  # in a contract's decoder: for each of the source's outputs, the axis that has the pictures


def batch_size(contract: Contract) -> int:
    """How many pictures the model takes at once. It is 1 for a model whose samples are its whole inputs."""
    return shape_in_source(contract.inputs[0])[0] if contract.preprocessing else 1


def with_one_picture(contract: Contract) -> Contract:
    """The contract whose input is one sample."""
    if batch_size(contract) == 1:
        return contract
    return replace(contract, inputs=[replace(tensor, shape=[1, *tensor.shape[1:]]) for tensor in contract.inputs])


def filled_batch(pictures: list[np.ndarray], contract: Contract) -> np.ndarray:
    """Joins pictures that are each a batch of one. If they are too few for the model, they are repeated."""
    return np.concatenate(list(itertools.islice(itertools.cycle(pictures), batch_size(contract))))


def _batch_axes(contract: Contract) -> list[int]:
    return (contract.decoder or {})[BATCH_AXES]


def outputs_by_picture(outputs: list[np.ndarray], contract: Contract) -> list[list[np.ndarray]]:
    """For each picture of the batch, its own part of every output."""
    if batch_size(contract) == 1:
        return [outputs]
    axes = _batch_axes(contract)
    parts = [np.split(output, batch_size(contract), axis) for output, axis in zip(outputs, axes, strict=True)]
    return [list(own) for own in zip(*parts, strict=True)]


def for_copies(outputs: list[np.ndarray], contract: Contract) -> list[np.ndarray]:
    """From one picture's outputs to those of a batch that is filled with that picture."""
    if (size := batch_size(contract)) == 1:
        return outputs
    return [np.concatenate([y] * size, axis) for y, axis in zip(outputs, _batch_axes(contract), strict=True)]


def in_groups(samples: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yields so many samples at a time, and at last those that are left."""
    remaining = iter(samples)
    return iter(lambda: list(itertools.islice(remaining, size)), [])


def run_on_each(
    run: Callable[[list[np.ndarray]], list[np.ndarray]], samples: Iterable[list[np.ndarray]], contract: Contract
) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
    """Yields each sample with its outputs. The model runs once for each batch that the samples fill."""
    for group in in_groups(samples, size := batch_size(contract)):
        outputs = run([filled_batch([picture for (picture,) in group], contract)] if size > 1 else group[0])
        yield from zip(group, outputs_by_picture(outputs, contract), strict=False)
