"""Runs each stage in a fork of a worker that itself only imports, so nothing that the user's code does outlives it."""

import contextlib
import importlib
import os
import re
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from ..records.files import read_record, write_json
from ..records.stage import Request, StageResult

# These take seconds to import, so the worker imports them for its forks. Importing them changes no other library.
_MODEL_LIBRARIES = ("torchvision", "timm", "transformers", "huggingface_hub")
_SHARED = (*_MODEL_LIBRARIES, "torch", "onnx", "onnxscript")
_IMPORT = re.compile(rf"^(?:import|from) ({'|'.join(_MODEL_LIBRARIES)})\b".encode(), re.MULTILINE)


class Forks:
    def __init__(self, warm_up: Callable[[str], None], execute: Callable[[Request], StageResult]) -> None:
        self._warm_up, self._execute = warm_up, execute
        self._imported: defaultdict[str, list[str]] = defaultdict(list)  # by earlier forks, for each stage

    def execute(self, request: Request) -> StageResult:
        """If the fork dies, this process dies in the same way."""
        self._warm_up(request.function)
        likely = [name for names in self._imported.values() for name in names if _top(name) in _MODEL_LIBRARIES]
        for name in (*_named_in(map(Path, request.inputs.values())), *likely, *self._imported[request.function]):
            with contextlib.suppress(Exception):  # a stage that needs it fails with the reason
                importlib.import_module(name)
        report = Path(request.workspace, "result.json")
        if not (child := os.fork()):
            try:
                before = set(sys.modules)
                _Shelf().hide()
                result = self._execute(request)
                new = [name for name in sys.modules.copy() if name not in before and _top(name) in _SHARED]
                write_json(report, [result, new])
                os._exit(0)
            finally:
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status or not report.exists():
            _die(status)
        result, imported = read_record(report, tuple[StageResult, list[str]])
        self._imported[request.function] += imported
        report.unlink()
        return result


class _Shelf:
    """Libraries that were imported ahead are handed out only if importing them now would give the same.

    The user's code may put a fork on the import path first, or set a variable that is read on import.
    """

    def __init__(self) -> None:
        self._modules = {name: module for name, module in sys.modules.items() if _top(name) in _MODEL_LIBRARIES}
        self._environment = dict(os.environb)

    def hide(self) -> None:
        for name in self._modules:
            del sys.modules[name]
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _MODEL_LIBRARIES or name not in self._modules:
            return None
        found = PathFinder.find_spec(name)
        if found and found.origin and found.origin != self._modules[name].__file__:
            return None
        # torchvision registers ops with torch, which it can do only once.
        is_same = name == "torchvision" or dict(os.environb) == self._environment
        return ModuleSpec(name, self) if is_same else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules.update({name: kept for name, kept in self._modules.items() if _top(name) == module.__name__})


def _top(name: str) -> str:
    return name.partition(".")[0]


def _named_in(inputs: Iterable[Path]) -> list[str]:
    with contextlib.suppress(OSError):
        return [name.decode() for path in inputs if path.suffix == ".py" for name in _IMPORT.findall(path.read_bytes())]
    return []


def _die(status: int) -> None:
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)
