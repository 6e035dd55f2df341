"""Reads labels into what the task metrics compare predictions with."""

from collections.abc import Sequence
from pathlib import Path

from ...records.errors import InputError
from ..discovery import NUMBERED_FOLDER
from .truth import Objects, Samples, Truth

__all__ = ["Objects", "Truth", "read_truth"]

# What each format is called in messages, and the tasks that it can score.
_FORMATS = {
    "class_folders": ("Class folders", ("classify", "embed")),
    "coco": ("COCO annotations", ("detect", "pose", "segment", "semantic")),
    "yolo": ("YOLO label files", ("detect", "pose", "segment", "obb", "semantic")),
    "masks": ("Per-image masks", ("semantic",)),
    "array": ("Label arrays", ("classify", "semantic", "signal", "regress", "embed")),
    "text": ("Labels of texts", ("classify", "regress", "embed")),
}


def read_truth(
    label_format: str,
    label_files: dict[str, Path],
    *,
    task: str,
    names: Sequence[str],
    sizes: Sequence[Sequence[int]] | None = None,
    rows: Sequence[int] | None = None,
    class_names: Sequence[str] | None = None,
    sample_count: int | None = None,
    class_count: int | None = None,
    batch: int = 1,
) -> Truth | None:
    """Returns the truth of the chosen samples in the model's class numbers, or None if numbered folders are no labels.

    `sizes` holds each image's [height, width]. Label arrays need `rows`, each sample's position in the whole set,
    and are checked against `sample_count`, the size of that set. `class_names` is empty for a model that does not name
    its classes, and None to keep the labels' own numbering. `class_count` is the model's, where it is known.
    A classifier with a fixed `batch` has so many labels for each sample.
    """
    count = len(class_names or ()) or class_count
    samples = Samples(task, list(names), sizes, rows, class_names, sample_count, count, batch)
    if label_format == "class_folders" and all(key.startswith(NUMBERED_FOLDER) for key in label_files):
        from .class_folders import read_numbered_folders

        return read_numbered_folders(len(label_files), samples)
    title, tasks = _FORMATS[label_format]
    if task not in tasks:
        where = f" ({next(iter(label_files.values()))})" if label_files else ""
        fitting = ", ".join(other for other, scored in _FORMATS.values() if task in scored)
        raise InputError(f"{title}{where} cannot score a '{task}' model. Set eval.labels to one of: {fitting}.")
    # Imported on demand, so that a classifier never loads pycocotools.
    match label_format:
        case "class_folders":
            from .class_folders import read_labels
        case "coco":
            from .coco import read_labels
        case "yolo":
            from .yolo import read_labels
        case "masks":
            from .mask_files import read_labels
        case "text":
            from .text_labels import read_labels
        case _:
            from .label_arrays import read_labels
    return read_labels(label_files, samples)
