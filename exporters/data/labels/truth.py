"""What a label reader is asked for, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...records.errors import InputError

IGNORED = -1  # in a class map: a pixel that no metric counts
BOX_FILL = 0.53  # the share of its box that a person covers, which stands in for an unknown area

Rle = dict[str, Any]  # a mask in pycocotools' compressed form


@dataclass(frozen=True)
class Samples:
    task: str
    names: list[str]
    sizes: Sequence[Sequence[int]] | None
    rows: Sequence[int] | None
    class_names: Sequence[str] | None
    count_in_set: int | None
    class_count: int | None = None  # the model's, where it is known
    batch: int = 1

    def size(self, index: int) -> tuple[int, int] | None:
        return None if self.sizes is None else (int(self.sizes[index][0]), int(self.sizes[index][1]))


@dataclass(frozen=True)
class Objects:
    """The objects in one image, in its pixels."""

    labels: np.ndarray  # [n]
    boxes: np.ndarray  # [n,4] as x, y, width, height
    areas: np.ndarray  # [n]
    crowd: np.ndarray  # [n] bool
    keypoints: np.ndarray | None = None  # [n,k,3]; a third value of 0 marks a point without a label
    masks: list[Rle | None] | None = None
    rotated_boxes: np.ndarray | None = None  # [n,5] as cx, cy, width, height, radians
    # LVIS checks each image for some classes only, and labels some of those incompletely.
    checked_classes: frozenset[int] | None = None
    incomplete_classes: frozenset[int] = frozenset()


class Truth(Sequence[Any]):
    """One label per sample, or None for a sample without one. `notes` tells users what was assumed or left out.

    With `load`, the items are only keys, and a large label such as a mask is made when it is needed.
    """

    keypoint_sigmas: list[float] | None = None  # where the data set has its own

    def __init__(self, items: Sequence[Any], notes: Sequence[str] = (), load: Callable[[Any], Any] | None = None):
        self._items, self._load, self.notes = items, load, list(notes)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        item = self._items[index]
        if isinstance(index, slice):
            return Truth(item, self.notes, self._load)
        return item if item is None or self._load is None else self._load(item)


def note_unlabelled(items: Sequence[Any], names: Sequence[str], source: Path | str) -> list[str]:
    missing = [name for name, item in zip(names, items, strict=True) if item is None]
    if not missing:
        return []
    if len(missing) == len(names):
        raise InputError(
            f"{source}: there is no label for any of the evaluation samples, such as {missing[0]}. Check that "
            "eval.labels and eval.path belong to the same data."
        )
    return [
        f"{len(missing)} of {len(names)} samples, such as {missing[0]}, have no label. They count only in the "
        "comparison with the original model."
    ]


def leave_out_incomplete(
    items: Sequence[Any], outlined: Sequence[Sequence[bool]], source: Path
) -> tuple[list[Any], list[str]]:
    """Returns the items with None for each image in which an object has no outline, and notes.

    Such an object would be scored as background. `outlined` says of each image's objects which have one.
    """
    kept = [item if all(own) else None for item, own in zip(items, outlined, strict=True)]
    if not (count := sum(not all(own) for own in outlined)):
        return kept, []
    if not any(own and all(own) for own in outlined):
        raise InputError(f"{source} has boxes but no polygons or RLE for them. Give segmentation labels.")
    return kept, [
        f"{count} of {len(items)} images have an object without an outline. They count only in the comparison with the "
        "original model."
    ]
