"""Semantic labels from one .npz or .png file per image."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import ImageOps

from ...records.errors import InputError
from ..array_files import open_arrays
from ..images import open_image
from ..text import read_class_list
from .class_matching import match_mask_classes
from .truth import IGNORED, Samples, Truth, note_unlabelled

MAX_MASK_CLASSES = 65_535
_VOID = 255


def read_labels(files: dict[str, Path], samples: Samples) -> Truth:
    paths = [files.get(f"masks/{name}.npz") or files.get(f"masks/{name}.png") for name in samples.names]
    notes = note_unlabelled(paths, samples.names, next(iter(files.values())).parent)
    table = None
    if mapping := files.get("categories.json"):
        names = read_class_list(mapping)[1:]
        used = {int(value) - 1 for path in paths if path for value in np.unique(_read_values(path))}
        table, class_notes = match_mask_classes(names, used & set(range(len(names))), samples.class_names, mapping)
        notes += class_notes
    elif all(np.isin(_read_values(path), (0, _VOID)).all() for path in paths if path):
        table = (np.arange(_VOID + 1) > 0).astype(np.int32)
        notes.append("The masks hold only 0 and 255, so 255 is taken as class 1.")
    items = [path and (path, samples.size(index)) for index, path in enumerate(paths)]
    return Truth(items, notes, partial(_load, table, samples.class_names))


def to_class_map(values: np.ndarray, where: Path | str, class_names: Sequence[str] | None) -> np.ndarray:
    """int32 classes as [height, width]. Negative values are ignored, and so is 255 unless the model has that class."""
    while values.ndim > 2 and 1 in (values.shape[0], values.shape[-1]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim != 2 or not values.size or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
        raise InputError(f"{where} is {values.dtype} {list(values.shape)}. A mask has one whole number per pixel.")
    if values.max() > MAX_MASK_CLASSES:
        raise InputError(f"{where} holds class {values.max()}; the limit is {MAX_MASK_CLASSES}. Number them from 0.")
    classes = values.astype(np.int32)
    classes[classes < 0] = IGNORED
    if len(class_names or ()) <= _VOID:
        classes[classes == _VOID] = IGNORED
    if class_names and classes.max() >= len(class_names):
        raise InputError(f"{where} holds class {classes.max()}, but the model has {len(class_names)}. Renumber it.")
    return classes


def _load(
    table: np.ndarray | None, class_names: Sequence[str] | None, item: tuple[Path, tuple[int, int] | None]
) -> np.ndarray:
    path, size = item
    values = _read_values(path)
    if table is None:
        classes = to_class_map(values, path, class_names)
    else:
        classes = to_class_map(values, path, [""] * len(table))
        classes = np.where(classes == IGNORED, IGNORED, table[classes])
    if size not in (None, classes.shape):
        raise InputError(f"{path} is {list(classes.shape)}, but its image is {list(size or ())}. Make them one size.")
    return classes


def _read_values(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npz":
        with open_arrays(path) as arrays:
            if "mask" not in arrays and len(arrays) > 1:
                raise InputError(f"{path} holds {', '.join(arrays)}. Save the classes under the key `mask`.")
            return arrays.get("mask", next(iter(arrays.values()))).read()
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        values = np.array(image)  # for a palette image, the indices
    if values.ndim == 2:
        return values
    if values.shape[2] >= 3 and (values[..., :3] != values[..., :1]).any():
        raise InputError(f"{path} is a colour image. Save class numbers as a grey or palette PNG.")
    return values[..., 0]
