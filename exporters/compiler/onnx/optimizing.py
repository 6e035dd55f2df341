"""The ONNX file that users get: slimmed, rewritten, checked, and carrying its contract."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace

import onnx

from ...data.other_sizes import Axes, checked_axes
from ...data.preprocessing import channel_statistics
from ...data.scaling import folded
from ...engine.stage import Job
from ...engine.user_code import UserCode
from ...patches.shims.registry import GRAPHSURGEON, shimmed
from ...records.contract import Contract
from ...records.errors import StageError
from ...records.files import read_json
from .checking import reference_on_samples, write_verdict
from .evaluating import TOLERANCE
from .passes import run_passes
from .rewriting import rewritten
from .training_mode import refuse_training_and_randomness
from .weights import Removed, infer_shapes, save


def slim(
    job: Job, fold: bool, axes: Axes, slimmed: Callable[[onnx.ModelProto], tuple[onnx.ModelProto, Removed]]
) -> None:
    """Writes the slimmed model, or an empty file if onnxslim fails or does not apply."""
    model, file = _model(job, _contract(job, fold, axes)), job.out / "model.onnx"
    result, removed = model, Removed()
    with contextlib.suppress(Exception):  # the check tries again, and finds the part at fault
        result, removed = slimmed(model)
    if result is model:
        file.touch()
    else:
        save(result, file, removed)


def check_slim(job: Job, fold: bool, axes: Axes) -> None:
    """Writes which parts of onnxslim have to be left out, if any."""
    contract, slimmed = _contract(job, fold, axes), job.inputs["slimmed"]
    try:
        reference = reference_on_samples(job, _model(job, contract) if fold or axes else job.inputs["model"], contract)
    except Exception:  # ONNX Runtime may lack a kernel for a node that slimming removes. Verification has the last word
        return write_verdict(job)
    with contextlib.suppress(Exception):  # the usual case, which needs neither onnxslim nor a model in memory
        if slimmed.stat().st_size and reference.error_of_model(slimmed) <= TOLERANCE:
            return write_verdict(job)
    from .slimming import SLIM

    as_written = replace(SLIM, edit=lambda holder: holder.update(onnx.load(slimmed), SLIM.name))
    passes = [as_written if slimmed.stat().st_size else SLIM]
    return write_verdict(job, run_passes(_model(job, contract), passes, reference.error_of_model))


def optimize(job: Job, metadata: dict[str, str], references: list[str], fold: bool, axes: Axes) -> None:
    """Writes the final file: slimmed as far as that is safe, with the user's rewrites, its shapes and its contract."""
    contract, file = _contract(job, fold, axes), job.out / "model.onnx"
    model = _safely_slimmed(job, contract)
    with shimmed(GRAPHSURGEON) as job.shims, UserCode(job) as code:
        for index, reference in enumerate(references):
            with code.running(f"onnx.rewrites[{index}]"):
                model = rewritten(model, [code.function(reference, f"rewrite/{index}")])
    _name_varying_axes(model, contract)
    infer_shapes(model, data_prop=bool(axes))
    contract.metadata |= metadata
    onnx.helper.set_model_props(model, contract.metadata | {"edgebake": contract.to_json()})
    save(model, file)
    contract.write(job.out)
    del model  # the checker loads a copy of its own
    try:
        onnx.checker.check_model(file)
    except onnx.checker.ValidationError as error:
        raise StageError(f"The ONNX checker refuses the model: {error} Try onnx.slim=false.") from error


def _contract(job: Job, fold: bool, axes: Axes) -> Contract:
    """The exported model's contract, with the changes that are meant to alter what the model takes."""
    contract = Contract.read(job.inputs["contract"])
    contract.dynamic_axes = checked_axes(axes, contract)
    if fold:
        contract.preprocessing = folded(contract)
    return contract


def _model(job: Job, contract: Contract) -> onnx.ModelProto:
    """The exported model, changed to take what this contract says."""
    model = onnx.load(job.inputs["model"])
    refuse_training_and_randomness(model)
    if contract.dynamic_axes:
        _loosen(model, contract.dynamic_axes)
    if (how := contract.preprocessing) and how.folded:
        with shimmed(GRAPHSURGEON) as job.shims:
            from ...patches.graph import fold_normalization

            mean, std = channel_statistics(how)
            model = rewritten(model, [functools.partial(fold_normalization.rewrite, mean=mean, std=std)])
    return model


def _safely_slimmed(job: Job, contract: Contract) -> onnx.ModelProto:
    left_out = read_json(job.inputs["left_out"]) if "slimmed" in job.inputs else None
    if left_out == [] and job.inputs["slimmed"].stat().st_size:
        return onnx.load(job.inputs["slimmed"])
    if left_out is None:
        return _model(job, contract)
    from .slimming import SLIM, slimmed

    return _model(job, contract) if SLIM.name in left_out else slimmed(_model(job, contract), left_out)


def _name_varying_axes(model: onnx.ModelProto, contract: Contract) -> None:
    for value, tensor in zip(model.graph.output, contract.outputs, strict=False):
        if tensor.varies:  # the tracer knows only the first axis by name, and the others not at all
            shape = ["detections", *tensor.shape[1:]]
            value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shape))


def _loosen(model: onnx.ModelProto, axes: Axes) -> None:
    """Names the inputs' dynamic axes, and forgets every size that was worked out from them."""
    for value in model.graph.input:
        for axis, name in axes.get(value.name, {}).items():
            value.type.tensor_type.shape.dim[int(axis)].dim_param = name
    for value in model.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    del model.graph.value_info[:]
