"""Finds a data set's samples and labels. Every build runs this, so it opens no sample and imports no NumPy."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..records.errors import InputError
from . import yolo_layout
from .listing import ARRAY_SUFFIXES, IMAGE_SUFFIXES, list_folder, name_from_common_folder, read_image_list
from .text import normalize_name, read_text

_YAML_SUFFIXES = (".yaml", ".yml")
_LARGEST_CLASS_LIST_BYTES = 2**22

_Labels = tuple[str | None, dict[str, Path]]


@dataclass(frozen=True, eq=False)
class Dataset:
    kind: Literal["images", "arrays"]
    files: list[Path]
    names: list[str]
    label_format: str | None  # class_folders, coco, yolo, masks or array
    label_files: dict[str, Path]


def discover(path: Path, *, split: Literal["train", "val"], labels: Path | None = None) -> Dataset:
    samples = _list_samples(path, split)
    if not samples:
        raise InputError(f"{path} holds no images and no .npy or .npz arrays. Name a folder or file that does.")
    files = list(samples.values())
    are_arrays = files[0].suffix.lower() in ARRAY_SUFFIXES
    found: _Labels
    if labels is None:
        found = (None, {}) if are_arrays else _find_implied_labels(path, samples)
    elif not labels.exists():
        raise InputError(f"The labels {labels} do not exist. Check eval.labels.")
    elif are_arrays or labels.suffix.lower() in ARRAY_SUFFIXES:
        found = _find_label_arrays(labels)
    elif labels.is_dir():
        found = _find_per_image_labels(labels, samples)
    elif _is_coco(labels):
        found = "coco", {"annotations.json": labels}
    elif not any("/" in name for name in samples):
        raise InputError(
            f"{labels} is read as a class list, but {path} has no class folders. Put each image in a folder named "
            "after its class, or set eval.labels to COCO JSON or a folder of label files."
        )
    else:
        found = "class_folders", {"classes" + labels.suffix.lower(): labels}
    return Dataset("arrays" if are_arrays else "images", files, list(samples), *found)


def _list_samples(path: Path, split: str) -> dict[str, Path]:
    suffix = path.suffix.lower()
    if path.is_dir():
        # Trainers leave .npy caches beside images, so arrays count only where there are no images.
        return list_folder(path, IMAGE_SUFFIXES) or list_folder(path, ARRAY_SUFFIXES)
    if not path.exists():
        raise InputError(f"{path} does not exist. Name a folder of images, a dataset YAML, or .npy or .npz arrays.")
    if suffix in IMAGE_SUFFIXES | ARRAY_SUFFIXES:
        return {normalize_name(path.name): path}
    if suffix in _YAML_SUFFIXES:
        return name_from_common_folder(yolo_layout.list_split(path, split))
    if suffix in (".txt", ".lst", ".list", ""):
        return name_from_common_folder(read_image_list(path))
    raise InputError(
        f"{path} is not a data set. Name a folder of images, an image, a .txt list of images, a dataset YAML, "
        "or .npy or .npz arrays. Unpack archives first, and give annotations as eval.labels."
    )


def _find_implied_labels(path: Path, images: dict[str, Path]) -> _Labels:
    if path.suffix.lower() in _YAML_SUFFIXES and path.is_file():
        files = {f"labels/{name}": file for name in images if (file := yolo_layout.find_label_file(images[name]))}
        return ("yolo", {"dataset.yaml": path, **files}) if files else (None, {})
    # Trainers number folders alphabetically ("10" before "2"), so a number is a class only where both orders agree.
    folders = sorted({name.partition("/")[0] for name in images})
    if len(folders) > 1 and all(folder.isdecimal() and int(folder) == rank for rank, folder in enumerate(folders)):
        return "class_folders", {}
    return None, {}


def _find_label_arrays(labels: Path) -> _Labels:
    files = list(list_folder(labels, ARRAY_SUFFIXES).values()) if labels.is_dir() else [labels]
    if not files or files[0].suffix.lower() not in ARRAY_SUFFIXES:
        raise InputError(f"{labels} holds no arrays. Labels for arrays are .npy or .npz files, a row per sample.")
    return "array", {f"labels/{index:08}{file.suffix.lower()}": file for index, file in enumerate(files)}


def _find_per_image_labels(folder: Path, images: dict[str, Path]) -> _Labels:
    listed = list_folder(folder, {".txt", ".npz", ".png", ".json", ".names"})
    for label_format, suffix in (("yolo", ".txt"), ("masks", ".npz"), ("masks", ".png")):
        by_stem = {_stem(name): file for name, file in listed.items() if file.suffix.lower() == suffix}
        if matched := _match_stems(list(images), by_stem):
            if label_format == "yolo":
                files = {f"labels/{name}": file for name, file in matched.items()}
                class_lists = ["classes.txt", "obj.names"]
            else:
                files = {f"masks/{name}{suffix}": file for name, file in matched.items()}
                class_lists = ["categories.json"]
            return label_format, files | {name: listed[name] for name in class_lists if name in listed}
    example = _stem(next(iter(images)))
    raise InputError(
        f"No file in {folder} is named after an image. Expected YOLO labels such as {example}.txt, "
        f"or masks such as {example}.npz or {example}.png."
    )


def _match_stems(names: list[str], by_stem: dict[str, Path]) -> dict[str, Path]:
    """Pairs by relative path, or by bare file name where no other image or label has that name."""
    image_counts, label_counts = Counter(_bare(_stem(name)) for name in names), Counter(map(_bare, by_stem))
    unique = {
        _bare(stem): file
        for stem, file in by_stem.items()
        if image_counts[_bare(stem)] == label_counts[_bare(stem)] == 1
    }
    return {name: file for name in names if (file := by_stem.get(_stem(name)) or unique.get(_bare(_stem(name))))}


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _bare(name: str) -> str:
    return name.rpartition("/")[2]


def _is_coco(labels: Path) -> bool:
    if labels.suffix.lower() != ".json":
        return False
    if labels.stat().st_size > _LARGEST_CLASS_LIST_BYTES:
        return True
    if not (text := read_text(labels)).strip():
        raise InputError(f"{labels} is empty. Export it again.")
    return re.search(r'"(images|annotations)"\s*:\s*\[|"image_id"\s*:', text) is not None
