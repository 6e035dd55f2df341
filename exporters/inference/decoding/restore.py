"""Turns a patched head's outputs, or rows that were padded, back into the original model's."""

import msgspec
import numpy as np

from ...patches.heads.yolo_anatomy import Anatomy
from ...records.contract import Contract
from ...records.errors import InputError
from .yolo_raw import decode_raw


def restore(outputs: list[np.ndarray], contract: Contract) -> list[np.ndarray]:
    match contract.restore:
        case None:
            return outputs
        case {"name": "scale", "output": position, "axis": axis, "factors": factors}:
            shape = [-1 if index == axis else 1 for index in range(outputs[position].ndim)]
            scaled = outputs[position] * np.array(factors, np.float32).reshape(shape)
            return [scaled if index == position else output for index, output in enumerate(outputs)]
        case {"name": "rows", "axes": axes}:
            *padded, count = outputs
            found = np.arange(count.item())
            return [y if axis is None else y.take(found, axis) for y, axis in zip(padded, axes, strict=True)]
        case {"name": "yolo", "per_stride": per_stride}:
            assert contract.decoder and contract.preprocessing
            named = {tensor.name: output for tensor, output in zip(contract.outputs, outputs, strict=True)}
            return decode_raw(
                named, msgspec.convert(contract.decoder, Anatomy), contract.preprocessing.size, per_stride
            )
    raise InputError(f"Cannot undo the head patch {contract.restore}. Upgrade edgebake, or correct the patch.")
