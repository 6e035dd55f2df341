"""Turns a patched head's outputs, or rows that were padded, back into the original model's."""

import numpy as np

from ...records.contract import Contract
from ...records.errors import InputError
from .yolo import anatomy_of
from .yolo_raw import decode_raw


def restore(outputs: list[np.ndarray], contract: Contract) -> list[np.ndarray]:
    """From the file's outputs to those that the source model gives."""
    patch = contract.restore
    if patch is None:
        return outputs
    if patch.get("name") == "scale":
        position = patch["output"]
        shape = [-1 if axis == patch["axis"] else 1 for axis in range(outputs[position].ndim)]
        scaled = outputs[position] * np.array(patch["factors"], np.float32).reshape(shape)
        return [scaled if index == position else output for index, output in enumerate(outputs)]
    if patch.get("name") == "units":  # another tool's file
        shaped = [y if shape is None else y.reshape(shape) for y, shape in zip(outputs, patch["shapes"], strict=True)]
        return [y if f is None else y * np.float32(f) for y, f in zip(shaped, patch["factors"], strict=True)]
    if patch.get("name") == "rows":
        *padded, count = outputs
        found = np.arange(count.item())
        return [y if axis is None else y.take(found, axis) for y, axis in zip(padded, patch["axes"], strict=True)]
    if patch.get("name") == "yolo":
        assert contract.decoder and contract.preprocessing
        named = {tensor.name: output for tensor, output in zip(contract.outputs, outputs, strict=True)}
        return decode_raw(named, anatomy_of(contract.decoder), contract.preprocessing.size, patch["per_stride"])
    raise InputError(
        f"Cannot undo the head patch {patch}. If a newer edgebake built this file, upgrade. If the patch is yours, "
        "correct the `restore` that it returns."
    )
