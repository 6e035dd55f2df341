"""model=onnx: a ready-made file."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from edgebake.contract import Tensor
from edgebake.errors import InputError
from edgebake.job import Job


def read_model(job: Job) -> onnx.ModelProto:
    """With its external data inside it."""
    path = job.inputs["path"]
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(f"{path} is not an ONNX model, or it is cut short. Export or download it again.") from error
    if not model.graph.output:
        raise InputError(f"{path} is not an ONNX model: it has no graph. Export or download it again.")
    tensors = [t for t in external_data_helper._get_all_tensors(model) if external_data_helper.uses_external_data(t)]
    for location in sorted({external_data_helper.ExternalDataInfo(tensor).location for tensor in tensors}):
        if Path(location).is_absolute() or ".." in Path(location).parts:
            raise InputError(f"{path} keeps weights outside its folder, in {location}. Export it with them beside it.")
        if not (path.parent / location).is_file():
            raise InputError(f"{path} keeps weights in {location}, which is missing. Put that file beside it.")
        job.discovered.append(f"path:{location}")
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (onnx.checker.ValidationError, ValueError, OSError) as error:
        raise InputError(
            f"Cannot read the external data of {path}: {error}. Put a plain, whole copy beside it."
        ) from error
    return model


def static_inputs(model: onnx.ModelProto, shapes: list[list[int]] | None, settings: dict[str, Any]) -> list[Tensor]:
    """A symbolic batch becomes 1. Any other symbolic axis needs a size from the recipe."""
    constants = {initializer.name for initializer in model.graph.initializer}
    declared = [value for value in model.graph.input if value.name not in constants]
    if shapes and len(shapes) != len(declared):
        names = ", ".join(value.name for value in declared)
        raise InputError(f"model.input_shapes has {len(shapes)} shapes. Give one for each of: {names}.")
    inputs = []
    for position, value in enumerate(declared):
        kind = value.type.tensor_type
        fixed = [dim.dim_value if dim.dim_value > 0 else None for dim in kind.shape.dim]
        wanted: list[Any] = shapes[position] if shapes else [1, *[None] * len(fixed)][: len(fixed)]
        if not shapes and position == 0 and len(fixed) == 4:
            given = dict(zip("hw", settings["size"] or [], strict=False)) | {"n": 1, "c": settings["channels"]}
            wanted = [given.get(axis) for axis in settings["layout"]]
        shape = [size or want for size, want in zip(fixed, wanted, strict=False)] if fixed else wanted
        if None in shape or (shapes and shape != wanted):
            shown = [dim.dim_value or dim.dim_param or "?" for dim in kind.shape.dim]
            raise InputError(
                f"The input {value.name} has the shape {shown}. Give a size that fits it with input.size=[H,W] or "
                "model.input_shapes=[[...]]."
            )
        inputs.append(Tensor(value.name, shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name))
    return inputs
