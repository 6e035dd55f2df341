"""Lists the files of a data set, in an order and under names that do not depend on where it lies."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from ..records.errors import InputError
from ..records.files import below_common_folder
from .text import normalize_name, read_json, read_lines

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".mpo", ".png", ".tif", ".tiff", ".webp"}
    | {".pbm", ".pgm", ".pnm", ".ppm"}
    | {".heic", ".heif"}  # listed so that reading fails aloud, instead of leaving part of a set out
)
SOUND_SUFFIXES = frozenset(
    {".aif", ".aiff", ".flac", ".mp3", ".ogg", ".opus", ".wav", ".wave"}
    | {".aac", ".m4a", ".wma"}  # as with HEIC, reading these fails aloud
)
ARRAY_SUFFIXES = frozenset({".npy", ".npz"})
_NAMES_A_FILE = re.compile(rf"\w({'|'.join(map(re.escape, sorted(IMAGE_SUFFIXES | SOUND_SUFFIXES)))})\b", re.IGNORECASE)
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})
_STORE = re.compile(r"store-v\d+")
_OUTPUTS = re.compile(r"golden|previous|edited(-\d+)?")  # where a build or a release bundle keeps arrays


def list_folder(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    """The files below a folder by relative name, sorted, without hidden files, system litter and our own output."""
    try:
        return dict(sorted(_walk(folder, "", suffixes, frozenset())))
    except OSError as error:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check the folder.") from None


def _walk(
    folder: Path, prefix: str, suffixes: Collection[str], ancestors: frozenset[Path]
) -> Iterator[tuple[str, Path]]:
    real = folder.resolve()
    if real in ancestors:  # a link that leads back up
        return
    for entry in list(os.scandir(folder)):
        is_ours = _STORE.fullmatch(entry.name) or (_OUTPUTS.fullmatch(entry.name) and _is_output(folder))
        if is_ours or entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        name, path = prefix + normalize_name(entry.name), folder / entry.name
        if entry.is_dir():
            yield from _walk(path, name + "/", suffixes, ancestors | {real})
        elif path.suffix.lower() in suffixes:
            if not entry.is_file():
                raise InputError(f"{path} is a broken link or not a regular file. Restore or remove it.")
            yield name, path


def _is_output(folder: Path) -> bool:
    """A bundle, or a copy of an output folder, lacks our hidden record. A data set may have a manifest of its own."""
    if (folder / ".edgebake").is_dir():
        return True
    try:
        return {"format_version", "artifacts"} <= set(read_json(folder / "manifest.json"))
    except (InputError, TypeError):
        return False


def is_file_list(path: Path) -> bool:
    """Whether at least half of a text file's first lines name a picture or a sound. Otherwise they are samples."""
    lines = [line for _, line in read_lines(path)[:100]]
    return 2 * sum(bool(_NAMES_A_FILE.search(line)) for line in lines) >= len(lines) > 0


def read_file_list(path: Path) -> list[Path]:
    """The images, or the sounds, that a text file names, one per line, absolute or relative to that file."""
    images, lines = [], read_lines(path)
    are_sounds = bool(lines) and Path(lines[0][1].strip("\"'")).suffix.lower() in SOUND_SUFFIXES
    suffixes, kind = (SOUND_SUFFIXES, "a sound") if are_sounds else (IMAGE_SUFFIXES, "an image")
    for number, line in lines:
        name = line.strip("\"'").replace("\\", "/")
        image = path.parent / name
        if name.startswith("data/") and not os.path.isfile(image):  # noqa: PTH113
            image = path.parent / name.removeprefix("data/")  # CVAT and Darknet call the list's own folder that
        if image.suffix.lower() not in suffixes:
            raise InputError(f"{path}, line {number}: '{line[:80]}' is not {kind}. List one path per line.")
        if not os.path.isfile(image):  # noqa: PTH113 (Path.is_file raises on an overlong name)
            raise InputError(
                f"{path}, line {number}: {path.parent / name} does not exist. Paths are relative to the list."
            )
        images.append(image)
    return images


def name_from_common_folder(files: Iterable[Path]) -> dict[str, Path]:
    """Files from anywhere, sorted and named relative to the deepest folder that holds them all."""
    # Links stay unresolved: labels lie beside the link, not beside its target.
    absolute = list({Path(os.path.normpath(file.absolute())) for file in files})
    if not absolute:
        return {}
    return dict(sorted(zip(map(normalize_name, below_common_folder(absolute)), absolute, strict=True)))
