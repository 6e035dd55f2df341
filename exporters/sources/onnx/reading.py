"""Reads the user's ONNX file."""

import math
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from ...compiler.onnx.cutting import cut
from ...compiler.onnx.evaluating import evaluate, relative_error
from ...compiler.onnx.preparing import opset_of, upgraded
from ...compiler.onnx.rewriting import rewritten
from ...compiler.onnx.training_mode import refuse_training_and_randomness
from ...config.sections import Input
from ...data.lfs import refuse_lfs_pointer
from ...data.preprocessing import noise
from ...engine.dependencies.observing import note_file_beside
from ...engine.stage import Job
from ...patches.graph.constant_inputs import drop_constant_inputs
from ...patches.shims.registry import GRAPHSURGEON, shimmed
from ...records.contract import Tensor
from ...records.errors import InputError, suggest
from ..describe import DeclaredInput, fixed_inputs
from ..size_limit import require_within_limit
from . import OnnxModel

_OLDEST_RUNNABLE_OPSET = 7


def read_model(job: Job, chosen: OnnxModel, settings: Input) -> onnx.ModelProto:
    """The model that the recipe means: cut where it says, in float32, and in an opset that ONNX Runtime has."""
    model = read_whole(job)
    for index, node in enumerate(model.graph.node):
        node.name = node.name or f"{node.op_type}_{index}"
    if opset_of(model) < _OLDEST_RUNNABLE_OPSET:
        try:
            model = upgraded(model)
        except RuntimeError as error:
            raise InputError(
                f"The file has opset {opset_of(model)}, and cannot be upgraded to a newer one: {error}. Export the "
                "model again with opset 13 or later."
            ) from error
    drop_constant_inputs(model)
    with shimmed(GRAPHSURGEON) as job.shims:
        from ...patches.graph import float16

        if chosen.inputs or chosen.outputs:
            model = _cut(model, chosen.inputs or [], chosen.outputs or [])
        refuse_training_and_randomness(model)
        if (widened := rewritten(model, [float16.rewrite])) is not model:
            _check_widening(model, widened, static_inputs(model, chosen.input_shapes, settings), job)
    return widened


def _cut(model: onnx.ModelProto, inputs: list[str], outputs: list[str]) -> onnx.ModelProto:
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    known = {value.name: value for value in (*graph.input, *graph.value_info, *graph.output)}
    for name in (*inputs, *outputs):
        if name not in known:
            raise InputError(
                f"model.inputs or model.outputs names '{name}', but the graph has no tensor of that name with a known "
                f"type. {suggest(name, known)[:300]}"
            )
    part = cut(model, [known[name] for name in inputs], [known[name] for name in outputs] or graph.output)
    for name in sorted(set(inputs) - {value.name for value in part.graph.input}):
        raise InputError(
            f"model.inputs: the graph cannot start at '{name}', or no output depends on it. Choose a tensor that the "
            "outputs are computed from."
        )
    return part


def _check_widening(half: onnx.ModelProto, widened: onnx.ModelProto, inputs: list[Tensor], job: Job) -> None:
    example = [array.astype(tensor.dtype) for array, tensor in zip(noise(inputs, seed=0), inputs, strict=True)]
    try:
        found = evaluate(widened, [x.astype("float32") if x.dtype == "float16" else x for x in example])
        error = max(map(relative_error, evaluate(half, example).values(), found.values()))
        compared = f"On random inputs, that changes its outputs by {error:.2g} of their range."
    except Exception:  # ONNX Runtime's errors share no base class
        compared = "ONNX Runtime cannot run both forms, so they were not compared."
    job.warnings.append(
        "The file computes in float16. edgebake converts it to float32, and compares the files with that float32 "
        f"model. {compared}"
    )


def read_whole(job: Job) -> onnx.ModelProto:
    """Returns the model of the stage's input `path`, with its external data inside it."""
    path = job.inputs["path"]
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InputError(
            f"{path} is not an ONNX model, or it is cut short. Export or download it again. If it is another kind of "
            "file, choose that kind with model=KIND, such as model=ultralytics or model=torch for a .pt file."
        ) from error
    if not model.graph.output:
        raise InputError(f"{path} is not an ONNX model: it has no graph. Export or download it again.")
    require_within_limit(sum(map(_bytes_once_loaded, _tensors(model.graph, *model.functions))), f"{path}, once loaded,")
    files: dict[str, Path] = {}
    try:
        for tensor in filter(external_data_helper.uses_external_data, _tensors(model.graph, *model.functions)):
            if (place := external_data_helper.ExternalDataInfo(tensor)).location not in files:
                files[place.location] = _data_file(path, place.location)
                refuse_lfs_pointer(files[place.location])
                note_file_beside(job.trace, job.inputs, "path", place.location)
            _load_external(tensor, files[place.location], place.offset or 0, place.length)
    except (ValueError, OSError) as error:
        raise InputError(f"Cannot read the external data of {path}: {error}. Put a whole copy beside it.") from error
    return model


def _data_file(model: Path, location: str) -> Path:
    """The file that a model names for its weights. It has to lie in the model's folder, wherever links lead.

    The model may be a link itself, as in Hugging Face's cache. The folder that it leads to then counts too.
    """
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise InputError(f"{model} keeps weights outside its folder, in {location}. Export it with them beside it.")
    if not (model.parent / location).is_file():
        raise InputError(f"{model} keeps weights in {location}, which is missing. Put that file beside it.")
    file = (model.parent / location).resolve()
    if not any(file.is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise InputError(
            f"{model} keeps weights in {location}, which is a link to outside its folder. Put a copy in its place."
        )
    return file


def _load_external(tensor: onnx.TensorProto, file: Path, offset: int, length: int | None) -> None:
    """The onnx package's own reader refuses every link, hard ones too."""
    size, most = file.stat().st_size, _bytes_once_loaded(tensor)
    if offset + (length or 0) > size:
        raise ValueError(f"{file.name} has {size:,} bytes, and is cut short")
    with file.open("rb") as stream:
        stream.seek(offset)
        tensor.raw_data = stream.read(min(length or most, most))
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def _bytes_once_loaded(tensor: onnx.TensorProto) -> int:
    if tensor.data_type == onnx.TensorProto.UNDEFINED:
        return 0
    kind = onnx.TensorProto.FLOAT if tensor.data_type == onnx.TensorProto.FLOAT16 else tensor.data_type
    return math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(kind).itemsize


def _tensors(*graphs: onnx.GraphProto | onnx.FunctionProto) -> list[onnx.TensorProto]:
    tensors = [tensor for graph in graphs for tensor in getattr(graph, "initializer", ())]
    for attribute in (attribute for graph in graphs for node in graph.node for attribute in node.attribute):
        tensors += [attribute.t, *attribute.tensors, *_tensors(attribute.g, *attribute.graphs)]
    return tensors


def static_inputs(model: onnx.ModelProto, shapes: list[list[int]] | None, settings: Input) -> list[Tensor]:
    """A symbolic batch becomes 1. Any other symbolic axis needs a size from the recipe."""
    declared = []
    for value in model.graph.input:
        kind = value.type.tensor_type
        shape = [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in kind.shape.dim]
        declared.append(DeclaredInput(value.name, shape, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type).name))
    return fixed_inputs(declared, shapes, settings)
