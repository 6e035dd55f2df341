"""The files and settings that identify a source model, and the checks that need no framework."""

import re
import subprocess
from dataclasses import asdict, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgebake.config.schema import Recipe
from edgebake.engine.code import tool_version
from edgebake.errors import InputError, suggest

_TOOLS = {
    "timm": ("torch", "timm"),
    "torchvision": ("torch", "torchvision"),
    "ultralytics": ("torch", "ultralytics"),
    "transformers": ("torch", "transformers", "timm"),
    "torch": ("torch", "torchvision", "timm", "ultralytics"),
    "onnx": ("onnx", "onnxruntime", "onnx-graphsurgeon"),
}
_DTYPES = ("float32", "int64", "int32", "int16", "int8", "uint8", "bool")


@dataclass(frozen=True)
class Source:
    files: dict[str, Path]
    params: dict[str, Any]
    tools: tuple[str, ...]


def identify(recipe: Recipe) -> Source:
    """Paths become inputs, so that a key holds their content and not their place."""
    model, files = asdict(recipe.model), {}
    if (kind := model["kind"]) in ("transformers", "ultralytics") and tool_version(kind) is None:
        raise InputError(
            f"model={kind} needs the extra of that name. Run `pip install '.[{kind}]'` in edgebake's folder."
        )
    if kind == "transformers" and (folder := Path(model["name"]).expanduser()).is_dir():
        files["folder"], model["name"] = folder.absolute(), None
    if kind == "ultralytics":
        model["weights"], model["scale"] = _ultralytics_file(Path(model["weights"]))
    for name in ("weights", "path", "labels"):
        if path := model.pop(name, None):
            files[name] = existing_file(path, f"model.{name}")
            model[f"{name}_suffix"] = files[name].suffix.lower()
    for index, path in enumerate(model.pop("depends", [])):
        files[f"depends/{index}"] = Path(path) if Path(path).is_dir() else existing_file(path, "model.depends")
    if "factory" in model:
        model["factory"], file = function_reference(model["factory"], "model.factory")
        files |= {"factory": file} if file else {}
        _check_signature(model)
    settings = asdict(recipe.input)
    del settings["fold_normalization"]
    return Source(files, {"model": model, "input": settings}, (*_TOOLS[model["kind"]], "pillow"))


def existing_file(path: str | Path, key: str) -> Path:
    file = Path(path)
    if not file.is_file():
        siblings = [sibling.name for sibling in file.parent.iterdir()] if file.parent.is_dir() else []
        close = suggest(file.name, siblings)
        remedy = "Name a file." if file.is_dir() else close if close.startswith("Did") else "Check the path."
        raise InputError(f"{key}: {file} {'is a folder' if file.is_dir() else 'does not exist'}. {remedy}")
    return file


def function_reference(reference: str, key: str) -> tuple[str, Path | None]:
    """As a stage takes it, and the file that it names, if it names one."""
    module, _, function = reference.rpartition(":")
    if not module or not function.isidentifier():
        raise InputError(f"{key} is '{reference}'. Write it as file.py:function or package.module:function.")
    if module.endswith(".py"):
        return f":{function}", existing_file(module, key)
    top = module.partition(".")[0]
    if not top.isidentifier() or not (Path(top).is_dir() or Path(f"{top}.py").is_file() or find_spec(top)):
        raise InputError(
            f"{key}: there is no module '{top}' here or installed. Install it, or name a file.py:function."
        )
    return reference, None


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


def _check_signature(model: dict[str, Any]) -> None:
    shapes = model["input_shapes"]
    if not shapes or not all(isinstance(shape, list) and all(side > 0 for side in shape) for shape in shapes):
        raise InputError(f"model.input_shapes is {shapes}. Give positive sizes for each input, such as [[1,3,32,32]].")
    for name in ("input_names", "input_dtypes"):
        if model[name] is not None and len(model[name]) != len(shapes):
            raise InputError(f"model.{name} has {len(model[name])} entries. Give {len(shapes)}: one per input shape.")
    for dtype in model["input_dtypes"] or []:
        if dtype not in _DTYPES:
            raise InputError(f"model.input_dtypes cannot hold '{dtype}'. {suggest(dtype, _DTYPES)}")
    if len(set(names := [*(model["input_names"] or []), *(model["output_names"] or [])])) != len(names):
        raise InputError("model.input_names and model.output_names repeat a name. Make each one unique.")


def _ultralytics_file(path: Path) -> tuple[Path, str]:
    """`yolo11n-pose.yaml` means `yolo11-pose.yaml` at scale n, which may be a file that Ultralytics ships."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return path, ""
    scaled = re.fullmatch(r"(.*\d)([nsmlx])((?:-.*)?\.ya?ml)", path.name)
    names = [path.name, *([scaled[1] + scaled[3]] if scaled else [])]
    spec = find_spec("ultralytics")
    shipped = (
        Path(spec.origin).parent / "cfg" / "models" if spec and spec.origin and path.parent == Path.cwd() else None
    )
    candidates = [path.with_name(name) for name in names]
    candidates += [file for name in names for file in sorted(shipped.rglob(name))] if shipped else []
    return next((file for file in candidates if file.is_file()), path), scaled[2] if scaled else ""
