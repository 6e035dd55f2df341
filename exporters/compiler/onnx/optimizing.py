"""The ONNX file that users get: slimmed, rewritten, checked, and carrying its contract."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace

import onnx

from ...data.other_sizes import Axes, checked_axes
from ...data.preprocessing import channel_statistics
from ...data.scaling import require_scaling
from ...engine.stage import Job
from ...engine.user_code import UserCode
from ...patches.shims.registry import GRAPHSURGEON, shimmed
from ...records.contract import Contract
from ...records.errors import InputError, StageError
from ...records.files import read_json
from ..passes.checking import Checked
from . import slimming
from .checking import reference_on_samples, write_verdict
from .passes import run_passes
from .randomness import refuse_randomness
from .rewriting import rewritten


def slim(job: Job, fold: bool, axes: Axes) -> None:
    model, file = _as_asked(job, fold, axes)[0], job.out / "model.onnx"
    slimmed = model
    with contextlib.suppress(Exception):  # the check tries again, and finds the part at fault
        slimmed = slimming.slimmed(model)
    file.write_bytes(b"" if slimmed is model else slimmed.SerializeToString())


def check_slim(job: Job, fold: bool, axes: Axes) -> None:
    model, contract = _as_asked(job, fold, axes)
    try:
        reference = reference_on_samples(job, model, contract)
    except Exception:  # ONNX Runtime may lack a kernel for a node that slimming removes. Verification has the last word
        write_verdict(job, Checked(model))
    else:
        write_verdict(
            job, run_passes(model, [slimming.slimming(functools.partial(_slimmed, job))], reference.error_of_model)
        )


def optimize(job: Job, metadata: dict[str, str], references: list[str], fold: bool, axes: Axes) -> None:
    model, contract = _as_asked(job, fold, axes)
    if "slimmed" in job.inputs and slimming.NAME not in (left := read_json(job.inputs["left_out"])):
        model = _slimmed(job, model, left)
    with shimmed(GRAPHSURGEON) as job.shims, UserCode(job) as code:
        for index, reference in enumerate(references):
            with code.running(f"onnx.rewrites[{index}]"):
                model = rewritten(model, [code.function(reference, f"rewrite/{index}")])
    for value, tensor in zip(model.graph.output, contract.outputs, strict=False):
        if tensor.varies:  # the tracer knows only the first axis by name, and the others not at all
            shape = ["detections", *tensor.shape[1:]]
            value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))
    model = onnx.shape_inference.infer_shapes(model, data_prop=bool(axes))
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError as error:
        raise StageError(f"The ONNX checker refuses the model: {error} Try onnx.slim=false.") from error
    contract.metadata |= metadata
    onnx.helper.set_model_props(model, contract.metadata | {"edgebake": contract.to_json()})
    onnx.save(model, job.out / "model.onnx")
    contract.write(job.out)


def _as_asked(job: Job, fold: bool, axes: Axes) -> tuple[onnx.ModelProto, Contract]:
    """The exported model, with the changes that are meant to alter what it takes."""
    model, contract = onnx.load(job.inputs["model"]), Contract.read(job.inputs["contract"])
    refuse_randomness(model)
    contract.dynamic_axes = checked_axes(axes, contract)
    if axes:
        _loosen(model, contract.dynamic_axes)
    if fold:
        require_scaling(contract, "input.fold_normalization is for pictures")
        if (how := contract.preprocessing) is None:
            raise InputError("input.fold_normalization needs a model that takes a picture. Drop that setting.")
        with shimmed(GRAPHSURGEON) as job.shims:
            from ...patches.graph import fold_normalization

            mean, std = channel_statistics(how)
            model = rewritten(model, [functools.partial(fold_normalization.rewrite, mean=mean, std=std)])
        contract.preprocessing = replace(how, folded=True)
    return model, contract


def _loosen(model: onnx.ModelProto, axes: Axes) -> None:
    """Names the inputs' dynamic axes, and forgets every size that was worked out from them."""
    for value in model.graph.input:
        for axis, name in axes.get(value.name, {}).items():
            value.type.tensor_type.shape.dim[int(axis)].dim_param = name
    for value in model.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    del model.graph.value_info[:]


def _slimmed(job: Job, model: onnx.ModelProto, left_out: Sequence[str]) -> onnx.ModelProto:
    """Runs onnxslim, unless no part is left out: the stage `slim` has that result."""
    if not left_out and job.inputs["slimmed"].stat().st_size:
        return onnx.load(job.inputs["slimmed"])
    return slimming.slimmed(model, left_out)
