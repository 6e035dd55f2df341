"""Which way round a converted model has its tensors. Outputs are settled by their values, never by their shapes."""

import itertools
import math

import numpy as np

from edgebake.contract import Tensor


def channels_last(rank: int) -> list[int]:
    """What onnx2tf does to an input of this rank."""
    return [0, *range(2, rank), 1] if 3 <= rank <= 5 else list(range(rank))


def artifact_permutation(tensor: Tensor) -> list[int] | None:
    """TensorFlow's convolutions are channel-last, so 4-D tensors are too. All others keep the source's layout."""
    return channels_last(4) if len(tensor.shape) == 4 and tensor.layout != "NHWC" else None


def find_permutation(
    expected: np.ndarray, found: np.ndarray, unordered_axis: int | None
) -> tuple[list[int] | None, float]:
    """The permutation that takes `expected` closest to `found`, and the error that remains, relative to its range."""
    if expected.ndim != found.ndim:
        return None, math.inf
    expected, found = (np.nan_to_num(array.astype(np.float64)) for array in (expected, found))
    if unordered_axis is not None:
        expected = np.sort(expected, unordered_axis)
    best: tuple[list[int] | None, float] = None, math.inf
    # The usual one first, since with axes of length 1 several are right, and it needs no transpose.
    for order in (channels_last(expected.ndim), *map(list, itertools.permutations(range(expected.ndim)))):
        if tuple(expected.shape[axis] for axis in order) == found.shape:
            candidate = found.transpose(np.argsort(order))
            if unordered_axis is not None:
                candidate = np.sort(candidate, unordered_axis)
            error = np.abs(candidate - expected).mean() / (np.abs(expected).mean() or 1) if expected.size else 0.0
            best = min(best, (order, float(error)), key=lambda pair: pair[1])
    return best
