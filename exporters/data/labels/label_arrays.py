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
            f"{paths[0]}: there are {sum(counts)} labels for {samples.count_in_set} samples. Save one row of labels "
            "per sample."
        )
    labels = _LabelRows(paths, counts, samples.rows, samples)
    return Truth(list(labels)) if samples.task in ("classify", "embed") else labels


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
                if samples.task == "semantic":
                    yield to_class_map(values[0], where, samples.class_names, samples.class_count)
                elif samples.task == "classify" or (samples.task == "embed" and values[0].size == 1):
                    yield to_classes(values[0], where, samples.class_count, samples.batch)
                else:
                    yield {f"output_{index}": value for index, value in enumerate(values)}


def _choose_arrays(arrays: dict[str, StoredArray], path: Path) -> list[StoredArray]:
    keys = list(takewhile(arrays.__contains__, (f"output_{index}" for index in count())))
    keys = keys or [key for key in LABEL_KEYS if key in arrays][:1] or (list(arrays) if len(arrays) == 1 else [])
    if not keys:
        raise InputError(f"{path} holds {', '.join(arrays)}. Name the labels `labels`, or `output_0`, `output_1`, ...")
    return [arrays[key] for key in keys]


def to_classes(values: np.ndarray, where: str, class_count: int | None, batch: int) -> int | np.ndarray:
    """Reads one sample's label: a class, or one for each member of a batch.

    Ones and zeros for each class that are not one-hot give a table of booleans, with a row for each member.
    """
    count = max(class_count, 2) if class_count else None  # a single score decides between two classes
    rows = values.reshape(batch, -1) if values.size and not values.size % batch else None
    if rows is not None and rows.shape[1] > 1 and count in (None, rows.shape[1]) and np.isin(rows, (0, 1)).all():
        if (rows.sum(1) == 1).all():
            rows = rows.argmax(1)[:, None]
        elif count:
            return rows.astype(bool)
    if rows is None or rows.shape[1] > 1 or (rows < 0).any() or (rows != np.rint(rows)).any():
        each = f", for each of the batch's {batch} members" * (batch > 1)
        raise InputError(
            f"{where}: {values.ravel()[:6].tolist()} is not a class. Give a whole number from 0, or a 0 or 1 for each "
            f"class{each}. For a regression, set model.task=regress."
        )
    if count and rows.max() >= count:
        raise InputError(
            f"{where}: there is a label {int(rows.max())}, but the model has only {count} classes. Number the classes "
            f"from 0 to {count - 1}."
        )
    return int(rows.item()) if batch == 1 else rows.ravel().astype(np.int64)
