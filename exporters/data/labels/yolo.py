"""Objects and class maps from YOLO label files. An image without a file shows only background."""

from functools import partial
from pathlib import Path

import numpy as np

from ...records.errors import InputError
from ..label_pairing import CLASS_LISTS
from ..text import parse_class_names, read_class_list, read_yaml
from .class_matching import has_real_names, match_classes, match_painted_classes, require_same_count
from .painting import Instance, paint, to_rle
from .truth import BOX_FILL, Objects, Rle, Samples, Truth, leave_out_incomplete
from .yolo_file import Shape, fit_rotated_box, read_shapes

_Image = tuple[list[Shape], tuple[int, int]]


def read_labels(files: dict[str, Path], samples: Samples) -> Truth:
    source, names, keypoint_shape = _read_description(files)
    images: list[_Image] = []
    for index, name in enumerate(samples.names):
        if (size := samples.size(index)) is None:
            raise ValueError("YOLO labels need each image's size")
        path = files.get(f"labels/{name}")
        images.append((read_shapes(path, size, samples.task, keypoint_shape) if path else [], size))
    shapes = [shape for found, _ in images for shape in found]
    used = {shape.label for shape in shapes}
    count = len(names) or samples.class_count or max(used, default=0) + 1
    if samples.task == "semantic" and not names:  # the model has a class more, for the background
        count = max(count - bool(samples.class_count), 1)
    _check_consistent(shapes, count)

    notes, kept = [], list[_Image | None](images)
    if missing := sum(f"labels/{name}" not in files for name in samples.names):
        notes.append(f"{missing} of {len(images)} images have no label file and count as background.")
    if samples.task in ("segment", "semantic"):
        outlined = [[shape.outline is not None for shape in found] for found, _ in images]
        kept, outline_notes = leave_out_incomplete(images, outlined, source)
        notes += outline_notes
    if samples.task == "semantic":
        table, class_notes = match_painted_classes(names or [""] * count, used, samples, source)
        return Truth(kept, notes + class_notes, partial(_paint, table))
    classes: list[int | None] = list(range(count))  # by the format's definition, a line starts with the model's class
    if has_real_names(names) and has_real_names(samples.class_names):
        classes, class_notes = match_classes(names, used, samples.class_names or (), source)
        notes += class_notes
    else:
        require_same_count(names, samples.class_count, source)
    truth = Truth([image and _to_objects(image, classes, samples.task) for image in kept], notes)
    truth.keypoint_sigmas = _read_sigmas(files["dataset.yaml"]) if "dataset.yaml" in files else None
    return truth


def _read_sigmas(path: Path) -> list[float] | None:
    if (given := read_yaml(path, literal=True).get("kpt_oks_sigmas")) in (None, "", "null", "~", []):
        return None
    try:
        return np.array(given, float).ravel().tolist()
    except (ValueError, TypeError):
        raise InputError(f"{path}: `kpt_oks_sigmas` is {given}. Give a positive number for each keypoint.") from None


def _read_description(files: dict[str, Path]) -> tuple[Path, list[str], tuple[int, int] | None]:
    """Where the labels are described, their class names, and their keypoint layout."""
    path, class_list = files.get("dataset.yaml"), next((files[name] for name in CLASS_LISTS if name in files), None)
    description = read_yaml(path, literal=True) if path else {}
    source, names = class_list or path or next(iter(files.values())).parent, []
    if class_list or description.get("names"):
        names = read_class_list(source) if class_list else parse_class_names(description, source)
    match description.get("kpt_shape"):
        case None | "" | "null" | "~":
            return source, names, None
        case [str(points), "2" | "3" as values] if points.isdecimal():
            return source, names, (int(points), int(values))
    raise InputError(f"{path}: `kpt_shape` is {description['kpt_shape']}. Write [keypoints, 2] or [keypoints, 3].")


def _check_consistent(shapes: list[Shape], class_count: int) -> None:
    first = None
    for shape in shapes:
        if shape.label >= class_count:
            raise InputError(
                f"{shape.where}: there is a class {shape.label}, but only {class_count} classes are known. Number the "
                f"classes from 0 to {class_count - 1}."
            )
        if shape.keypoints is not None:
            first = first or (len(shape.keypoints), shape.where)
            if len(shape.keypoints) != first[0]:
                raise InputError(
                    f"{shape.where} has {len(shape.keypoints)} keypoints, but {first[1]} has {first[0]}. Give every "
                    "object the same number of keypoints, and set `kpt_shape` in a dataset YAML."
                )


def _to_mask(shape: Shape, size: tuple[int, int]) -> Rle | None:
    return None if shape.outline is None else to_rle([shape.outline.ravel().tolist()], size, shape.where)


def _paint(table: np.ndarray, image: _Image) -> np.ndarray:
    shapes, size = image
    instances = [Instance(shape.label + 1, mask, False) for shape in shapes if (mask := _to_mask(shape, size))]
    return table[paint(instances, size, len(table) - 1)]


def _to_objects(image: _Image, classes: list[int | None], task: str) -> Objects:
    shapes = [shape for shape in image[0] if classes[shape.label] is not None]
    boxes = np.array([shape.box for shape in shapes]).reshape(-1, 4)
    rotated = [fit_rotated_box(shape.outline) for shape in shapes if task == "obb" and shape.outline is not None]
    return Objects(
        labels=np.array([classes[shape.label] for shape in shapes], np.int64),
        boxes=boxes,
        areas=BOX_FILL * boxes[:, 2] * boxes[:, 3],
        crowd=np.zeros(len(shapes), bool),
        keypoints=np.array([shape.keypoints for shape in shapes]) if task == "pose" and shapes else None,
        masks=[_to_mask(shape, image[1]) for shape in shapes] if task == "segment" else None,
        rotated_boxes=np.array(rotated).reshape(-1, 5) if task == "obb" else None,
    )
