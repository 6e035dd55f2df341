"""Finds where the outputs of a model with a fixed batch have its pictures."""

import numpy as np

from ...data.picture_batches import batch_size
from ...records.contract import Contract
from ...records.errors import InputError

_ROUNDING = 1e-3  # of an output's largest value. A kernel may round the rows of one batch in different ways


def find_batch_axes(contract: Contract, example: dict[str, np.ndarray]) -> list[int]:
    """The axis of each output. `example` holds the outputs for a batch whose pictures are equal, but for the last."""
    axes, count = [], batch_size(contract)
    for name, output in example.items():
        fitting = [axis for axis, side in enumerate(output.shape) if side and not side % count]
        found = [axis for axis in fitting if _are_equal(np.split(output, count, axis)[:-1])]
        if not found:
            one = str([1, *contract.inputs[0].shape[1:]]).replace(" ", "")
            raise InputError(
                f"The model takes {count} pictures at once, but its output {name} {list(output.shape)} cannot be split "
                f"into a result for each picture. Build it for one picture, with model.input_shapes=[{one}]. Or remove "
                "the input settings, and give preprocessed arrays of N x "
                f"{' x '.join(map(str, contract.inputs[0].shape))} as the samples."
            )
        axes.append(min(found, key=lambda axis: output.shape[axis] != count))
    return axes


def _are_equal(parts: list[np.ndarray]) -> bool:
    values = np.nan_to_num(np.stack(parts).astype(np.float64))
    return bool(np.ptp(values, 0).max() <= _ROUNDING * np.abs(values).max())
