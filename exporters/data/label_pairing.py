"""Pairs images with the label files and masks that are named after them, and keeps masks out of the samples."""

import re
from collections import Counter
from pathlib import Path

from ..records.errors import InputError
from .listing import list_folder

MASK_SUFFIXES = (".npz", ".png", ".tif", ".tiff", ".bmp", ".gif")  # these lose nothing. The first that fits is used
CLASS_LISTS = ("categories.json", "classes.txt", "obj.names")
_MASK_FOLDER = re.compile(r"(^|/)(\w*masks|labels|annotations|segmentation\w*|gt|ground_?truth)/")
_MASK_AFFIX = re.compile(r"^(mask|label|seg|gt)[_\-.]|[_\-.](mask|label|seg|segmentation|gt)$")


def find_per_image_labels(folder: Path, images: dict[str, Path]) -> tuple[dict[str, Path], str, dict[str, Path]]:
    """Returns the images less any that are masks, the labels' format, and their files."""
    listed = list_folder(folder, {".txt", ".json", ".names", *MASK_SUFFIXES})
    class_lists = {name: listed[name] for name in CLASS_LISTS if name in listed}
    places = {name: file.parent.resolve() / file.name for name, file in images.items()}
    for suffix in (".txt", *MASK_SUFFIXES):
        by_stem = {_stem(name): file for name, file in listed.items() if file.suffix.lower() == suffix}
        own = {file.parent.resolve() / file.name for file in by_stem.values()}
        pictures = {name: file for name, file in images.items() if places[name] not in own}
        if not (matched := _match_stems(list(pictures), by_stem)):
            continue
        if suffix != ".txt":
            return pictures, "masks", {f"masks/{name}{suffix}": file for name, file in matched.items()} | class_lists
        require_labelled_folders(images, matched)
        unclaimed = {file.stem.lower(): file for file in set(by_stem.values()) - set(matched.values())}
        for name in images.keys() - matched.keys():
            if file := unclaimed.get(images[name].stem.lower()):
                raise InputError(
                    f"{file} has the name of the image {name}, but is in another subfolder, so it may or may not hold "
                    "that image's labels. Put each label file in the same subfolder as its image."
                )
        return images, "yolo", {f"labels/{name}": file for name, file in matched.items()} | class_lists
    example = _stem(next(iter(images)))
    raise InputError(
        f"No file in {folder} is named after an image, other than that image itself. Expected YOLO labels such as "
        f"{example}.txt, or masks such as {example}.npz, {example}.png or {example}.tif."
    )


def require_labelled_folders(images: dict[str, Path], labels: dict[str, Path]) -> None:
    """An image without a YOLO file shows background. A whole folder of them has more likely lost its labels."""
    labelled = {images[name].parent for name in labels}
    if bare := next((file for file in images.values() if file.parent not in labelled), None):
        raise InputError(
            f"No image in {bare.parent} has a label file. Add them, or leave that folder out. If all show only "
            f"background, add an empty {bare.stem}.txt to the labels."
        )


def refuse_masks(folder: Path, names: list[str]) -> None:
    """Raises if the images come in pairs, of which one is named as the other's mask."""
    lowered = [name.lower() for name in names]
    stems, bare = Counter(map(_stem, lowered)), Counter(_bare(_stem(name)) for name in lowered)

    def is_mask(name: str) -> bool:
        own, plain = _bare(_stem(name)), _MASK_AFFIX.sub("", _bare(_stem(name)))
        has_twin = stems[_stem(name)] > 1 or (_MASK_FOLDER.search(name) and bare[own] > 1)
        return name.endswith(MASK_SUFFIXES) and bool(has_twin or (plain != own and plain in bare))

    masks = [name for name in names if is_mask(name.lower())]
    if 3 * len(masks) > len(names):  # a few names may meet by chance
        raise InputError(
            f"{folder} seems to hold masks as well as pictures, such as {masks[0]}, and masks must not be used as "
            "model inputs. Give a folder with only the pictures, or a .txt list of them."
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
