"""Model inputs from .npy and .npz files: one sample per row, numbered across the files in order."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np

from ..records.contract import Tensor
from ..records.errors import InputError
from .array_files import StoredArray, open_arrays

LABEL_KEYS = ("labels", "label", "targets", "target", "y")


def count_rows(files: Sequence[Path]) -> int:
    return sum(map(_count_file_rows, files))


def read_rows(files: Sequence[Path], rows: Sequence[int], inputs: dict[str, list[int]]) -> Iterator[list[np.ndarray]]:
    """Each row as one array per model input, with the batch axis. Ascending rows read an .npz fastest."""
    for path, file_rows in group_rows(files, [_count_file_rows(file) for file in files], rows):
        with open_arrays(path) as arrays:
            matched = _match_inputs(arrays, list(inputs), path)
            for (name, shape), array in zip(inputs.items(), matched, strict=True):
                _check_shape(array, name, tuple(shape))
                if array.shape and array.rows != _count_samples(arrays):
                    counts = ", ".join(f"{key} has {other.rows}" for key, other in arrays.items())
                    raise InputError(
                        f"{path}: the arrays have different numbers of rows ({counts}). Save each with one row per "
                        "sample."
                    )
            for row in file_rows:
                yield [
                    read_finite_row(array, row).reshape(shape)
                    for array, shape in zip(matched, inputs.values(), strict=True)
                ]


def as_input(array: np.ndarray, tensor: Tensor) -> np.ndarray:
    """The array in the type that samples have. For a quantized input, one of its own type holds the stored integers."""
    if tensor.scale and array.dtype == tensor.dtype and array.dtype.kind != "f":
        return (array.astype(np.float32) - (tensor.zero_point or 0)) * np.float32(tensor.scale)
    return array.astype("float32" if "float" in tensor.dtype or tensor.scale else tensor.dtype)


def group_rows(files: Sequence[Path], counts: list[int], rows: Sequence[int]) -> Iterator[tuple[Path, list[int]]]:
    """Runs of rows that lie in one file, renumbered within that file."""
    starts = [0, *accumulate(counts)]
    for row in rows:
        if not 0 <= row < starts[-1]:
            raise InputError(
                f"{files[-1]}: row {row} is needed, but there are only {starts[-1]} rows. Save one row per sample."
            )
    for index, run in groupby(rows, key=lambda row: bisect_right(starts, row) - 1):
        yield files[index], [int(row) - starts[index] for row in run]


def read_finite_row(array: StoredArray, row: int) -> np.ndarray:
    values = array.read_row(row) if array.shape else array.read()  # a plain number serves every row
    if not np.isfinite(values).all():
        raise InputError(f"{array.path}, row {row} holds NaN or infinity. Remove or repair that sample.")
    return values


def _count_file_rows(path: Path) -> int:
    with open_arrays(path) as arrays:
        if rows := _count_samples(arrays):
            return rows
    raise InputError(f"{path} has no rows. Save an array with one sample per row.")


def _count_samples(arrays: dict[str, StoredArray]) -> int:
    """The largest array holds the samples; a smaller one may be a note, such as a sample rate."""
    return max(arrays.values(), key=lambda array: (array.dtype.kind in "biuf", array.size)).rows


def _match_inputs(arrays: dict[str, StoredArray], names: list[str], path: Path) -> list[StoredArray]:
    for keys in (names, [f"arr_{position}" for position in range(len(names))]):
        if all(key in arrays for key in keys):
            return [arrays[key] for key in keys]
    rows = _count_samples(arrays)
    others = [array for key, array in arrays.items() if key not in LABEL_KEYS and array.rows == rows]
    if len(names) == 1 and 1 in (len(others), len(arrays)):
        return others or list(arrays.values())
    raise InputError(
        f"{path} holds {', '.join(arrays)}, but the model's inputs are {', '.join(names)}. "
        f"Save an .npz with one array per input: np.savez(file, {', '.join(f'{name}=...' for name in names)})."
    )


def _check_shape(array: StoredArray, name: str, shape: tuple[int, ...]) -> None:
    row, sample = array.shape[1:], shape[1:] if shape[:1] == (1,) else shape
    if row in (shape, sample):
        return
    if array.shape == sample:
        remedy = "The file looks like a single sample: add a leading axis with array[None]."
    elif sorted(row) in (sorted(shape), sorted(sample)):
        remedy = (
            "The axes are in another order, as when channels come last and not first. Transpose them to match the "
            "model's input."
        )
    else:
        remedy = "Save one sample per row, already preprocessed, in the shape of the model's input."
    raise InputError(
        f"{array.path} has shape {list(array.shape)}, so each sample in it is {list(row)}, but input '{name}' takes "
        f"{list(shape)}. {remedy}"
    )
