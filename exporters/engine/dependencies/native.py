"""Native code opens files without Python's knowing, so it counts as out of sight unless it is known here.

A library is known if its native code opens no file, or only in modules whose every call is watched. A call that is
handed the name of a file depends on that file. Any other text may be a pattern or an address, and is out of sight.
"""

import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import BuiltinFunctionType, MethodDescriptorType, ModuleType, WrapperDescriptorType
from typing import Any

# By module, the names that are watched. Of OpenCV, that is all but those that only write or draw their text.
WATCHED = {
    "cv2": r"(?!imwrite|imencode|putText|getTextSize|VideoWriter|error$|_).*",
    "h5py.h5f": "open",
    "onnx.onnx_cpp2py_export.checker": r".*_path",
    "onnx.onnx_cpp2py_export.shape_inference": r".*_path",
    "onnxruntime": "InferenceSession",
    "PIL._imagingcms": "profile_open",
    "PIL._imagingft": "getfont",
    "safetensors": "safe_open",
    "safetensors.numpy": "safe_open",
    "safetensors.torch": "safe_open",
    "scipy.io._fast_matrix_market._fmm_core": "open_read_file",
    "torch": "from_file",
    "torch.jit": "load",
    "torchvision.io": r"read_\w+|decode_image|VideoReader",
    **dict.fromkeys(("_dbm", "_gdbm"), "open"),
}
KNOWN = frozenset(
    {name.partition(".")[0] for name in WATCHED}
    | {"numpy", "pandas", "sklearn", "skimage", "matplotlib", "yaml", "google", "ml_dtypes", "pycocotools", "numba"}
    | {"triton", "regex", "psutil", "pydantic", "pydantic_core", "msgpack", "msgspec", "orjson", "ujson", "shapely"}
    | {"imagecodecs", "markupsafe", "charset_normalizer", "aiohttp", "wrapt", "optree", "stringzilla", "simsimd"}
)
# These take one file, whether it is there or not. Their other texts are modes and devices.
TAKES_ONE_FILE = re.compile(r"cv2\.im(read\w*|count)|(?!cv2\.|h5py\.|_g?dbm\.|.*[Vv]ideo).*")
Listener = Callable[[str, str], None]  # takes a text, and the name of what is handed it


class _Reader:
    """Stands in for a class that cannot be changed, also in `isinstance`, in annotations and as a base class."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        self.__wrapped__, self._call, self.edgebake_watches = original, call, True

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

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
    for name, module in list(sys.modules.items()):
        names = WATCHED.get("cv2" if name.startswith("cv2.") else name)
        for key in filter(re.compile(names).fullmatch, list(vars(module))) if names and module else ():
            if not callable(original := vars(module)[key]) or hasattr(original, "edgebake_watches"):
                continue
            if not name.startswith("cv2"):
                call = _watched(original, f"{name}.{key}", listener)
                setattr(module, key, _Reader(original, call) if isinstance(original, type) else call)
            elif isinstance(original, BuiltinFunctionType):
                setattr(module, key, _watched(original, f"{name}.{key}", listener))
            elif isinstance(original, type) and original.__module__.startswith("cv2"):
                _watch_methods(original, f"{name}.{key}", listener)


def _watch_methods(owner: type, title: str, listener: Listener) -> None:
    for key, member in list(vars(owner).items()):
        if isinstance(member, MethodDescriptorType) or (key == "__init__" and type(member) is WrapperDescriptorType):
            setattr(owner, key, _watched(member, title, listener))
        elif isinstance(member, staticmethod) and isinstance(member.__func__, BuiltinFunctionType):
            setattr(owner, key, staticmethod(_watched(member.__func__, title, listener)))


def _watched(function: Any, title: str, listener: Listener) -> Callable[..., Any]:
    takes_bytes = title.startswith(("h5py", "PIL"))  # elsewhere, bytes are the content itself

    @functools.wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if isinstance(value, str | os.PathLike) or (takes_bytes and isinstance(value, bytes)):
                listener(os.fsdecode(value), title)
        return function(*args, **kwargs)

    call.edgebake_watches = True  # type: ignore[attr-defined]
    return call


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


def names_other_files(file: Path, reader: str) -> bool:
    """Whether a file that this reader is handed may lead it to further ones."""
    if not file.is_file():
        return False
    if reader.startswith("h5py"):
        return _links_outward(file)
    if file.suffix == ".onnx":  # the key by which a tensor names a file of its own
        return b"\n\x08location\x12" in file.read_bytes()
    if "Video" in reader:
        with file.open("rb") as stream:
            return b"\0" not in stream.read(512)  # a playlist
    return False


def _links_outward(file: Path) -> bool:
    h5py = sys.modules["h5py"]

    def leads_out(name: str, link: object) -> bool | None:
        """None goes on to the next."""
        if isinstance(link, h5py.HardLink) and isinstance(data := opened[name], h5py.Dataset):
            return bool(data.is_virtual or data.external) or None
        return isinstance(link, h5py.ExternalLink) or None

    try:
        with h5py.File(file) as opened:
            return bool(opened.visititems_links(leads_out))
    except (OSError, AttributeError):  # it is open for writing, or h5py is older than 3.11
        return True
