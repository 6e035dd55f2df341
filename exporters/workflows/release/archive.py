"""A bundle as one .tar.gz, whose bytes depend only on its files and on SOURCE_DATE_EPOCH."""

import gzip
import os
import shutil
import sys
import zlib
from pathlib import Path, PurePosixPath

from ...records.errors import InputError
from ...records.files import is_inside

if sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12's Python has no extraction filters
    from backports import tarfile  # type: ignore[no-redef]

_DEFAULT_TIME = 315532800  # 1980, before which some tools refuse a file
_LATEST_TIME = 8**11 - 1  # what a tar header holds
_MOST_MEMBERS = 100_000


def release_time() -> int:
    text = os.environ.get("SOURCE_DATE_EPOCH") or str(_DEFAULT_TIME)
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= _LATEST_TIME):
        raise InputError(f"SOURCE_DATE_EPOCH is '{text}'. Set it to whole seconds since 1970, or unset it.")
    return int(text)


def pack(folder: Path, archive: Path, time: int) -> None:
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    with (
        archive.open("wb") as file,
        gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT, encoding="utf-8") as tar,
    ):
        for name in names:
            member = tarfile.TarInfo(f"{folder.name}/{name}")
            member.size, member.mtime, member.mode = (folder / name).stat().st_size, time, 0o644
            with (folder / name).open("rb") as content:
                tar.addfile(member, content)


def unpack(archive: Path, into: Path) -> tuple[Path, str | None]:
    """The folder that it held, and the damage that stopped the unpacking, if any did."""
    damage, reached = None, ""
    try:
        with gzip.open(archive) as stream, tarfile.open(fileobj=stream, mode="r|", encoding="utf-8") as tar:
            for count, member in enumerate(tar, 1):
                reached = f" at or before {member.name}"
                _extract(archive, tar, member, into, count)
            while stream.read(1 << 20):  # gzip's checksum comes last
                pass
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        damage = f"{archive.name} is damaged{reached}: {error}."
    folders = [path for path in into.iterdir() if not path.name.startswith("._")]
    return folders[0] if len(folders) == 1 and folders[0].is_dir() else into, damage


def _extract(archive: Path, tar: tarfile.TarFile, member: tarfile.TarInfo, into: Path, count: int) -> None:
    if member.isdir() and (is_inside(member.name) or not PurePosixPath(member.name).parts):
        return
    path, problem = into / member.name, None
    if not is_inside(member.name):
        problem = "lies outside its folder"
    elif not member.isfile():
        problem = "is a link or a device"
    elif count > _MOST_MEMBERS:
        problem = f"is past the limit of {_MOST_MEMBERS:,} files"
    elif path.exists() or any(parent.is_file() for parent in path.parents):
        problem = "clashes with an earlier name"
    if problem:
        raise InputError(f"In {archive}, {member.name} {problem}. Name an archive that `edgebake release` wrote.")
    if member.size > shutil.disk_usage(into).free:
        raise InputError(f"{member.name} in {archive} does not fit in {into.parent}. Set TMPDIR to a larger disk.")
    tar.extract(member, into, set_attrs=False, filter="data")
