"""Labels from .npy and .npz files, a row per sample."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ...records.errors import InputError
from ..array_files import StoredArray, open_arrays
from ..arrays import LABEL_KEYS, group_rows, read_finite_row
from .mask_files import to_class_map
from .truth import Samples, Truth


def read_labels(files: dict[str, Path], samples: Samples) -> Truth:
    if samples.rows is None:
        raise ValueError("label arrays need each sample's row")
    paths, counts = [files[key] for key in sorted(files)], []
    for path in paths:
        with open_arrays(path) as arrays:
            counts.append(min(array.rows for array in _choose_arrays(arrays, path)))
    if samples.count_in_set not in (None, sum(counts)):
        raise InputError(
            f"{paths[0]}: there are {sum(counts)} labels for {samples.count_in_set} samples. Give a row per sample."
        )
    labels = _LabelRows(paths, counts, samples.rows, samples)
    return Truth(list(labels)) if samples.task == "classify" else labels


class _LabelRows(Truth):
    """Iterates with each file opened once, since finding a row in an .npz means reading up to it."""

    def __init__(self, paths: list[Path], counts: list[int], rows: Sequence[int], samples: Samples) -> None:
        self._read = partial(_read_rows, paths, counts, samples)
        super().__init__(list(rows), load=self._read_one)

    def _read_one(self, row: int) -> Any:
        (label,) = self._read([row])
        return label

    def __iter__(self) -> Iterator[Any]:
        return self._read(self._items)


def _read_rows(paths: list[Path], counts: list[int], samples: Samples, rows: Sequence[int]) -> Iterator[Any]:
    for path, file_rows in group_rows(paths, counts, rows):
        with open_arrays(path) as arrays:
            chosen = _choose_arrays(arrays, path)
            for row in file_rows:
                values, where = [read_finite_row(array, row) for array in chosen], f"{path}, row {row}"
                if samples.task == "signal":
                    yield {f"output_{index}": value for index, value in enumerate(values)}
                elif samples.task == "semantic":
                    yield to_class_map(values[0], where, samples.class_names)
                else:
                    yield to_class(values[0].ravel(), where, samples.class_names)


def _choose_arrays(arrays: dict[str, StoredArray], path: Path) -> list[StoredArray]:
    keys = list(takewhile(arrays.__contains__, (f"output_{index}" for index in count())))
    keys = keys or [key for key in LABEL_KEYS if key in arrays][:1] or (list(arrays) if len(arrays) == 1 else [])
    if not keys:
        raise InputError(f"{path} holds {', '.join(arrays)}. Name the labels `labels`, or `output_0`, `output_1`, ...")
    return [arrays[key] for key in keys]


def to_class(values: np.ndarray, where: str, class_names: Sequence[str] | None) -> int:
    if values.size > 1 and np.count_nonzero(values) == 1 and values.max() == 1:
        label = int(values.argmax())
    elif values.size == 1 and values[0] >= 0 and values[0] == int(values[0]):
        label = int(values[0])
    else:
        raise InputError(f"{where}: {values[:6].tolist()} is not a class. Give a whole number from 0, or one-hot.")
    if class_names and label >= len(class_names):
        raise InputError(f"{where}: class {label} is beyond the model's {len(class_names)}. Number classes from 0.")
    return label
