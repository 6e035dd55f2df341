"""Where a YOLO dataset YAML keeps its images and label files."""

from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from ..records.errors import InputError
from .listing import IMAGE_SUFFIXES, list_folder, read_file_list
from .text import read_yaml

_SPLIT_KEYS = {"train": ("train",), "val": ("val", "valid", "validation")}
_UNSET = ("", "~", "null", "None")


def has_split(path: Path, split: str) -> bool:
    return _key_of(_describe(path), split, path) is not None


def list_split(path: Path, split: str) -> list[Path]:
    """The split's images. Calibration falls back to `val` if there is no `train`, but evaluation never to `train`."""
    description = _describe(path)
    problem = f"{path} has no `{split}:` entry. Add one, or name the image folder itself."
    if key := _key_of(description, split, path):
        places = {entry: _locate(path, description.get("path"), entry) for entry in _entries(description, key, path)}
        if not (absent := [entry for entry, place in places.items() if not place]):
            return [image for place in places.values() if place for image in _list_images(place)]
        problem = f"{path}: `{key}: {absent[0]}` does not exist. "
        if meant := _meant(path, description, absent[0]):
            raise InputError(f"{problem}Did you mean '{meant}'?")
        problem += (
            "Set `path:` to the dataset's folder, absolute, or relative to this file or to the working folder. "
            "Datasets are never downloaded."
        )
        if len(absent) < len(places):
            raise InputError(problem)
    if split == "train":  # people download only the validation images of a large set
        with suppress(InputError):
            return list_split(path, "val")
        if not key and has_split(path, "val"):
            return list_split(path, "val")
    raise InputError(problem)


def _describe(path: Path) -> dict[str, Any]:
    description = read_yaml(path, literal=True)
    if not isinstance(description, dict):
        raise InputError(f"{path} is not a dataset YAML. It needs `train:` or `val:` with a folder of images.")
    return {key: value for key, value in description.items() if value and value not in _UNSET}


def _key_of(description: dict[str, Any], split: str, path: Path) -> str | None:
    if key := next((key for key in _SPLIT_KEYS[split] if key in description), None):
        return key
    for other, value in description.items():
        if isinstance(value, str | list) and get_close_matches(other.lower(), _SPLIT_KEYS[split], cutoff=0.65):
            raise InputError(f"{path} has `{other}:` but no `{split}:`. Write it as `{split}:`.")
    return None


def _entries(description: dict[str, Any], key: str, path: Path) -> list[str]:
    entries = description[key] if isinstance(description[key], list) else [description[key]]
    if not all(isinstance(entry, str) for entry in (*entries, description.get("path", ""))):
        raise InputError(f"{path}: `path`, `train` and `val` must be paths. Check their indentation.")
    return entries


def _meant(path: Path, description: dict[str, Any], entry: str) -> str | None:
    """A place that differs from `entry` in the spelling of one part, and that is not another split's."""
    root, parts = description.get("path"), entry.replace("\\", "/").split("/")
    keys = [key for key in (*_SPLIT_KEYS["train"], *_SPLIT_KEYS["val"], "test") if key in description]
    taken = {_locate(path, root, other) for key in keys for other in _entries(description, key, path)}
    for position, part in enumerate(parts):
        folder = _locate(path, root, "/".join(parts[:position]) or ".")
        siblings = {child.name.lower(): child.name for child in folder.iterdir()} if folder and folder.is_dir() else {}
        for close in get_close_matches(part.lower(), siblings, cutoff=0.7):
            spelled = "/".join([*parts[:position], siblings[close], *parts[position + 1 :]])
            if _locate(path, root, spelled) not in (None, *taken):
                return spelled
    return None


def _locate(path: Path, root: Any, entry: str) -> Path | None:
    folder = path.absolute().parent
    root = Path(root.replace("\\", "/")).expanduser() if root else Path()
    entry = entry.replace("\\", "/")
    candidates = [folder / root / entry, folder / "datasets" / root / entry]
    if root != Path():  # Ultralytics looks in the working folder, and then in `datasets`
        candidates += [
            base / root / e
            for base in (Path.cwd(), Path.cwd() / "datasets")
            for e in (entry, entry.removeprefix("../"))
        ]
    if not (folder / root).is_dir():  # the YAML lies inside a dataset that was moved
        candidates.append(folder / entry)
    candidates.append(folder / root / entry.removeprefix("../"))  # Roboflow writes one step too many
    return next((candidate for candidate in candidates if candidate.exists()), None)


def _list_images(place: Path) -> list[Path]:
    if place.is_dir():
        return list(list_folder(place, IMAGE_SUFFIXES).values())
    return [place] if place.suffix.lower() in IMAGE_SUFFIXES else read_file_list(place)


def find_label_file(image: Path) -> Path | None:
    """The image's .txt file in the `labels` twin of its nearest `images` folder, or else beside it."""
    beside = image.with_suffix(".txt")
    nearest = next((folder for folder in image.parents if folder.name == "images"), None)
    candidates = [nearest.with_name("labels") / beside.relative_to(nearest), beside] if nearest else [beside]
    return next((candidate for candidate in candidates if candidate.is_file()), None)
