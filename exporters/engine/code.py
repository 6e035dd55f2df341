"""What a stage's result depends on besides its inputs: our own code, and the versions of its tools."""

import ast
import contextlib
import hashlib
import importlib
import os
import time
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from ..records.files import combine_digests, digest_value, read_json, write_json
from .dependencies.libraries import find_distribution
from .dependencies.observing import stamp
from .locations import cache_folder

_SEPARATORS = str.maketrans(dict.fromkeys(".;:(*\\", " "))  # what may stand right beside the keyword `import`
_COARSEST_FILE_TIME = 2  # seconds. Two edits within so long may leave a file with the same stamp


@cache
def tool_version(distribution: str) -> str | None:
    if not (found := find_distribution(distribution)):
        return None
    # Its `version` parses all of the metadata, the README included.
    return (found.read_text("METADATA") or "").partition("\nVersion:")[2].partition("\n")[0].strip() or found.version


@cache
def code_digest(module: str) -> str:
    """Covers the module, and every module of ours or of its own package that it imports, inside functions too.

    Following the imports would be a fifth of a build that has nothing to do. So the user's cache folder keeps each
    digest for as long as no file of those packages is touched, added or removed, much as Python keeps bytecode.
    """
    stamps = [_package_stamp(top) for top in ("edgebake", module.partition(".")[0])]
    file, known = _known_digests()
    match known.get(module):
        case [*kept_for, str(digest)] if kept_for == stamps:
            return digest
    digest = _read_code(module)
    if all(stamps):
        known[module] = [*stamps, digest]
        with contextlib.suppress(OSError):  # the next build reads the code again
            file.parent.mkdir(parents=True, exist_ok=True)
            write_json(file, known)
    return digest


@cache
def _known_digests() -> tuple[Path, dict[str, object]]:
    """Returns this installation's file of digests, and what it holds."""
    file = cache_folder() / "code" / f"{digest_value(__file__)[:16]}.json"
    try:
        return file, dict(read_json(file))
    except (OSError, ValueError, TypeError):
        return file, {}


@cache
def _package_stamp(top: str) -> str | None:
    """Returns a digest of the stamps of a package's modules, or None if those could miss an edit."""
    packages = [top, "edgebake.patches"] if top == "edgebake" else [top]
    try:
        statuses = {file: os.stat(file) for name in packages for file in _modules_in(name).values()}  # noqa: PTH116
    except OSError:
        return None
    if any(time.time() - status.st_mtime < _COARSEST_FILE_TIME for status in statuses.values()):
        return None
    return digest_value({file: stamp(status) for file, status in statuses.items()})


def _read_code(module: str) -> str:
    found: dict[str, str] = {}
    waiting, seen = {module}, set[str]()
    while waiting:
        seen.add(name := waiting.pop())
        if scanned := _scan(name):
            found[name] = scanned[0]
            waiting |= scanned[1] - seen
    return combine_digests(found)


def imports_in(source: str, package: str) -> Iterator[str]:
    """The full names of what the source imports. Some may be names inside a module."""
    try:
        statements = [statement for piece in _pieces_with_imports(source) for statement in _parsed_imports(piece)]
    except SyntaxError:  # a piece that cannot stand alone, such as a line of a docstring
        statements = []
        with contextlib.suppress(SyntaxError):  # whatever imports this module fails with the reason
            statements = _parsed_imports(source)
    for origin, names in statements:
        yield (module := resolve_name(origin, package))
        yield from (f"{module}.{name}" for name in names)


def _pieces_with_imports(source: str) -> Iterator[str]:
    """Yields the lines that hold the word `import`. Parsing whole files would take several times as long."""
    lines = source.splitlines()
    for number, line in enumerate(lines):
        if "import" not in line or "import" not in line.translate(_SEPARATORS).split():
            continue
        if lines[number - 1].endswith("\\"):  # its statement starts earlier
            yield source
        elif line.endswith("("):
            yield "\n".join(lines[number:]).partition(")")[0].strip() + ")"
        else:
            yield line.strip()


@cache
def _parsed_imports(source: str) -> list[tuple[str, list[str]]]:
    """Returns each module that the source imports, as it is written, with the names that it takes from it."""
    found: list[tuple[str, list[str]]] = []
    for node in _statements(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [(alias.name, []) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            found.append(("." * node.level + (node.module or ""), [alias.name for alias in node.names]))
    return found


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the statements inside a node, at any depth. `ast.walk` would visit every expression too."""
    for block in ("body", "orelse", "handlers", "finalbody", "cases"):
        for statement in getattr(node, block, ()):
            yield statement
            yield from _statements(statement)


@cache
def _scan(module: str) -> tuple[str, set[str]] | None:
    """The digest of a module's source, and the modules that it imports, of ours or of its own package."""
    if not (file := _file_of(module)):
        return None
    path = Path(file)
    source, package = path.read_bytes(), module if path.stem == "__init__" else module.rpartition(".")[0]
    imported = imports_in(source.decode(errors="replace"), package)
    return hashlib.sha256(source).hexdigest(), {name for name in imported if _is_followed(name, module)}


def _is_followed(name: str, importer: str) -> bool:
    # Our top-level module only forwards to the public API, which no stage calls.
    is_near = name != "edgebake" and name.partition(".")[0] in ("edgebake", importer.partition(".")[0])
    return is_near and _file_of(name) is not None


def _file_of(module: str) -> str | None:
    top = "edgebake.patches" if module.startswith("edgebake.patches") else module.partition(".")[0]
    return _modules_in(top).get(module)


@cache
def _modules_in(top: str) -> dict[str, str]:
    """Listed once, since most of what is imported is a name inside a module, and looking for each would be slow."""
    root = importlib.import_module(top)
    if not hasattr(root, "__path__"):
        return {top: str(root.__file__)}
    found = {}
    for start in root.__path__:
        for folder, folders, files in os.walk(start):
            folders[:] = [name for name in folders if name.isidentifier() and name != "__pycache__"]
            package = top + folder.removeprefix(start).replace(os.sep, ".")
            for name in (name for name in files if name.endswith(".py")):
                found[f"{package}.{name[:-3]}".removesuffix(".__init__")] = f"{folder}{os.sep}{name}"
    return found


def stage_code(function: str, modules: Iterable[str]) -> dict[str, str]:
    return {function: code_digest(function.partition(":")[0])} | {module: code_digest(module) for module in modules}
