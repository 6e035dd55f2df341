"""Whether an entry's files are still those that were stored. A large one is read again only if it has been touched."""

import contextlib
from pathlib import Path

from ..records.files import digest_file, files_below, read_json, write_json

_LARGE_BYTES = 2**20
_STAMPS = "stamps.json"


def is_intact(folder: Path, digests: dict[str, str]) -> bool:
    files, known = files_below(folder / "files"), {}
    with contextlib.suppress(OSError, ValueError):
        known = read_json(folder / _STAMPS)
    stamps = _stamps(files, digests)  # before reading, so that a change meanwhile shows the next time
    unread = [name for name in files if name not in stamps or stamps[name] != known.get(name)]
    if files.keys() != digests.keys() or any(digest_file(files[name]) != digests[name] for name in unread):
        return False
    if stamps != known:
        with contextlib.suppress(OSError):
            write_json(folder / _STAMPS, stamps)
    return True


def stamp(folder: Path, digests: dict[str, str]) -> None:
    """For files that have just been digested."""
    if stamps := _stamps(files_below(folder / "files"), digests):
        write_json(folder / _STAMPS, stamps)


def _stamps(files: dict[str, Path], digests: dict[str, str]) -> dict[str, list[object]]:
    """No program can set a file's ctime back."""
    statuses = {name: path.stat() for name, path in files.items()}
    return {
        name: [digests.get(name), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        for name, status in statuses.items()
        if status.st_size >= _LARGE_BYTES
    }
