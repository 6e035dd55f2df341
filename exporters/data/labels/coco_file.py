"""A COCO or LVIS annotation file, checked and grouped by image."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from ...records.errors import InputError
from ..pixels import MAX_IMAGE_PIXELS
from ..text import normalize_name, read_json
from .painting import Instance, paint, to_rle


@dataclass
class Annotation:
    category: int  # its position among the categories, by ascending id
    crowd: bool
    fields: dict[str, Any]


@dataclass
class CocoImage:
    source: Path
    names: list[str]  # from its file name, then from its URLs
    size: tuple[int, int] | None
    absent_categories: list[int] | None  # LVIS only
    incomplete_categories: list[int]
    annotations: list[Annotation] = field(default_factory=list)

    def locate(self, annotation: Annotation) -> str:
        return f"{self.source}, annotation {annotation.fields.get('id', '')} of {self.names[0]}"

    def require_size(self) -> tuple[int, int]:
        if self.size is None:
            raise InputError(f"{self.source}: {self.names[0]} has no height and width. Add them.")
        return self.size

    def paint(self, category_count: int) -> np.ndarray:
        """A class map with the categories numbered from 1."""
        size = self.require_size()
        instances = [
            Instance(annotation.category + 1, mask, annotation.crowd)
            for annotation in self.annotations
            if (mask := to_rle(annotation.fields.get("segmentation"), size, self.locate(annotation)))
        ]
        return paint(instances, size, category_count)


@dataclass
class CocoFile:
    category_ids: list[int]
    category_names: list[str]
    images: list[CocoImage]


def read_coco(path: Path) -> CocoFile:
    content = read_json(path)
    for key in ("images", "annotations", "categories"):
        if not isinstance(content, dict) or not isinstance(content.get(key), list):
            raise InputError(f"{path} has no `{key}` list. Give COCO or LVIS annotations, not detection results.")
    with explain_malformed(f"{path}, a category"):
        categories = {int(entry["id"]): normalize_name(str(entry["name"]).strip()) for entry in content["categories"]}
    position = {str(category_id): index for index, category_id in enumerate(sorted(categories))}
    with explain_malformed(f"{path}, an image"):
        images = {_key(entry["id"]): _read_image(entry, position, path) for entry in content["images"]}
    for key, distinct in (("categories", len(categories)), ("images", len(images))):
        if distinct < len(content[key]):
            raise InputError(f"{path}: two {key} have the same id. Give each its own.")
    with explain_malformed(f"{path}, an annotation"):
        for entry in content["annotations"]:
            if (category := position.get(_key(entry["category_id"]))) is None:
                raise InputError(
                    f"{path}: annotation {entry.get('id', '')} has category {entry['category_id']}, "
                    "which `categories` does not list. Add it there."
                )
            # A subset is often made by shortening only the list of images.
            if image := images.get(_key(entry["image_id"])):
                image.annotations.append(Annotation(category, bool(int(entry.get("iscrowd") or 0)), entry))
    if content["annotations"] and not any(image.annotations for image in images.values()):
        raise InputError(f"{path}: no annotation's `image_id` is the `id` of an image. Export it again.")
    return CocoFile(sorted(categories), [categories[key] for key in sorted(categories)], list(images.values()))


@contextmanager
def explain_malformed(where: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise InputError(f"{where} has no {error}. Add it, or export the annotations again.") from None
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"{where} is malformed ({error}). Fix it, or export the annotations again.") from None


def _key(identifier: Any) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier)


def _read_image(entry: dict[str, Any], position: dict[str, int], path: Path) -> CocoImage:
    spellings = [entry[key].strip() for key in ("file_name", "coco_url", "url", "flickr_url") if entry.get(key)]
    if not spellings:
        raise InputError(f"{path}: image {entry['id']} has neither `file_name` nor `coco_url`. Add one.")
    names = [unquote(urlsplit(name).path).rpartition("/")[2] if "://" in name else name for name in spellings]
    height, width = (int(float(entry.get(key) or 0)) for key in ("height", "width"))
    if min(height, width) < 0 or height * width > MAX_IMAGE_PIXELS:
        raise InputError(f"{path}: {names[0]} is {height}x{width}; the limit is {MAX_IMAGE_PIXELS:,} pixels. Fix it.")
    absent, incomplete = (
        [position[key] for key in map(_key, entry.get(name) or ()) if key in position]
        for name in ("neg_category_ids", "not_exhaustive_category_ids")
    )
    return CocoImage(
        path,
        [normalize_name(name.replace("\\", "/")).removeprefix("./") for name in names],
        (height, width) if height and width else None,
        absent if "neg_category_ids" in entry else None,
        incomplete,
    )
