"""What a stage's result depends on besides its inputs: our own code, and the versions of its tools."""

import re
from functools import cache
from importlib import metadata
from pathlib import Path

import edgebake
import edgebake.patches
from edgebake.files import combine_digests, digest_file

_IMPORT = re.compile(r"^\s*(?:from (edgebake[\w.]*) import (\([^)]*\)|.*)|import (edgebake[\w.]*))", re.MULTILINE)


@cache
def tool_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@cache
def code_digest(module: str) -> str:
    """Covers the module and every module of ours that it imports, inside functions too."""
    found: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name not in found and (scanned := _scan(name)):
            found[name] = scanned[0]
            waiting += scanned[1]
    return combine_digests(found)


@cache
def _scan(module: str) -> tuple[str, list[str]] | None:
    """The digest of a module's source and the names that it imports, some of which may not be modules."""
    if not (path := _source_of(module)):
        return None
    imported = []
    for package, names, plain in _IMPORT.findall(path.read_text(encoding="utf-8")):
        imported += [plain] if plain else [package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    # The top-level module only forwards to the public API, which no stage calls.
    return digest_file(path), [name for name in imported if name != "edgebake"]


def _source_of(module: str) -> Path | None:
    top, *parts = module.split(".")
    if top != "edgebake":
        return None
    is_patch = parts[:1] == ["patches"]
    stem = Path(edgebake.patches.__path__[0], *parts[1:]) if is_patch else Path(edgebake.__path__[0], *parts)
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)
