"""Whether an entry's files are still those that were stored.

Looking an entry up reads a large file again only if it has been touched. A disk can damage a file without touching it,
so a file that is about to be used or published is read whatever its times.
"""

import contextlib
import hashlib
from pathlib import Path

from ..records.errors import StageError
from ..records.files import digest_file, files_below, read_json, write_json

RECORD = "record.json"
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


def large_files_are_intact(folder: Path, digests: dict[str, str]) -> bool:
    """Reads the files that `is_intact` may have taken on trust."""
    files = {folder / "files" / name: digest for name, digest in digests.items()}
    try:
        return all(path.stat().st_size < _LARGE_BYTES or digest_file(path) == digest for path, digest in files.items())
    except OSError:
        return False


def stored_digest(file: Path) -> str:
    """The digest that a file had when it was stored. One that no entry lists, such as a log, is read."""
    if folder := _entry_of(file):
        with contextlib.suppress(OSError, ValueError, KeyError):
            return read_json(folder / RECORD)["files"][file.relative_to(folder / "files").as_posix()]
    return digest_file(file)


def copy_checked(file: Path, copy: Path, digest: str) -> None:
    """Digests the very bytes that it copies. If they do not have this digest, it drops the file's entry, and raises."""
    found = hashlib.sha256()
    with file.open("rb") as source, copy.open("wb") as target:
        while block := source.read(_LARGE_BYTES):
            found.update(block)
            target.write(block)
    if found.hexdigest() != digest:
        if folder := _entry_of(file):
            (folder / RECORD).unlink(missing_ok=True)
        raise StageError(
            f"The cached file {file} is damaged, so it was dropped and nothing was published. Run the command again."
        )


def _entry_of(file: Path) -> Path | None:
    return next((up.parent for up in file.parents if up.name == "files" and (up.parent / RECORD).is_file()), None)


def stamp(folder: Path, digests: dict[str, str]) -> None:
    """For files that have just been digested."""
    if stamps := _stamps(files_below(folder / "files"), digests):
        write_json(folder / _STAMPS, stamps)


def _stamps(files: dict[str, Path], digests: dict[str, str]) -> dict[str, list[object]]:
    """No program can set a file's ctime back. On Windows it is the time of creation, so only the others tell."""
    statuses = {name: path.stat() for name, path in files.items()}
    return {
        name: [digests.get(name), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        for name, status in statuses.items()
        if status.st_size >= _LARGE_BYTES
    }
