"""Puts bundles in place: all of them or none, each by a rename, and never over another release."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...engine.intactness import copy_checked, stored_digest
from ...engine.locks import lock
from ...records.errors import InputError, StageError
from ...records.files import digest_file, digest_folder, move
from ..output.folder import PRIVATE
from .archive import pack
from .checks import Bundle
from .contents import Contents
from .integrity import format_sums
from .layout import ARCHIVE_SUFFIX, DIGEST_SUFFIX, is_litter


def check_destination(folder: Path) -> None:
    nearest = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Cannot publish to {folder}: {nearest} is not a writable folder. Choose another out=DIR.")


def publish(releases: list[Contents], time: int) -> list[Bundle]:
    try:
        with contextlib.ExitStack() as held:
            folders = sorted({release.destination.resolve() for release in releases})
            staging = {folder: held.enter_context(_staging(folder)) for folder in folders}
            moves = {
                staged: release.destination / staged.name
                for release in releases
                for staged in _stage(release, staging[release.destination.resolve()], time)
            }
            _move_all({staged: final for staged, final in moves.items() if not _is_published(staged, final)})
    except OSError as error:
        raise StageError(
            f"Cannot publish to {releases[0].destination}: {error.strerror}. Make room or choose another out=DIR; "
            "the build itself is cached."
        ) from error
    archives = [release.destination / (release.name + ARCHIVE_SUFFIX) for release in releases]
    return [Bundle(r.destination / r.name, path, digest_file(path)) for r, path in zip(releases, archives, strict=True)]


@contextlib.contextmanager
def _staging(destination: Path) -> Iterator[Path]:
    """Inside the destination, which may be a file system of its own."""
    staging = destination / PRIVATE / "staging"
    staging.parent.mkdir(parents=True, exist_ok=True)
    with lock(staging.parent / "lock") or contextlib.nullcontext():
        shutil.rmtree(staging, ignore_errors=True)  # of a release that was killed
        staging.mkdir()
        try:
            yield staging
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _stage(release: Contents, staging: Path, time: int) -> list[Path]:
    folder, archive = staging / release.name, staging / (release.name + ARCHIVE_SUFFIX)
    for name, content in release.files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            copy_checked(content, path, stored_digest(content))
        os.utime(path, (time, time))
    pack(folder, archive, time)
    beside = archive.with_name(archive.name + DIGEST_SUFFIX)
    beside.write_bytes(format_sums({archive.name: digest_file(archive)}))
    return [folder, archive, beside]


def _is_published(staged: Path, final: Path) -> bool:
    if not os.path.lexists(final):
        return False
    if _fingerprint(staged) != _fingerprint(final):
        raise InputError(
            f"{final} exists with other content, and a release is never replaced. Choose another release.version, "
            "or move it away."
        )
    return True


def _fingerprint(path: Path) -> dict[str, str] | str:
    if path.is_file():
        return digest_file(path)
    return {name: digest for name, digest in digest_folder(path).items() if not is_litter(name)}


def _move_all(moves: dict[Path, Path]) -> None:
    try:
        for staged, final in moves.items():
            move(staged, final)
    except BaseException:
        for staged, final in moves.items():
            if not staged.exists():
                move(final, staged)
        raise
