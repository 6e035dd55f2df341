"""Samples from the user's own function."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..records.contract import Tensor
from ..records.errors import InputError


def as_inputs(sample: Any, inputs: list[Tensor], number: int) -> list[np.ndarray]:
    """A sample is an array, a tuple of them or a dict by input name, each with or without its batch axis."""
    where = f"calibration.function, sample {number}"
    if isinstance(sample, Mapping):
        sample = [sample[tensor.name] for tensor in inputs if tensor.name in sample]
    given = sample if isinstance(sample, tuple | list) else [sample]
    arrays = [np.asarray(item) for item in given]
    fits = len(arrays) == len(inputs) and all(
        tensor.shape in (list(array.shape), [1, *array.shape]) for array, tensor in zip(arrays, inputs, strict=True)
    )
    if not fits:
        wanted = ", ".join(f"{tensor.name} {tensor.shape}" for tensor in inputs)
        raise InputError(f"{where}: got {[list(a.shape) for a in arrays]}. Yield one sample at a time, of {wanted}.")
    if not all(array.dtype.kind in "biuf" and np.isfinite(array).all() for array in arrays):
        raise InputError(f"{where}: holds something other than finite numbers. Remove or repair that sample.")
    return [array.reshape(tensor.shape).astype(tensor.dtype) for array, tensor in zip(arrays, inputs, strict=True)]
