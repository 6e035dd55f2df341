"""Digests, and records as JSON files, written the same way everywhere so that equal content means equal bytes."""

import hashlib
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any, TypeVar

import msgspec

_Record = TypeVar("_Record")
# Marks with a meaning of their own, the names of devices, and a last dot or space, which Windows drops.
_NO_FILE_ON_WINDOWS = r'(?i)[\\:*?"<>|]|(^|/)(con|prn|aux|nul|com\d|lpt\d)(\.|/|$)|[^./][. ]+(/|$)'


def plain(value: object) -> Any:
    """Records as dicts, enums as their values, and NumPy's floats as Python's."""
    return msgspec.to_builtins(value, enc_hook=float)


def digest_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def digest_value(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=plain).encode()).hexdigest()


def files_below(folder: Path) -> dict[str, Path]:
    """By relative name, sorted. Links are followed, except those that lead back up."""

    def walk(place: str, prefix: str, ancestors: frozenset[object]) -> Iterator[tuple[str, Path]]:
        status = os.stat(place)  # noqa: PTH116
        if (identity := (status.st_dev, status.st_ino)) not in ancestors:
            for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
                if entry.is_dir():
                    yield from walk(entry.path, f"{prefix}{entry.name}/", ancestors | {identity})
                elif entry.is_file():
                    yield prefix + entry.name, Path(entry.path)

    return dict(walk(str(folder), "", frozenset())) if folder.is_dir() else {}


def digest_folder(folder: Path) -> dict[str, str]:
    """The digest of every file below `folder`, by relative name."""
    return {name: digest_file(path) for name, path in files_below(folder).items()}


def combine_digests(digests: dict[str, str]) -> str:
    """One digest for a folder: that of its listing in the format of `sha256sum`."""
    listing = "".join(f"{digests[name]}  {name}\n" for name in sorted(digests))
    return hashlib.sha256(listing.encode()).hexdigest()


def digest_path(path: Path) -> str:
    return combine_digests(digest_folder(path)) if path.is_dir() else digest_file(path)


def below_common_folder(files: list[Path]) -> list[str]:
    """Names absolute paths from the deepest folder that holds them all. Those on several drives start with theirs."""
    if len({file.anchor.lower() for file in files}) > 1:
        return [file.as_posix().replace(":", "").lstrip("/") for file in files]
    root = os.path.commonpath({file.parent for file in files})
    return [file.relative_to(root).as_posix() for file in files]


def is_inside(name: str) -> bool:
    """Whether a relative name is that of a file in its folder, as this system reads it."""
    path = PurePath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts and not is_forbidden(name)


def is_forbidden(name: str) -> bool:
    """Whether this system refuses the name, or takes it for something other than a file."""
    return "\0" in name or (sys.platform == "win32" and bool(re.search(_NO_FILE_ON_WINDOWS, name)))


def stays_inside(folder: Path, name: str) -> bool:
    """Whether this name, and all that lies below it, is in the folder once links are followed."""
    if not is_inside(name):
        return False
    places = (folder / name, *(folder / name).rglob("*")) if (folder / name).is_dir() else (folder / name,)
    return all(Path(os.path.realpath(place)).is_relative_to(folder.resolve()) for place in places)


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def read_record(path: Path, kind: type[_Record]) -> _Record:
    return msgspec.convert(read_json(path), kind)  # its own parser refuses the names of undecodable files


def json_bytes(value: Any) -> bytes:
    return (json.dumps(value, indent=2, allow_nan=False, default=plain) + "\n").encode()


def move(source: Path, target: Path) -> None:
    """Renames a file or a folder in one step, replacing any file that is there.

    Windows refuses while a program has either of them open, as a virus scanner does for a moment with each new file.
    """
    for pause in (0.01, 0.03, 0.1, 0.3, 1, 3) if sys.platform == "win32" else ():
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(pause)
    source.replace(target)


def write_json(path: Path, value: Any) -> None:
    """Readers see the old content or the new, never a part."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(json_bytes(value))
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)
