"""Finds a data set's samples and labels. Every build runs this, so it decodes no sample and imports no NumPy."""

import re
from pathlib import Path
from typing import Literal

from msgspec import Struct

from ..records.errors import InputError
from ..records.samples import SampleKind
from . import yolo_layout
from .label_pairing import find_per_image_labels, refuse_masks, require_labelled_folders
from .lfs import refuse_lfs_pointer
from .listing import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    SOUND_SUFFIXES,
    is_file_list,
    list_folder,
    name_from_common_folder,
    read_file_list,
)
from .sentences import TABLE_SUFFIXES, TEXT_SUFFIXES, read_sentences
from .text import normalize_name, read_text

NUMBERED_FOLDER = "folder/"  # how the key of a label file starts, where nobody named the labels
LABEL_COLUMN = "column/"  # and where it is a table of texts that has their labels too
_KINDS = {SampleKind.images: IMAGE_SUFFIXES, SampleKind.arrays: ARRAY_SUFFIXES, SampleKind.audio: SOUND_SUFFIXES}
_YAML_SUFFIXES = (".yaml", ".yml")
_LARGEST_CLASS_LIST_BYTES = 2**22

_Labels = tuple[str | None, dict[str, Path]]


class Dataset(Struct, frozen=True, eq=False):
    kind: SampleKind
    files: list[Path]
    names: list[str]
    label_format: str | None  # class_folders, coco, yolo, masks, array or text
    label_files: dict[str, Path]


def discover(
    path: Path, *, split: Literal["train", "val"], labels: Path | None = None, wants_sound: bool = False
) -> Dataset:
    """Lists the samples under `path`, and the files that hold their labels. A file of labels is never a sample.

    With `wants_sound`, a folder's sound files are the samples, whatever else it holds.
    """
    samples = _list_samples(path, split, wants_sound)
    if not samples:
        raise InputError(
            f"{path} holds no images, sounds, texts or NumPy arrays. Give a folder with files such as .jpg, .png, .wav "
            "or .npy in it or in its subfolders."
        )
    suffix = next(iter(samples.values())).suffix.lower()
    kind = next((kind for kind, suffixes in _KINDS.items() if suffix in suffixes), SampleKind.text)
    if labels and not labels.exists():
        raise InputError(
            f"The labels {labels} do not exist. Correct eval.labels, or remove it to score against the original "
            "model's predictions."
        )
    if kind in (SampleKind.text, SampleKind.audio):
        samples = {name: file for name, file in samples.items() if not labels or not file.samefile(labels)} or samples
        return Dataset(kind, list(samples.values()), list(samples), *_text_or_sound_labels(kind, samples, labels))
    are_arrays = kind == SampleKind.arrays
    description = {"dataset.yaml": path} if path.suffix.lower() in _YAML_SUFFIXES and path.is_file() else {}
    found: _Labels
    if labels is None:
        found = (None, {}) if are_arrays else _find_implied_labels(description, samples)
    elif are_arrays or labels.suffix.lower() in ARRAY_SUFFIXES:
        found = _find_label_arrays(labels)
        apart = {file.resolve() for file in found[1].values() if file.suffix.lower() == ".npy"}
        if are_arrays:  # an .npz may hold both samples and labels, and a model may be scored against its own input
            samples = {name: file for name, file in samples.items() if file.resolve() not in apart} or samples
    elif labels.is_dir():
        samples, label_format, files = find_per_image_labels(labels, samples)
        found = label_format, files | (description if label_format == "yolo" else {})
    elif _is_coco(labels):
        found = "coco", {"annotations.json": labels}
    elif not any("/" in name for name in samples):
        raise InputError(
            f"{labels} is read as a class list, but {path} has no class folders. Put each image in a folder named "
            "after its class, or set eval.labels to COCO JSON or a folder of label files."
        )
    else:
        found = "class_folders", {"classes" + labels.suffix.lower(): labels}
    if not are_arrays and path.is_dir() and not (labels and found[0] == "class_folders"):
        refuse_masks(path, list(samples))
    return Dataset(kind, list(samples.values()), list(samples), *found)


