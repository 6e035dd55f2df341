"""Whose code is running, read from the stack."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from importlib.util import find_spec
from pathlib import Path

from .libraries import STANDARD_LIBRARY, as_prefix, is_installed, locate

# Wherever these lie, they count as libraries. What they ask of the environment, and the programs that they start, are
# about threads, logging and the hardware.
FRAMEWORKS = (
    *("torch", "torchvision", "timm", "ultralytics", "transformers", "huggingface_hub"),
    *("numpy", "onnx", "onnxruntime", "onnx_graphsurgeon"),
)
_PACKAGE = __name__.partition(".")[0]
# Windows keeps the native modules apart.
_PYTHONS_OWN = (as_prefix(STANDARD_LIBRARY), as_prefix(Path(STANDARD_LIBRARY).with_name("DLLs")))


class Author(Enum):
    IMPORTER = auto()  # Python's import system
    PYTHON = auto()
    EDGEBAKE = auto()
    FRAMEWORK = auto()
    LIBRARY = auto()
    USER = auto()


@dataclass(frozen=True)
class Caller:
    """The calls that led from the user's code, or from ours, to here."""

    functions: frozenset[str]  # of those that are Python's own, and of any unpickler
    modules: frozenset[str]  # top-level, less the user's
    importing: frozenset[str]  # those of them that are being imported
    authors: frozenset[Author]
    nearest: Author  # the first that is not Python itself


class Authors:
    def __init__(self, frameworks: Iterable[str] = ()) -> None:
        places = {name: tuple(map(as_prefix, locate(name))) for name in (*FRAMEWORKS, *frameworks)}
        self._frameworks = tuple(folder for folders in places.values() for folder in folders)
        specs = map(find_spec, (_PACKAGE, f"{_PACKAGE}.patches"))  # in a checkout, they lie side by side
        self._ours = tuple(
            as_prefix(place) for spec in specs if spec for place in spec.submodule_search_locations or ()
        )
        self._adopted: tuple[str, ...] = ()
        self._known: dict[str, Author] = {}

    def adopt(self, places: list[Path]) -> None:
        """The package that a recipe names is the user's, even if it is installed."""
        self._adopted += tuple(place for place in map(as_prefix, places) if not place.startswith(self._frameworks))
        self._known.clear()

    def of(self, filename: str) -> Author:
        if filename not in self._known:
            self._known[filename] = self._find(filename)
        return self._known[filename]

    def _find(self, filename: str) -> Author:
        if filename.startswith("<"):
            return Author.IMPORTER if filename.startswith("<frozen importlib._bootstrap") else Author.PYTHON
        for folders, author in (
            (self._adopted, Author.USER),
            (self._frameworks, Author.FRAMEWORK),
            (self._ours, Author.EDGEBAKE),
        ):
            if as_prefix(filename).startswith(folders):
                return author
        if is_installed(filename):
            return Author.LIBRARY
        return Author.PYTHON if as_prefix(filename).startswith(_PYTHONS_OWN) else Author.USER

    def caller(self, *, through_imports: bool = False) -> Caller | None:
        """None while a library is being imported: what it does then is its own business."""
        functions, modules, importing, authors = set[str](), set[str](), set[str](), list[Author]()
        frame = inspect.currentframe()
        while frame and Author.USER not in authors[-1:]:
            author, module = self.of(frame.f_code.co_filename), str(frame.f_globals.get("__name__"))
            if author is Author.IMPORTER and not through_imports:
                return None
            if module.startswith(f"{_PACKAGE}."):
                if module.startswith(f"{__package__}."):  # our own wrappers
                    frame = frame.f_back
                    continue
                author = Author.EDGEBAKE
            if author in (Author.PYTHON, Author.IMPORTER) or frame.f_code.co_name == "find_class":
                functions.add(frame.f_code.co_name)
            if author is not Author.USER:
                modules.add(top := module.partition(".")[0])
                importing |= {top} if frame.f_code.co_name == "<module>" else set()
            authors.append(author)
            frame = frame.f_back
        nearest = next((author for author in authors if author not in (Author.PYTHON, Author.IMPORTER)), Author.PYTHON)
        return Caller(frozenset(functions), frozenset(modules), frozenset(importing), frozenset(authors), nearest)
