"""Native code opens files without Python's knowing. For the readers that models use, the call tells which."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

# By module, the functions and classes that take the name of a file to read.
READERS = {
    "cv2": r"imread\w*|imcount|read\w+|VideoCapture|FileStorage|CascadeClassifier|\w+_(create|load)|Face\w+",
    "cv2.dnn": r"read\w+|\w*Model",
    "h5py": "File",
    "onnxruntime": "InferenceSession",
    "safetensors": "safe_open",
    "safetensors.numpy": "safe_open",
    "safetensors.torch": "safe_open",
    "torch": "from_file",
    "torch.jit": "load",
    "torchvision.io": r"read_\w+|decode_image",
}
# Libraries with native code that reads files only through Python, or through the readers above.
UNDERSTOOD = frozenset(
    {name.partition(".")[0] for name in READERS}
    | {"numpy", "scipy", "pandas", "sklearn", "skimage", "matplotlib", "PIL", "yaml", "onnx", "google", "ml_dtypes"}
    | {"pycocotools", "numba", "triton", "regex", "psutil", "pydantic", "msgpack", "orjson", "ujson", "shapely"}
)
Listener = Callable[[str], None]


class _Reader:
    """Stands in for a function or a class, also in `isinstance`, in annotations and as a base class."""

    def __init__(self, original: Any, listener: Listener) -> None:
        self.__wrapped__, self._listener = original, listener

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if isinstance(value, str | os.PathLike):
                self._listener(os.fsdecode(value))
        return self.__wrapped__(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, self.__wrapped__)

    def __mro_entries__(self, bases: object) -> tuple[Any, ...]:
        return (self.__wrapped__,)

    def __or__(self, other: Any) -> Any:
        return self.__wrapped__ | other

    def __ror__(self, other: Any) -> Any:
        return other | self.__wrapped__


def listen_to_readers(listener: Listener) -> None:
    """In the modules that are loaded by now, and for good: a process that ran the user's code is not used again."""
    for module_name, names in READERS.items():
        if module := sys.modules.get(module_name):
            for name in filter(re.compile(names).fullmatch, list(vars(module))):
                if callable(original := vars(module)[name]) and not isinstance(original, _Reader):
                    setattr(module, name, _Reader(original, listener))


def listen_once_loaded(name: str, path: Sequence[str] | None, listener: Listener) -> ModuleSpec | None:
    """For an import hook to return in place of the module's own spec."""
    spec = PathFinder.find_spec(name, path)
    if spec and spec.loader:
        execute = spec.loader.exec_module

        def execute_and_listen(module: ModuleType) -> None:
            execute(module)
            listen_to_readers(listener)

        spec.loader.exec_module = execute_and_listen  # type: ignore[method-assign]
    return spec


def names_external_data(model: Path) -> bool:
    """Whether an ONNX file has the key by which a tensor names a file of its own."""
    return model.is_file() and b"\n\x08location\x12" in model.read_bytes()