def _list_samples(path: Path, split: str, wants_sound: bool) -> dict[str, Path]:
    suffix = path.suffix.lower()
    if path.is_dir():
        # Trainers leave .npy caches beside images, so arrays count only where there are no images.
        order = (*[SOUND_SUFFIXES] * wants_sound, *_KINDS.values(), TEXT_SUFFIXES)
        return next(filter(None, (list_folder(path, suffixes) for suffixes in order)), {})
    if not path.exists():
        raise InputError(
            f"{path} does not exist. Give the path of a folder of images or sounds, a file of texts, or NumPy arrays."
        )
    refuse_lfs_pointer(path)
    if suffix in IMAGE_SUFFIXES | ARRAY_SUFFIXES | SOUND_SUFFIXES | TABLE_SUFFIXES:
        return {normalize_name(path.name): path}
    if suffix in _YAML_SUFFIXES:
        return name_from_common_folder(yolo_layout.list_split(path, split))
    if suffix in (".txt", ".lst", ".list", ""):
        return (
            name_from_common_folder(read_file_list(path)) if is_file_list(path) else {normalize_name(path.name): path}
        )
    raise InputError(
        f"{path} is not a kind of data that edgebake reads. Give a folder of images or sounds, a single one, a .txt "
        "list of them, a YOLO dataset YAML, texts in a .txt, .csv, .tsv or .jsonl file, or .npy or .npz arrays. Unpack "
        "archives first, and give annotations as eval.labels."
    )


def _text_or_sound_labels(kind: SampleKind, samples: dict[str, Path], labels: Path | None) -> _Labels:
    if labels is None:
        is_table = kind == SampleKind.text and (len(samples) == 1 or _are_tables(samples))
        if is_table and all(_has_label_column(file) for file in samples.values()):
            return "text", {f"{LABEL_COLUMN}{name}": file for name, file in samples.items()}
        return _find_implied_labels({}, samples)
    if labels.is_dir() or labels.suffix.lower() in ARRAY_SUFFIXES:
        return _find_label_arrays(labels)
    if any("/" in name for name in samples):
        return "class_folders", {"classes" + labels.suffix.lower(): labels}
    if kind == SampleKind.text:
        is_own = any(labels.samefile(file) for file in samples.values())
        return "text", {f"{LABEL_COLUMN}{labels.name}" if is_own else "lines.txt": labels}
    raise InputError(
        f"{labels} is read as a class list, but the sounds are not in class folders. Put each in a folder named after "
        "its class, or set eval.labels to a .npy array with a row for each file."
    )


def _are_tables(samples: dict[str, Path]) -> bool:
    return all(file.suffix.lower() in TABLE_SUFFIXES for file in samples.values())


def _has_label_column(file: Path) -> bool:
    return any(sentence.label not in (None, "") for sentence in read_sentences(file))


def _find_implied_labels(description: dict[str, Path], images: dict[str, Path]) -> _Labels:
    if description:
        files = {name: file for name in images if (file := yolo_layout.find_label_file(images[name]))}
        if not files:
            return None, {}
        require_labelled_folders(images, files)
        return "yolo", description | {f"labels/{name}": file for name, file in files.items()}
    # Trainers number folders alphabetically ("10" before "2"), so a number is a class only where both orders agree.
    examples = {name.partition("/")[0]: file for name, file in images.items()}
    folders = sorted(examples)
    if len(folders) > 1 and all(folder.isdecimal() and int(folder) == rank for rank, folder in enumerate(folders)):
        # An image stands for each folder, since the samples that are chosen may not show how many there are.
        return "class_folders", {f"{NUMBERED_FOLDER}{folder}": examples[folder] for folder in folders}
    return None, {}


def _find_label_arrays(labels: Path) -> _Labels:
    files = list(list_folder(labels, ARRAY_SUFFIXES).values()) if labels.is_dir() else [labels]
    if not files or files[0].suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(
            f"{labels} holds no arrays. For these samples, save the labels as .npy or .npz files with one row per "
            "sample."
        )
    return "array", {f"labels/{index:08}{file.suffix.lower()}": file for index, file in enumerate(files)}


def _is_coco(labels: Path) -> bool:
    refuse_lfs_pointer(labels)
    if labels.suffix.lower() != ".json":
        return False
    if labels.stat().st_size > _LARGEST_CLASS_LIST_BYTES:
        return True
    if not (text := read_text(labels)).strip():
        raise InputError(f"{labels} is empty. Export it again.")
    return re.search(r'"(images|annotations)"\s*:\s*\[|"image_id"\s*:', text) is not None
