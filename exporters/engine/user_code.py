"""Imports the user's own code, and notes every file that it depends on."""

import ast
import contextlib
import importlib
import importlib.util
import os
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from ..records.errors import InputError, suggest
from .stage import Job

_INSTALLED = [Path(sysconfig.get_path("stdlib")), *(Path(p) for p in sys.path if p.endswith("-packages"))]
_SYSTEM = [Path(p) for p in ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share")]
_IN_EVERY_KEY = {"torch", "torchvision", "timm", "numpy", "edgebake", "onnx", "onnx_graphsurgeon", "ultralytics"}
_opened: list[set[str]] = []


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and _opened and isinstance(arguments[0], str) and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _opened[-1].add(arguments[0])


sys.addaudithook(_audit)


class UserCode:
    """While it is open, the user's folders are importable. Afterwards nothing of theirs stays in the worker."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._anchors: dict[str, Path] = {}
        self._packages: set[str] = set()

    def __enter__(self) -> "UserCode":
        self._path, self._before = list(sys.path), set(sys.modules)
        self._wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # their folders stay untouched
        self._files: set[str] = set()
        return self

    def __exit__(self, *_: object) -> None:
        modules = {name: sys.modules[name] for name in sys.modules.keys() - self._before}
        own = {name: module for name, module in modules.items() if self._is_users(name, module)}
        sources = [Path(str(module.__file__)) for module in own.values() if getattr(module, "__file__", None)]
        opened = set(map(Path, self._files)) - set(self._job.inputs.values())  # those are in the key already
        read = [p for p in opened if p.is_file() and _is_data(p) and not p.is_relative_to(self._job.out.parent)]
        self._job.discovered += [self._name(path) for path in (*sources, *read, *_installed_records(sources))]
        for name in own:
            del sys.modules[name]
        sys.path[:] = self._path
        sys.dont_write_bytecode = self._wrote_no_bytecode

    def module(self, input_name: str) -> ModuleType:
        path = self._job.inputs[input_name]
        self._anchors[input_name] = path.parent
        sys.path[:0] = [str(path.parent), str(Path.cwd())]
        name = path.stem if path.stem not in sys.modules else f"{path.stem}_{len(self._anchors)}_of_user"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with self.running(f"Importing {path}"):
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
        return module

    def function(self, reference: str, input_name: str) -> Callable[..., Any]:
        """`reference` is "package.module:function", or ":function" for the file given as that input."""
        module_name, _, attribute = reference.rpartition(":")
        if module_name:
            sys.path.insert(0, str(Path.cwd()))
            self._packages.add(module_name.partition(".")[0])
            with self.running(f"Importing {module_name}"):
                module = importlib.import_module(module_name)
        else:
            module = self.module(input_name)
        if not callable(function := getattr(module, attribute, None)):
            public = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
            raise InputError(f"{module.__file__} has no function '{attribute}'. {suggest(attribute, public)}")
        return function

    @contextlib.contextmanager
    def running(self, what: str) -> Iterator[None]:
        importlib.invalidate_caches()
        _opened.append(self._files)
        try:
            yield
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            reason = " ".join(str(error).split())[:400]
            frames = [f for f in traceback.extract_tb(error.__traceback__) if not _is_library(f.filename)]
            where = f", at {frames[-1].filename} line {frames[-1].lineno}" if frames else ""
            raise InputError(f"{what} raised {type(error).__name__}{where}: {reason}") from error
        finally:
            _opened.pop()

    def _is_users(self, name: str, module: ModuleType) -> bool:
        top, attributes = name.partition(".")[0], getattr(module, "__dict__", {})
        location = attributes.get("__file__") or next(iter(attributes.get("__path__") or []), None)
        if top in _IN_EVERY_KEY or not location or not Path(location).exists():
            return False
        return top in self._packages or not _within(Path(location), _INSTALLED)

    def _name(self, path: Path) -> str:
        """Free of where the project lies, wherever that can be."""
        if not path.is_absolute() or _within(path, _INSTALLED):
            return str(path)
        for input_name, folder in self._anchors.items():
            if path.is_relative_to(folder):
                return f"{input_name}:{path.relative_to(folder)}"
        return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _within(path: Path, folders: list[Path]) -> bool:
    return any(path.is_relative_to(folder) for folder in folders)


def _is_library(filename: str) -> bool:
    return filename.startswith("<") or _within(Path(filename), [*_INSTALLED, Path(__file__).parent.parent])


def _is_data(path: Path) -> bool:
    is_scratch = path.parent == Path(tempfile.gettempdir()) and path.name.startswith("tmp")
    return path.suffix not in (".py", ".pyc") and not is_scratch and not _within(path.absolute(), _INSTALLED + _SYSTEM)


def _installed_records(sources: list[Path]) -> Iterator[Path]:
    """The file lists of other libraries that the code imports. They change whenever the library does."""
    imported: set[str] = set()
    for source in sources:
        for node in ast.walk(ast.parse(source.read_bytes())) if source.suffix == ".py" else ():
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                imported.add(node.module.partition(".")[0])
    files = {name: getattr(sys.modules.get(name), "__file__", None) for name in imported - sys.stdlib_module_names}
    if libraries := [
        n for n, file in files.items() if n not in _IN_EVERY_KEY and file and _within(Path(file), _INSTALLED)
    ]:
        providers = metadata.packages_distributions()
        for distribution in (name for library in libraries for name in providers.get(library, [])):
            yield from (Path(file.locate()) for file in metadata.files(distribution) or [] if file.name == "RECORD")
