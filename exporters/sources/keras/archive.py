"""Reads the description of the layers in a Keras file, and refuses one whose loading would run code from the file."""

import functools
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf

from ...inference.runtimes.tensorflow_ops import COMPUTING
from ...records.errors import InputError

_EXPORT = "Or load the model yourself, save it with model.export(FOLDER), and use model=saved_model."
# Keras 2 calls any of TensorFlow's functions that a file names. Those from these modules only compute.
_COMPUTING_MODULES = re.compile(
    r"tensorflow\.python\.(framework\.tensor_conversion|ops\.(gen_)?"
    r"(array_|math_|special_math_|clip_|sort_|nn_|linalg|signal|spectral_|manip_|image_|tensor_(getitem|math)_|weak_))"
)


@dataclass(frozen=True)
class Archive:
    path: Path
    suffix: str  # by its content: Keras goes by the name, and some releases wrote HDF5 into a .keras file
    is_keras_2: bool
    config: dict[str, Any]

    def objects(self) -> Iterator[dict[str, Any]]:
        """Yields the description of each layer, function and other object, however deep it lies."""
        pending: list[Any] = [self.config]
        while pending:
            if isinstance(node := pending.pop(), dict) and isinstance(node.get("class_name"), str):
                yield node
            pending += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


def read_archive(path: Path) -> Archive:
    """Raises InputError if the file is of another format, is damaged, or holds only weights."""
    with path.open("rb") as stream:
        start = stream.read(8)
    try:
        if start.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                suffix, config = ".keras", archive.read("config.json")
                version = json.loads(archive.read("metadata.json"))["keras_version"]
        elif h5py.is_hdf5(path):
            with h5py.File(path) as file:
                suffix, config, version = ".h5", file.attrs.get("model_config"), file.attrs.get("keras_version", "2")
        else:
            remedy = "Use model=tflite." if start[4:] == b"TFL3" else "Name a .keras or .h5 file."
            raise InputError(f"{path} is not a Keras model. {remedy}")
        if config is None:
            raise InputError(f"{path} holds only weights. Load them into the model, and save that with model.save().")
        version = version.decode() if isinstance(version, bytes) else str(version)
        return Archive(path, suffix, version.startswith("2"), json.loads(config))
    except (zipfile.BadZipFile, zlib.error, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not a complete Keras model, and may be cut short. Save or download it again."
        ) from error


def require_safe(archive: Archive, custom: Collection[str]) -> None:
    """Refuses Python lambdas, as Keras 3's safe mode does, and what else Keras 2 would import or call unchecked."""
    for node in archive.objects():
        kind, config = node["class_name"], node["config"] if isinstance(node.get("config"), dict) else {}
        layer = f"The layer {config.get('name')} of {archive.path}"
        inner = [value.get("class_name") for value in config.values() if isinstance(value, dict)]
        if "__lambda__" in inner or any(key.endswith("_type") and config[key] == "lambda" for key in config):
            # Keras 2 stores the code of a named function too.
            change = "Make it a subclass of Layer" if archive.is_keras_2 else "Give the layer a named function"
            raise InputError(
                f"{layer} holds a Python lambda, and loading it could run any code. {change}, and name the file that "
                f"defines that with model.custom_objects=FILE.py. {_EXPORT}"
            )
        if not archive.is_keras_2:
            continue
        name = str(node["config"] if kind == "function" else kind)
        is_custom = name in custom or node.get("registered_name") in custom
        if str(node.get("module") or "keras").split(".")[0] not in ("keras", "tf_keras", "builtins") and not is_custom:
            raise unknown_object(archive.path, name)
        if (kind == "function" or node.get("module") == "builtins") and not is_custom and not _is_keras_function(name):
            raise unknown_object(archive.path, name)
        if ("function" in config and kind.endswith("OpLambda") and not _only_computes(config["function"])) or (
            kind == "TensorFlowOpLayer" and config.get("node_def", {}).get("op") not in COMPUTING
        ):
            called = config.get("function") or config.get("node_def", {}).get("op")
            raise InputError(
                f"{layer} calls {called}, which could do more than compute, so edgebake does not load it. Replace that "
                f"call. {_EXPORT}"
            )


def unknown_object(path: Path, name: str) -> InputError:
    """The error for a layer or a function that is not Keras' own."""
    return InputError(
        f"{path} uses {name}, which is not part of Keras. Name the Python file that defines it with "
        f"model.custom_objects=FILE.py. {_EXPORT}"
    )


def _is_keras_function(name: str) -> bool:
    import tf_keras

    return any(hasattr(each, name) for each in (tf_keras.activations, tf_keras.losses, tf_keras.metrics))


def _only_computes(symbol: object) -> bool:
    function = functools.reduce(lambda scope, name: getattr(scope, name, None), str(symbol).split("."), tf)
    return bool(_COMPUTING_MODULES.match(str(getattr(function, "__module__", ""))))
