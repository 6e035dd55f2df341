"""What a stage's result depends on besides its inputs: our own code, and the versions of its tools."""

import importlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata
from importlib.util import resolve_name
from pathlib import Path

from ..records.files import combine_digests, digest_file

_IMPORT = re.compile(r"^ *(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


@cache
def tool_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


@cache
def code_digest(module: str) -> str:
    """Covers the module, and every module of ours or of its own package that it imports, inside functions too."""
    found: dict[str, str] = {}
    waiting, followed = [module], ("edgebake", module.partition(".")[0])
    while waiting:
        name = waiting.pop()
        # Our top-level module only forwards to the public API, which no stage calls.
        if name not in found and name != "edgebake" and name.partition(".")[0] in followed and (scanned := _scan(name)):
            found[name] = scanned[0]
            waiting += scanned[1]
    return combine_digests(found)


def imports_in(source: str, package: str) -> Iterator[str]:
    """By their full names. Some may be names inside a module."""
    for origin, names, plain in _IMPORT.findall(source):
        yield (module := plain or resolve_name(origin, package))
        yield from (f"{module}.{name}" for name in re.findall(r"\w+", names))


@cache
def _scan(module: str) -> tuple[str, list[str]] | None:
    """The digest of a module's source, and what it imports."""
    top = "edgebake.patches" if module.startswith("edgebake.patches") else module.partition(".")[0]
    root = importlib.import_module(top)
    stem = Path(getattr(root, "__path__", [str(root.__file__)])[0], *module.removeprefix(top).split("."))
    for path, package in ((stem / "__init__.py", module), (stem.with_suffix(".py"), module.rpartition(".")[0])):
        if path.is_file():
            return digest_file(path), list(imports_in(path.read_text(encoding="utf-8"), package))
    return None


def stage_code(function: str, modules: Iterable[str]) -> dict[str, str]:
    return {function: code_digest(function.partition(":")[0])} | {module: code_digest(module) for module in modules}
