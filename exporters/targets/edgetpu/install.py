"""Fetches the compiler into the cache. Only `edgebake install` calls this."""

import contextlib
import hashlib
import http.client
import sys
import tempfile
import urllib.request
from pathlib import Path

from ...engine.locks import lock
from ...records.errors import InputError, StageError
from .locate import PROGRAM_IN_ARCHIVE, Compiler, install_folder, platform_problem, probe

if sys.version_info >= (3, 11, 4):
    import tarfile
else:  # Debian 12's Python has no extraction filters
    from backports import tarfile  # type: ignore[no-redef]

# Google's own package repository no longer serves the compiler.
URL = "https://github.com/ultralytics/assets/releases/download/v0.0.0/edgetpu-compiler_16.0_amd64.tar.gz"
SHA256 = "f9a97adbf2ff621d24a91721191264f2abc3c1db31e63d9a266d988f907269ce"
MAX_DOWNLOAD_BYTES = 64 << 20  # the archive is about 12 MB
_STALL_SECONDS = 60


def install_compiler(cache: Path, url: str, sha256: str) -> Compiler:
    """Leaves a compiler that runs, or nothing. One that is already installed is kept, and nothing is fetched."""
    if problem := platform_problem():
        raise InputError(
            f"{problem} Build the edgetpu target on such a machine, or set edgetpu.compile=false to get the uncompiled "
            "model."
        )
    folder = install_folder(cache.absolute())
    if any(character.isspace() for character in str(folder)):
        raise InputError(f"The compiler's launcher cannot run from {folder}. Give --cache a path without spaces.")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with lock(folder.with_suffix(".lock")) or contextlib.nullcontext():
            try:
                return probe(folder / PROGRAM_IN_ARCHIVE)
            except InputError:
                _replace(folder, url, sha256)
            return probe(folder / PROGRAM_IN_ARCHIVE)
    except OSError as error:
        raise InputError(f"Cannot write to {folder.parent}: {error.strerror}. Give --cache another folder.") from error


def _replace(folder: Path, url: str, sha256: str) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".install-") as scratch:
        archive, unpacked = Path(scratch, "archive"), Path(scratch, "unpacked")
        archive.write_bytes(_download(url, sha256))
        try:
            with tarfile.open(archive) as tar:
                tar.extractall(unpacked, filter=_as_program)
        except (tarfile.TarError, EOFError, KeyError) as error:  # the last is a hard link to nothing
            raise StageError(f"{url} is not a usable archive: {error}. Nothing was installed.") from error
        try:
            probe(unpacked / PROGRAM_IN_ARCHIVE)
        except InputError as error:
            raise StageError(f"The fetched compiler does not run here, so it was not installed. {error}") from error
        if folder.exists():
            folder.rename(Path(scratch, "broken"))
        unpacked.rename(folder)


def _download(url: str, sha256: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=_STALL_SECONDS) as response:
            content = response.read(MAX_DOWNLOAD_BYTES)
    except ValueError as error:
        raise InputError(f"{url!r} is not a URL. Give --url an https: or file: address.") from error
    except (OSError, http.client.HTTPException) as error:
        raise StageError(f"Cannot fetch {url}: {error}. Check the network, or give --url a copy of it.") from error
    if (found := hashlib.sha256(content).hexdigest()) != sha256:
        raise StageError(
            f"{url} has SHA-256 {found}, not {sha256}. Nothing was installed. Try again, or give --url another copy."
        )
    return content


def _as_program(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo:
    """The archive does not mark its programs as executable."""
    if not member.name.startswith("/"):  # which the filter would only strip
        with contextlib.suppress(tarfile.FilterError):
            return tarfile.data_filter(member, folder).replace(mode=0o755)
    raise tarfile.TarError(f"{member.name} is not a plain file, or leads outside its folder")
