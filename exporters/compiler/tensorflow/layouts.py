"""Which way round a converted model has its tensors. Outputs are settled by their values, never by their shapes."""

import itertools

import numpy as np

from ...records.contract import Tensor


def channels_last(rank: int) -> list[int]:
    """What onnx2tf does to an input of this rank."""
    return [0, *range(2, rank), 1] if 3 <= rank <= 5 else list(range(rank))


def artifact_permutation(tensor: Tensor) -> list[int] | None:
    """TensorFlow's convolutions are channel-last, so 4-D tensors are too. All others keep the source's layout."""
    return channels_last(4) if len(tensor.shape) == 4 and tensor.layout != "NHWC" else None


def find_permutation(expected: np.ndarray, found: np.ndarray, unordered_axis: int | None) -> list[int] | None:
    """The permutation that takes `expected` closest to `found`, if any gives its shape."""
    if expected.ndim != found.ndim:
        return None
    expected, found = (np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in (expected, found))

    def distance(order: list[int]) -> float:
        pair = [expected, found.transpose(np.argsort(order))]
        return np.abs(np.subtract(*(pair if unordered_axis is None else np.sort(pair, unordered_axis + 1)))).sum()

    # The usual one first, since with axes of length 1 several are right, and it needs no transpose.
    orders = (channels_last(expected.ndim), *map(list, itertools.permutations(range(expected.ndim))))
    fitting = [order for order in orders if tuple(expected.shape[axis] for axis in order) == found.shape]
    return min(fitting, key=distance, default=None)
