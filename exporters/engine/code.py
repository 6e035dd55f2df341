"""What a stage's result depends on besides its inputs: our own code, and the versions of its tools."""

import ast
import contextlib
import hashlib
import importlib
import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from ..records.files import combine_digests
from .dependencies.libraries import find_distribution

# Parsing every file would double the time of a build that has nothing to do. So the two plainest forms of import are
# read as text, and a file is parsed only if what is left may hold another form.
_PLAIN = re.compile(r"\n *(?:from ([\w.]+) import (\([\w\s,]*\)|[\w, ]+)|import ([\w.]+)(?: as \w+)?) *(?:#.*)?(?=\n)")
_ANY = re.compile(r"(?:[\n;:]|from[\s\\.][\s\\.]*[\w.]*)[\s\\]*import\b")


@cache
def tool_version(distribution: str) -> str | None:
    return found.version if (found := find_distribution(distribution)) else None


@cache
def code_digest(module: str) -> str:
    """Covers the module, and every module of ours or of its own package that it imports, inside functions too."""
    found: dict[str, str] = {}
    waiting, seen, followed = {module}, set[str](), ("edgebake", module.partition(".")[0])
    while waiting:
        seen.add(name := waiting.pop())
        # Our top-level module only forwards to the public API, which no stage calls.
        if name != "edgebake" and name.partition(".")[0] in followed and (scanned := _scan(name)):
            found[name] = scanned[0]
            waiting |= scanned[1] - seen
    return combine_digests(found)


def imports_in(source: str, package: str) -> Iterator[str]:
    """The full names of what the source imports. Some may be names inside a module."""
    pieces = _PLAIN.split(f"\n{source}\n")
    if any(_ANY.search(rest) for rest in pieces[::4] if "import" in rest):
        statements = _parsed_imports(source)
    else:
        found = zip(pieces[1::4], pieces[2::4], pieces[3::4], strict=True)
        statements = ((origin or plain, re.findall(r"\w+", names or "")) for origin, names, plain in found)
    for origin, names in statements:
        yield (module := resolve_name(origin, package))
        yield from (f"{module}.{name}" for name in names)


def _parsed_imports(source: str) -> Iterator[tuple[str, list[str]]]:
    with contextlib.suppress(SyntaxError):  # whatever imports this module fails with the reason
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from ((alias.name, []) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield "." * node.level + (node.module or ""), [alias.name for alias in node.names]


@cache
def _scan(module: str) -> tuple[str, set[str]] | None:
    """The digest of a module's source, and what it imports."""
    top = "edgebake.patches" if module.startswith("edgebake.patches") else module.partition(".")[0]
    if not (path := _modules_in(top).get(module)):
        return None
    source, package = path.read_bytes(), module if path.stem == "__init__" else module.rpartition(".")[0]
    return hashlib.sha256(source).hexdigest(), set(imports_in(source.decode(errors="replace"), package))


@cache
def _modules_in(top: str) -> dict[str, Path]:
    """Listed once, since most of what is imported is a name inside a module, and looking for each would be slow."""
    root = importlib.import_module(top)
    if not hasattr(root, "__path__"):
        return {top: Path(str(root.__file__))}
    found = {}
    for start in root.__path__:
        for folder, folders, files in os.walk(start):
            folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
            package = top + folder.removeprefix(start).replace(os.sep, ".")
            for name in (name for name in files if name.endswith(".py")):
                found[f"{package}.{name[:-3]}".removesuffix(".__init__")] = Path(folder, name)
    return found


def stage_code(function: str, modules: Iterable[str]) -> dict[str, str]:
    return {function: code_digest(function.partition(":")[0])} | {module: code_digest(module) for module in modules}
