"""Where a YOLO dataset YAML keeps its images and label files."""

from pathlib import Path
from typing import Any

from ..records.errors import InputError
from .listing import IMAGE_SUFFIXES, list_folder, read_image_list
from .text import read_yaml

_SPLIT_KEYS = {"train": ("train", "val", "valid", "validation"), "val": ("val", "valid", "validation")}
_UNSET = ("", "~", "null", "None")


def list_split(path: Path, split: str) -> list[Path]:
    """The split's images. Calibration may fall back to `val`, but evaluation never to `train`."""
    description = read_yaml(path, literal=True)
    if not isinstance(description, dict):
        raise InputError(f"{path} is not a dataset YAML. It needs `train:` or `val:` with a folder of images.")
    problem = f"{path} has no `{split}:` entry. Add one, or name the image folder itself."
    keys = [key for key in _SPLIT_KEYS[split] if description.get(key) and description[key] not in _UNSET]
    for key in keys:
        entries = description[key] if isinstance(description[key], list) else [description[key]]
        places = [_locate(path, description.get("path"), entry) for entry in entries]
        if None not in places:
            return [image for place in places if place for image in _list_images(place)]
        if key == keys[0]:
            problem = (
                f"{path}: `{key}: {entries[places.index(None)]}` does not exist. Set `path:` to the dataset's "
                "folder, absolute or relative to this file. Datasets are never downloaded."
            )
    raise InputError(problem)


def _locate(path: Path, root: Any, entry: Any) -> Path | None:
    if not isinstance(entry, str) or not isinstance(root, str | None):
        raise InputError(f"{path}: `path`, `train` and `val` must be paths. Check their indentation.")
    folder = path.absolute().parent
    root = Path(root.replace("\\", "/")).expanduser() if root and root not in _UNSET else Path()
    entry = entry.replace("\\", "/")
    candidates = [folder / root / entry, folder / "datasets" / root / entry]
    if not (folder / root).is_dir():  # the YAML lies inside a dataset that was moved
        candidates.append(folder / entry)
    candidates.append(folder / root / entry.removeprefix("../"))  # Roboflow writes one step too many
    return next((candidate for candidate in candidates if candidate.exists()), None)


def _list_images(place: Path) -> list[Path]:
    if place.is_dir():
        return list(list_folder(place, IMAGE_SUFFIXES).values())
    return [place] if place.suffix.lower() in IMAGE_SUFFIXES else read_image_list(place)


def find_label_file(image: Path) -> Path | None:
    """The image's .txt file in the `labels` twin of its nearest `images` folder, or else beside it."""
    beside = image.with_suffix(".txt")
    nearest = next((folder for folder in image.parents if folder.name == "images"), None)
    candidates = [nearest.with_name("labels") / beside.relative_to(nearest), beside] if nearest else [beside]
    return next((candidate for candidate in candidates if candidate.is_file()), None)
