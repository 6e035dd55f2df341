"""Imports the user's own code, and notes all that it depends on."""

import ast
import contextlib
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from ..records.errors import InputError, suggest
from ..records.escaping import escaped
from .dependencies.callers import Author
from .dependencies.libraries import is_installed, locate
from .dependencies.naming import Naming
from .dependencies.tracing import Watch
from .stage import Job


class UserCode:
    """Once it has loaded any, the process serves no other stage: that code may have patched anything."""

    def __init__(self, job: Job, frameworks: Collection[str] = ()) -> None:
        """`frameworks` are further libraries that this code is written for, and only computes with."""
        self._job, self._cwd = job, Path.cwd()
        self._watch = Watch(job.inputs.values(), job.out.parent, frameworks)
        self._files: dict[str, Path] = {}  # the inputs that were run
        self._watched = contextlib.ExitStack()

    def __enter__(self) -> "UserCode":
        self._wrote_no_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True  # their folders stay untouched
        return self

    def __exit__(self, *_: object) -> None:
        self._watched.close()
        watch, trace = self._watch, self._job.trace
        sys.dont_write_bytecode = self._wrote_no_bytecode
        trace.ran_users_code |= watch.is_suspicious or bool(watch.sources)
        # Importing what is loaded already asks nothing of the import system.
        for name in sorted(_imported_by([*self._files.values(), *watch.sources]) & sys.modules.keys()):
            watch.imports(name, directly=True)
        watch.finish()
        folders = {name: file.parent for name, file in self._files.items()}
        trace.seen += Naming(watch.answers, folders, self._cwd).dependencies().items()
        if not self._job.group("depends"):  # with those, the user has said what else there is
            trace.unseen = trace.unseen or (watch.unseen and f"it {watch.unseen}")

    def module(self, input_name: str) -> ModuleType:
        path = self._files[input_name] = self._job.inputs[input_name].absolute()
        source = path.read_bytes()
        self._begin()
        sys.path[:0] = [str(path.parent), str(self._cwd)]
        name = path.stem if path.stem not in sys.modules else f"{path.stem}_{len(self._files)}_of_user"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with self.running(f"Importing {path}"):
            exec(compile(source, path, "exec"), vars(module))
        return module

    def function(self, reference: str, input_name: str) -> Callable[..., Any]:
        """`reference` is "package.module:function", or ":function" for the file given as that input."""
        module_name, _, attribute = reference.rpartition(":")
        module = self._package_module(module_name) if module_name else self.module(input_name)
        if not callable(function := getattr(module, attribute, None)):
            public = [name for name, value in vars(module).items() if callable(value) and not name.startswith("_")]
            raise InputError(
                f"{module.__file__} has no function '{attribute}'. "
                f"{suggest(attribute, public) if public else 'Define it there.'}"
            )
        return function

    def instantiate(self, node: dict[str, Any], key: str) -> Any:
        """What Hydra makes of a node with a `_target_`, and of those inside it."""
        from hydra.errors import InstantiationException
        from hydra.utils import instantiate

        for top in sorted(set(_packages_in(node)) - sys.stdlib_module_names - {"hydra", "omegaconf"}):
            self._adopt(top)
        self._begin()
        with self.running(key):
            try:
                return instantiate(_kept_as_text(node, {}))
            except InstantiationException as error:
                raise error.__cause__ or error from None

    def search(self, folders: list[str]) -> None:
        """For code that a pickle is about to import."""
        sys.path[:0] = [folder for folder in folders if folder not in sys.path]
        self._begin()

    def _begin(self) -> None:
        """From here on their code can run at any time: an exporter may call a branch that nothing else does."""
        self._watch.suspect()
        self._watched.enter_context(self._watch.active())

    def _adopt(self, top: str) -> None:
        self._watch.authors.adopt(locate(top))
        sys.path.insert(0, str(self._cwd))
        self._watch.imports(top, directly=True)

    def _package_module(self, name: str) -> ModuleType:
        self._adopt(name.partition(".")[0])
        self._begin()
        with self.running(f"Importing {name}"):
            return importlib.import_module(name)

    def watching(self) -> contextlib.AbstractContextManager[None]:
        """For a library's loader, whose errors its caller explains."""
        return self._watch.active()

    @contextlib.contextmanager
    def running(self, what: str, remedy: str = "") -> Iterator[None]:
        importlib.invalidate_caches()
        try:
            with self.watching():
                yield
        except InputError:
            raise
        except (Exception, SystemExit) as error:
            reason = " ".join(str(error).split())[:400]
            frames = [f for f in traceback.extract_tb(error.__traceback__) if self._is_theirs(f.filename)]
            where = f", at {frames[-1].filename} line {frames[-1].lineno}" if frames else ""
            reason = f"{reason.rstrip('.')}. {remedy}" if remedy else reason
            raise InputError(f"{what} raised {type(error).__name__}{where}: {reason}") from error

    def _is_theirs(self, filename: str) -> bool:
        return self._watch.authors.of(filename) is Author.USER and not is_installed(filename)


def _kept_as_text(node: Any, options: dict[str, Any], times: int = 2) -> Any:
    """Escapes each `${`, which is text by now, once for every time that Hydra will resolve it.

    That is twice for an argument. Hydra copies a plain list or map into a new config, which resolves it a third time.
    """
    if isinstance(node, str):
        for _ in range(times):
            node = escaped(node)
        return node
    is_map = isinstance(node, dict)
    options = options | {key: node[key] for key in ("_convert_", "_recursive_") if is_map and key in node}
    is_copied = options.get("_convert_", "none") == "none" and options.get("_recursive_", True)
    times = 3 if is_copied and not (is_map and "_target_" in node) else 2
    if is_map:
        return {key: _kept_as_text(item, options, times) for key, item in node.items()}
    return [_kept_as_text(item, options, times) for item in node] if isinstance(node, list) else node


def _packages_in(node: Any) -> Iterator[str]:
    if isinstance(node, dict) and isinstance(target := node.get("_target_"), str):
        yield target.partition(".")[0]
    for inner in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _packages_in(inner)


def _imported_by(sources: list[Path]) -> set[str]:
    """Top-level names."""
    names: set[str] = set()
    for source in sources:
        with contextlib.suppress(OSError, SyntaxError, ValueError):  # importing it has failed with the reason
            for node in ast.walk(ast.parse(source.read_bytes())):
                if isinstance(node, ast.Import):
                    names |= {alias.name.partition(".")[0] for alias in node.names}
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    names.add(node.module.partition(".")[0])
    return names
