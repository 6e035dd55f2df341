"""Semantic labels from one file per image: an .npz, or a picture in a format that loses nothing."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from ...records.errors import InputError
from ..array_files import open_arrays
from ..images import decode_image
from ..label_pairing import CLASS_LISTS, MASK_SUFFIXES
from ..text import read_class_list
from .class_matching import has_real_names, match_mask_values, require_same_count
from .truth import IGNORED, Samples, Truth, note_unlabelled

MAX_MASK_CLASSES = 65_535
_VOID = 255
_HARD_EDGES = "Number classes from 0. If these are soft edges, threshold the mask, or resize it by nearest neighbour."


def read_labels(files: dict[str, Path], samples: Samples) -> Truth:
    keys = ([key for suffix in MASK_SUFFIXES if (key := f"masks/{name}{suffix}") in files] for name in samples.names)
    paths = [files[own[0]] if own else None for own in keys]
    notes = note_unlabelled(paths, samples.names, next(iter(files.values())).parent)
    mapping = next((files[name] for name in CLASS_LISTS if name in files), None)
    names = read_class_list(mapping) if mapping else []
    count, table = len(names) or samples.class_count, None
    is_binary = (count or 0) <= _VOID and _hold_only_0_and_255([files[key] for key in files if key not in CLASS_LISTS])
    if is_binary and (count or 0) > 2:
        raise InputError(
            f"Masks such as {next(filter(None, paths))} hold only 0 and 255, but there are {count} classes. Save each "
            "pixel as the number of its class."
        )
    if mapping and has_real_names(names) and has_real_names(samples.class_names):
        used = {int(value) for path in paths if path for value in np.unique(_read_classes(path, count, is_binary))}
        table, class_notes = match_mask_values(names, used - {IGNORED}, samples.class_names or (), mapping)
        notes += class_notes
    elif mapping:
        require_same_count(names, samples.class_count, mapping)
    items = [path and (path, samples.size(index)) for index, path in enumerate(paths)]
    return Truth(items, notes, partial(_load, count, is_binary, table))


def to_class_map(
    values: np.ndarray, where: Path | str, class_names: Sequence[str] | None, class_count: int | None = None
) -> np.ndarray:
    """int32 classes as [height, width]. Negative values are ignored, and so is 255 unless the model has that class."""
    while values.ndim > 2 and 1 in (values.shape[0], values.shape[-1]):
        values = values[0] if values.shape[0] == 1 else values[..., 0]
    if values.ndim != 2 or not values.size or (values.dtype.kind == "f" and (values != np.rint(values)).any()):
        raise InputError(f"{where} is {values.dtype} {list(values.shape)}. A mask has one whole number per pixel.")
    if values.max() > MAX_MASK_CLASSES:
        raise InputError(f"{where} holds class {values.max()}; the limit is {MAX_MASK_CLASSES}. Number them from 0.")
    classes, count = values.astype(np.int32), len(class_names or ()) or class_count
    classes[classes < 0] = IGNORED
    has_void = (count or 0) <= _VOID and _VOID in classes
    if has_void:
        classes[classes == _VOID] = IGNORED
    if count and classes.max() >= max(count, 2):  # a single channel stands for two classes
        raise InputError(
            f"{where} holds class {classes.max()}, but there are only {max(count, 2)} classes. {_HARD_EDGES}"
        )
    if not count and has_void and classes.max() > _VOID // 2:
        raise InputError(
            f"{where} holds the value {classes.max()} as well as 255, which marks pixels to ignore. If it is a class, "
            "list the classes in model.labels. If it comes from a soft edge, threshold the mask."
        )
    return classes


def _hold_only_0_and_255(paths: list[Path]) -> bool:
    """The whole set decides, since the chosen masks may by chance show nothing but background and void."""
    has_255 = False
    for values in map(_read_values, paths):
        if not ((values == 0) | (values == _VOID)).all():
            return False
        has_255 |= bool(values.any())
    return has_255


def _load(
    count: int | None, is_binary: bool, table: np.ndarray | None, item: tuple[Path, tuple[int, int] | None]
) -> np.ndarray:
    path, size = item
    classes = _read_classes(path, count, is_binary)
    if size not in (None, classes.shape):
        raise InputError(
            f"{path} is {list(classes.shape)}, but its image is {list(size or ())}. Save each mask at the size of its "
            "image."
        )
    return classes if table is None else np.where(classes == IGNORED, IGNORED, table[classes])


def _read_classes(path: Path, count: int | None, is_binary: bool) -> np.ndarray:
    values = _read_values(path)
    return to_class_map(values > 0 if is_binary else values, path, None, count)


def _read_values(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npz":
        with open_arrays(path) as arrays:
            if "mask" not in arrays and len(arrays) > 1:
                raise InputError(f"{path} holds {', '.join(arrays)}. Save the classes under the key `mask`.")
            return arrays.get("mask", next(iter(arrays.values()))).read()
    decoded = decode_image(path, palette_indices=True)
    values = decoded.pixels
    if decoded.has_bands:
        raise InputError(f"{path} has {values.shape[2]} bands or pages. Save one, with a class number per pixel.")
    if values.shape[2] >= 3 and (values[..., :3] != values[..., :1]).any():
        raise InputError(f"{path} is a colour image. Save class numbers as a grey or palette PNG.")
    if values.shape[2] in (2, 4) and np.ptp(values[..., -1]):
        raise InputError(f"{path} is partly transparent. Save class numbers as a grey or palette PNG, without alpha.")
    return values[..., 0]
