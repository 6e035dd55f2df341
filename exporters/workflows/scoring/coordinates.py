"""Finds coordinates that one model gives in pixels, and the other as shares of the picture's sides.

The only factors are the picture's width and height, in turn, on pairs of channels that hold coordinates. No factor is
ever fitted, so a file whose values are scaled wrongly stays wrong.
"""

import math
from collections.abc import Iterator

import numpy as np

from ...records.contract import Contract, Role, Tensor
from .likeness import Likeness, common_part

_MAY_HOLD_THEM = (None, Role.boxes, Role.points, Role.values)
_MOST_CHANNELS = 2000
_NEAR_RATIO = math.log(2)


def pixel_factors(
    source: Contract, tensor: Tensor, want: list[np.ndarray], have: list[np.ndarray]
) -> np.ndarray | None:
    """Returns what to multiply the file's output by, shaped to broadcast, if its coordinates have another unit."""
    is_known_otherwise = tensor.role not in _MAY_HOLD_THEM and (tensor.role_is_stated or not source.task_is_guess)
    if not source.preprocessing or is_known_otherwise or not 2 <= len(tensor.shape) <= 4:
        return None
    sides = np.array(source.preprocessing.size[::-1], float)
    pairs = [common_part(*pair) for pair in zip(want, have, strict=True)]
    best, least = None, Likeness.of(want, have).error / 4
    for axis in _axes(tensor):
        ours, theirs = (_mean_sizes(side, axis) for side in zip(*pairs, strict=True))
        factors, taken = np.ones(tensor.shape[axis]), set[int]()
        for channels in _runs(tensor, axis):
            by_side = np.resize(sides, len(channels))
            if taken.isdisjoint(channels) and (power := _power(ours[channels], theirs[channels], by_side)):
                factors[channels] = by_side**power
                taken.update(channels)
        shaped = factors.astype(np.float32).reshape([-1 if other == axis else 1 for other in range(len(tensor.shape))])
        if taken and (error := Likeness.of(want, [array * shaped for array in have]).error) < least:
            best, least = shaped, error
    return best


def _axes(tensor: Tensor) -> list[int]:
    """Returns the axes along which x and y may alternate."""
    if tensor.groups:
        return [tensor.groups[0].axis]
    if len(tensor.shape) > 3 and tensor.shape[-1] > 4:  # a map, and no list of points
        return []
    return sorted(
        (a for a, size in enumerate(tensor.shape) if 2 <= size <= _MOST_CHANNELS), key=tensor.shape.__getitem__
    )


def _runs(tensor: Tensor, axis: int) -> Iterator[list[int]]:
    """Yields the channels of each group of coordinates. Where none is known, any two neighbours may be an x and a y."""
    if known := [sorted(group.channels) for group in tensor.groups if group.kind == "coordinates"]:
        yield from known
        return
    others = {channel for group in tensor.groups if group.kind != "value" for channel in group.channels}
    yield from ([x, x + 1] for x in range(tensor.shape[axis] - 1) if others.isdisjoint((x, x + 1)))


def _mean_sizes(arrays: tuple[np.ndarray, ...], axis: int) -> np.ndarray:
    rows = np.concatenate([np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis]) for array in arrays])
    return np.abs(rows.astype(float)).sum(0) / max(len(rows), 1)


def _power(ours: np.ndarray, theirs: np.ndarray, sides: np.ndarray) -> int:
    """Returns 1 if ours are pixels and theirs are shares, -1 for the reverse, and otherwise 0."""
    for power, pixels, shares in ((1, ours, theirs), (-1, theirs, ours)):
        expected = pixels / sides
        # Each of a pair has to fit. Many channels are a known group, in which one may be dead.
        parts = list(zip(expected, shares, strict=True)) if len(sides) == 2 else [(expected.mean(), shares.mean())]
        if all(0.02 < want < 2 and have > 0 and abs(math.log(have / want)) < _NEAR_RATIO for want, have in parts):
            return power
    return 0
