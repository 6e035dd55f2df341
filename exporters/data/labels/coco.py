"""Objects and class maps from COCO or LVIS annotations."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np

from ...records.errors import InputError
from .class_matching import has_real_names, match_classes, match_painted_classes
from .coco_file import Annotation, CocoImage, explain_malformed, read_coco
from .painting import to_rle
from .truth import BOX_FILL, Objects, Samples, Truth, leave_out_incomplete, note_unlabelled


def read_labels(files: dict[str, Path], samples: Samples) -> Truth:
    path = files["annotations.json"]
    coco = read_coco(path)
    images = _find_images(coco.images, samples)
    notes = note_unlabelled(images, samples.names, path)
    annotations = [annotation for image in images if image for annotation in image.annotations]
    used = {annotation.category for image in coco.images for annotation in image.annotations}
    if samples.task in ("segment", "semantic"):
        outlined = [
            [bool(a.fields.get("segmentation")) for a in image.annotations] if image else [] for image in images
        ]
        images, outline_notes = leave_out_incomplete(images, outlined, path)
        notes += outline_notes
    if samples.task == "semantic":
        table, class_notes = match_painted_classes(coco.category_names, used, samples, path)
        return Truth(images, notes + class_notes, partial(_paint, table))
    if samples.task == "pose" and annotations and not any(item.fields.get("keypoints") for item in annotations):
        raise InputError(f"{path} has no keypoints for these images. Give keypoint annotations.")
    classes: list[int | None] = list(range(len(coco.category_ids)))
    if has_real_names(samples.class_names) or set(coco.category_names) <= set(samples.class_names or ()):
        classes, class_notes = match_classes(coco.category_names, used, samples.class_names or (), path)
        notes += class_notes
    elif samples.class_names is not None and max(len(classes), samples.class_count or 1) > 1:
        raise InputError(
            f"{path}: the model's classes have no names, so they cannot be matched to these categories. Set "
            f"model.labels to a class list. If they are the categories by ascending id, set model.labels={path}."
        )
    return Truth([image and _read_objects(image, classes, samples.task) for image in images], notes)


def _paint(table: np.ndarray, image: CocoImage) -> np.ndarray:
    return table[image.paint(len(table) - 1)]


def _find_images(images: list[CocoImage], samples: Samples) -> list[CocoImage | None]:
    by_stem = defaultdict(list)
    for image in images:
        for name in image.names:
            by_stem[PurePosixPath(name).stem].append((name, image))
    found: list[CocoImage | None] = []
    claimed: dict[int, str] = {}
    for index, name in enumerate(samples.names):
        match = _choose_image(name, by_stem[PurePosixPath(name).stem])
        size = samples.size(index)
        if match and claimed.setdefault(id(match), name) != name:
            raise InputError(
                f"{match.source}: the entry {match.names[0]} fits both {claimed[id(match)]} and {name}. Point "
                "eval.path at the folder that was annotated, or add the subfolders to `file_name`."
            )
        if match and size and match.size not in (None, size):
            raise InputError(
                f"{match.source} gives {name} the height and width {match.size}, but the image has {size}. "
                "Use the images as they were annotated: not resized, and with any EXIF rotation applied."
            )
        found.append(match and replace(match, size=match.size or size))
    return found


def _choose_image(name: str, candidates: list[tuple[str, CocoImage]]) -> CocoImage | None:
    """The same path; else one path that ends in the other; else that with another extension."""

    def ends_alike(first: str, second: str) -> bool:
        return f"/{first}".endswith(f"/{second}") or f"/{second}".endswith(f"/{first}")

    def ends_alike_without_suffix(first: str, second: str) -> bool:
        return ends_alike(*(path.removesuffix(PurePosixPath(path).suffix) for path in (first, second)))

    for fits in (str.__eq__, ends_alike, ends_alike_without_suffix):
        fitting = list({id(image): image for other, image in candidates if fits(name, other)}.values())
        if len(fitting) > 1:
            raise InputError(
                f"{fitting[0].source}: {name} fits both {fitting[0].names[0]} and {fitting[1].names[0]}. "
                "Point eval.path at the folder that `file_name` is relative to."
            )
        if fitting:
            return fitting[0]
    return None


def _read_objects(image: CocoImage, classes: list[int | None], task: str) -> Objects:
    def translate(categories: list[int]) -> list[int]:
        return [label for category in categories if (label := classes[category]) is not None]

    kept = [annotation for annotation in image.annotations if classes[annotation.category] is not None]
    labels = translate([annotation.category for annotation in kept])
    geometry = np.array([_read_box_and_area(image, annotation) for annotation in kept]).reshape(-1, 5)
    masks = None
    if task == "segment":
        masks = [to_rle(item.fields.get("segmentation"), image.require_size(), image.locate(item)) for item in kept]
    absent = image.absent_categories
    return Objects(
        labels=np.array(labels, np.int64),
        boxes=geometry[:, :4],
        areas=geometry[:, 4],
        crowd=np.array([annotation.crowd for annotation in kept], bool),
        keypoints=_read_keypoints(image, kept) if task == "pose" else None,
        masks=masks,
        checked_classes=None if absent is None else frozenset(labels + translate(absent)),
        incomplete_classes=frozenset(translate(image.incomplete_categories)),
    )


def _read_box_and_area(image: CocoImage, annotation: Annotation) -> list[float]:
    with explain_malformed(image.locate(annotation)):
        box = [float(value) for value in annotation.fields["bbox"]]
        if len(box) != 4 or not np.isfinite(box).all() or min(box[2:]) < 0:
            raise ValueError(f"bbox {box} is not x, y, width, height")
        area = float(annotation.fields.get("area") or 0)
        return [*box, area if area > 0 else BOX_FILL * box[2] * box[3]]


def _read_keypoints(image: CocoImage, annotations: list[Annotation]) -> np.ndarray | None:
    keypoints = None
    for index, annotation in enumerate(annotations):
        if annotation.fields.get("keypoints"):
            with explain_malformed(image.locate(annotation)):
                points = np.asarray(annotation.fields["keypoints"], np.float64)
                if points.size % 3 or not np.isfinite(points).all():
                    raise ValueError("keypoints are not triples of x, y, visibility")
                if keypoints is None:
                    keypoints = np.zeros((len(annotations), points.size // 3, 3))
                if points.size != keypoints[index].size:
                    raise ValueError(f"it has {points.size // 3} keypoints, and others {keypoints.shape[1]}")
                keypoints[index] = points.reshape(-1, 3)
    return keypoints
