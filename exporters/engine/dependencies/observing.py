"""Answers one question about files, imports or the environment, the same way in a worker and in the caller."""

import glob
import os
import stat
from collections.abc import Mapping
from importlib import machinery
from pathlib import Path

from ...records.dependencies import Dependency, Kind, Trace
from ...records.files import digest_value
from .libraries import locate

EVERY_VARIABLE = "*"
STARTING_ENVIRONMENT = dict(os.environ)  # a worker imports this before any library can change it


def note_file_beside(trace: Trace, inputs: Mapping[str, Path], beside: str, name: str) -> None:
    """For a stage that is about to read a file which its input names."""
    dependency = Dependency(Kind.FILE, name, beside=beside)
    trace.seen.append((dependency, observe(Kind.FILE, dependency.subject(inputs), "", {})))


def observe(kind: Kind, subject: str, pattern: str, environment: Mapping[str, str]) -> str | None:
    """The answer as of now, or None for nothing there. Files and libraries are not read: they give a stamp."""
    try:
        found = _answer(kind, subject, pattern, environment)
    except (OSError, ValueError):
        return None
    return None if found is None or found == [] else digest_value(found)  # a variable may hold a secret


def stamp(status: os.stat_result) -> tuple[int, ...]:
    """Changes whenever the file does, even if its time of modification is put back."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _answer(kind: Kind, subject: str, pattern: str, environment: Mapping[str, str]) -> object:
    path = Path(subject)
    match kind:
        case Kind.FILE:
            return stamp(status) if stat.S_ISREG((status := path.stat()).st_mode) else None
        case Kind.PATH:
            return stat.S_IFMT(path.stat().st_mode)
        case Kind.STATUS:
            return [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in (path.stat(), path.lstat())]
        case Kind.LINK:
            return str(path.readlink())
        case Kind.LISTING:
            entries = [entry for entry in os.scandir(path) if entry.name != "__pycache__"]
            return {entry.name: [entry.is_dir(), entry.is_file(), entry.is_symlink()] for entry in entries}
        case Kind.GLOB:
            return sorted(glob.glob(pattern, root_dir=path, recursive=True, include_hidden=True))  # noqa: PTH207
        case Kind.PATH_GLOB:
            return sorted(os.path.relpath(found, path) for found in path.glob(pattern))
        case Kind.MODULE:
            names = [f"{pattern}/__init__.py", pattern, *(pattern + suffix for suffix in machinery.all_suffixes())]
            return [name for name in names if os.path.exists(f"{subject}/{name}")]  # noqa: PTH110 (speed)
        case Kind.LOCATION:
            return str(path.resolve())
        case Kind.IMPORT | Kind.LIBRARY:
            return [str(place) for place in locate(subject)]
        case Kind.VARIABLE:
            name = subject.upper() if os.name == "nt" else subject  # as os.environ looks it up
            return sorted(environment) if subject == EVERY_VARIABLE else environment.get(name)
