"""What a source of models is, and the files and settings that identify one model. None of it needs a framework."""

import copy
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..config.fields import MISSING
from ..config.plugins import find
from ..config.schema import Recipe
from ..config.sections import DECODERS, Exporter, Input, ModelSettings
from ..data.lfs import refuse_lfs_pointer
from ..engine.stage import Stage
from ..records.errors import InputError, suggest
from ..records.files import plain
from ..records.quantization import Kernels
from .heads import Head

_OWN = "file.py:function"


@dataclass
class ModelSpec:
    """What a source's stages are told. Paths have become their inputs, so that a key holds content and no place."""

    settings: dict[str, Any]
    input: Input
    hints: dict[str, str]  # what the names of those files said
    prepared_inputs: bool = False  # every sample is an array, which nothing of ours prepares


@dataclass(frozen=True)
class Quantized:
    """What planning has to know of a model that computes in integers."""

    target: str  # the one for such files. Float artifacts are held to its limits
    kept_for: frozenset[Kernels] = frozenset()  # these run the model's own integers: `describe` writes integers.tflite


@dataclass(frozen=True, kw_only=True)
class Source:
    """`describe` writes contract.json, and model.onnx too unless it `gives_graph` or has a stage to `export`."""

    settings: type[ModelSettings]
    tools: tuple[str, ...]
    optional_tools: tuple[str, ...] = ()  # in the key, but a build can do without
    describe: Stage[[ModelSpec]]
    reference: Stage[[ModelSpec, int]]
    rounding: Stage[[ModelSpec, int]] | None = None
    export: Stage[[ModelSpec, Head, Exporter, int | None, dict[str, dict[str, str]]]] | None = None
    measure_patched: Stage[[ModelSpec, Head, int]] | None = None
    gives_graph: bool = False  # `describe` writes model.tflite, a float32 graph, and the ONNX file is made from that
    quantized: Callable[[Recipe], Quantized | None] = lambda recipe: None  # if the model itself computes in integers
    runs_users_code: Callable[[Recipe], bool] = lambda recipe: False  # if so, each stage gets a process of its own
    patches_head: bool = False  # head=auto may choose another form than the original
    check: Callable[[Recipe], None] = lambda recipe: None  # refuses what it cannot use
    # May change a copy of the settings before their paths are taken, and add to the files and the hints.
    locate: Callable[[Any, dict[str, Path], dict[str, str]], None] = lambda settings, files, hints: None
    load: Callable[..., Any] | None = None  # for stages that several sources share. Its code is in their keys


def find_source(recipe: Recipe) -> Source:
    return find("source", recipe.model.kind)


def identify(recipe: Recipe) -> tuple[dict[str, Path], ModelSpec]:
    source, model, files, hints = find_source(recipe), copy.copy(recipe.model), dict[str, Path](), dict[str, str]()
    if model.has_own_decoder and ":" not in str(model.decoder):
        raise InputError(f"model.decoder cannot be '{model.decoder}'. {suggest(str(model.decoder), [*DECODERS, _OWN])}")
    source.locate(model, files, hints)
    for item in fields(model):
        name, key, path = item.name, f"model.{item.name}", getattr(model, item.name)
        if not path or not item.metadata.get("path") or (name == "decoder" and path in DECODERS):
            continue
        if isinstance(path, list):
            files |= {f"{name}/{i}": Path(p) if Path(p).is_dir() else existing_file(p, key) for i, p in enumerate(path)}
            setattr(model, name, [])
        elif item.metadata["or_module"]:
            reference, file = function_reference(path, key)
            files |= {name: file} if file else {}
            setattr(model, name, reference)
        else:
            files[name], hints[f"{name}_suffix"] = existing_file(path, key), Path(path).suffix.lower()
            setattr(model, name, MISSING)
    return files, ModelSpec(plain(model), replace(recipe.input, fold_normalization=False), hints)


def existing_file(path: str | Path, key: str) -> Path:
    file = Path(path)
    if not file.is_file():
        siblings = [sibling.name for sibling in file.parent.iterdir()] if file.parent.is_dir() else []
        close = suggest(file.name, siblings)
        remedy = (
            "Give the path of a file." if file.is_dir() else close if close.startswith("Did") else "Check the path."
        )
        if key == "model.weights" and remedy == "Check the path.":
            remedy = "Check the path, or download the file first: edgebake does not fetch weights by their file name."
        if key in ("model.weights", "model.path") and "*" in str(path):
            remedy = f"To build every file that it matches, give -m and {key}=PATTERN on the command line."
        raise InputError(f"{key}: {file} {'is a folder' if file.is_dir() else 'does not exist'}. {remedy}")
    refuse_lfs_pointer(file)
    return file


def function_reference(reference: str, key: str) -> tuple[str, Path | None]:
    """As a stage takes it, and the file that it names, if it names one."""
    module, _, function = reference.rpartition(":")
    if not module or not function.isidentifier():
        raise InputError(f"{key} is '{reference}'. Write it as file.py:function or package.module:function.")
    if module.endswith(".py"):
        return f":{function}", existing_file(module, key)
    top = module.partition(".")[0]
    if top == "__main__":
        raise InputError(
            f"{key}: {function} is defined in the running script or notebook, which edgebake's worker processes cannot "
            "import. Put it in a file of its own, and refer to that file."
        )
    if not top.isidentifier() or not (Path(top).is_dir() or Path(f"{top}.py").is_file() or find_spec(top)):
        remedy = (
            "run edgebake from the folder that holds it"
            if key.endswith("_target_")
            else "give the path of its file, as in path/to/file.py:function"
        )
        raise InputError(
            f"{key}: there is no module '{top}' in the working folder or among the installed packages. Install it, or "
            f"{remedy}."
        )
    return reference, None


def require_target(node: dict[str, Any], key: str) -> None:
    target = node.get("_target_")
    if not isinstance(target, str) or "." not in target or not all(map(str.isidentifier, target.split("."))):
        given = "has no _target_" if target is None else f"has the _target_ '{target}'"
        raise InputError(
            f"{key} {given}. It needs the import path of a class or function, as in "
            f"{key}._target_=package.module.Class."
        )
    function_reference(":".join(target.rsplit(".", 1)), f"{key}._target_")


def other_interpreter(path: str) -> dict[str, str]:
    """With the versions of its converters, which belong in the key."""
    query = "from importlib.metadata import version; print(version('onnx2tf'), version('tensorflow'))"
    try:
        run = subprocess.run([existing_file(path, "convert.python"), "-I", "-c", query], capture_output=True, text=True)
    except OSError as error:
        raise InputError(f"convert.python: cannot run {path}: {error.strerror}. Name a Python interpreter.") from error
    if run.returncode or len(versions := run.stdout.split()) != 2:
        raise InputError(f"convert.python: {path} is not a Python with onnx2tf and tensorflow. Install both there.")
    return {"path": path, "onnx2tf": versions[0], "tensorflow": versions[1]}
