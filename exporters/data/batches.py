"""Takes apart what a Dataset or a DataLoader yields: inputs from labels, and a batch into its samples."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..records.contract import Tensor
from ..records.errors import InputError
from .arrays import LABEL_KEYS, as_input

Label = dict[str, np.ndarray]  # a bare array stands under output_0
_MASK_KEY = re.compile(r"(.*[_ ])?(masks?|seg|segmentation|gt)([_ ].*)?", re.IGNORECASE)


@dataclass
class Labelled:
    inputs: list[np.ndarray]
    label: Label = field(default_factory=dict)
    number: int = 0  # in its data set
    step: int = 0  # in its sequence


def samples_in(item: Any, inputs: list[Tensor], where: str, *, in_sequences: bool = False) -> list[Labelled]:
    """With `in_sequences`, the last axis before a sample's own is time, and there may be a batch axis before that."""
    given, label = split_item(item, [tensor.name for tensor in inputs], where, inputs[0])
    arrays = [as_array(value, where) for value in given]
    leading = [_leading_axes(array, tensor) for array, tensor in zip(arrays, inputs, strict=True)]
    longest = max((axes or [] for axes in leading), key=math.prod)
    if len(longest) > 1 + in_sequences or any(axes not in ([], longest) for axes in leading):
        wanted = ", ".join(f"{tensor.name} {tensor.shape}" for tensor in inputs)
        raise InputError(
            f"{where} has the shape {', '.join(str(list(array.shape)) for array in arrays)}, but the model takes "
            f"{wanted}. Give samples, or batches of them, in that size and axis order."
        )
    if not all(np.isfinite(array).all() for array in arrays):
        raise InputError(f"{where} holds NaN or infinity. Remove or repair that sample.")
    count = math.prod(longest)
    rows = [
        np.broadcast_to(array.reshape(-1, *tensor.shape), (count, *tensor.shape))
        for array, tensor in zip(arrays, inputs, strict=True)
    ]
    return [
        Labelled(
            [as_input(np.array(own[row], order="C"), tensor) for own, tensor in zip(rows, inputs, strict=True)],
            dict(_label_at(label, row, count)),
            step=row % (longest or [1])[-1],
        )
        for row in range(count)
    ]


def split_item(item: Any, names: list[str], where: str, first: Tensor | None = None) -> tuple[list[Any], Any]:
    """Returns a value for each input, and the label if there is one. `first` is the first input, if it is known."""
    if isinstance(item, Mapping):
        label = next((item[key] for key in LABEL_KEYS if key in item and key not in names), None)
        if all(name in item for name in names):
            return [item[name] for name in names], label
        if len(names) == 1 and (sole := _sole_sample(item, first)) is not None:
            return [item[sole]], label
        raise InputError(
            f"{where} has the keys {list(item)}, but the model's inputs are {names}. Use the inputs' names as the keys."
        )
    parts = list(item) if isinstance(item, tuple | list) else [item]
    if parts and (isinstance(parts[0], Mapping) or (len(names) > 1 and isinstance(parts[0], tuple | list))):
        given, label = split_item(parts[0], names, where, first)
        return given, parts[1] if len(parts) > 1 else label
    if len(parts) < len(names):
        raise InputError(
            f"{where} has {len(parts)} parts, but the model's inputs are {names}. Give one array for each input."
        )
    return parts[: len(names)], parts[len(names)] if len(parts) > len(names) else None


def _sole_sample(item: Mapping[Any, Any], tensor: Tensor | None) -> Any:
    """Returns the key of the one entry that can be the input, or None. Beside it there may be ids, or a mask."""
    found = {key: _numbers(value) for key, value in item.items() if key not in LABEL_KEYS}
    arrays = {key: array for key, array in found.items() if array is not None}
    if len(arrays) == 1:
        return next(iter(arrays))
    if tensor:
        keys = [key for key, array in arrays.items() if _leading_axes(array, tensor) is not None]
    else:
        ids = [key for key, array in arrays.items() if array.ndim <= (array.dtype.kind != "f")]
        keys = [key for key in arrays if key not in ids and not _MASK_KEY.fullmatch(str(key))]
    return keys[0] if len(keys) == 1 and not _MASK_KEY.fullmatch(str(keys[0])) else None


def as_array(value: Any, where: str) -> np.ndarray:
    if hasattr(value, "getbands"):
        raise InputError(
            f"{where} is a PIL image, but the model needs a preprocessed tensor. Give the data set the transform that "
            "you use for validation, such as one that ends in ToTensor and Normalize."
        )
    if (array := _numbers(value)) is None:
        raise InputError(
            f"{where} holds {value!r:.60}, which is not an array of numbers. Each item has to be an input x, or a pair "
            "(x, label)."
        )
    return array


def _numbers(value: Any) -> np.ndarray | None:
    if hasattr(value, "detach"):  # a tensor may have a gradient, lie on a GPU, or be of a type that NumPy lacks
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    if isinstance(value, tuple | list) and value:
        parts = [part for part in map(_numbers, value) if part is not None]
        return np.stack(parts) if len(parts) == len(value) and len({part.shape for part in parts}) == 1 else None
    return array if (array := np.asarray(value)).dtype.kind in "biuf" else None


def _leading_axes(array: np.ndarray, tensor: Tensor) -> list[int] | None:
    """The sizes other than 1 before those of a sample. None if it holds no samples of that shape."""
    sample = tensor.shape[1:] if tensor.shape[:1] == [1] else tensor.shape
    cut = array.ndim - len(sample)
    return [side for side in array.shape[:cut] if side != 1] if cut >= 0 and list(array.shape[cut:]) == sample else None


def _label_at(label: Any, row: int, count: int, key: str = "output_0") -> Iterator[tuple[str, np.ndarray]]:
    """What is not numbers, such as a file's name, is left out."""
    if isinstance(label, Mapping):
        for name, value in label.items():
            yield from _label_at(value, row, count, str(name))
    elif isinstance(label, tuple | list) and len(label) == count and isinstance(label[row], Mapping):
        yield from _label_at(label[row], 0, 1)
    elif label is not None and (array := _numbers(label)) is not None:
        if count == 1:
            yield key, array
        elif cut := next((n for n in range(1, array.ndim + 1) if math.prod(array.shape[:n]) == count), None):
            yield key, array.reshape(count, *array.shape[cut:])[row]
