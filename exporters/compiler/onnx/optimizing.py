"""The ONNX file that users get: slimmed, rewritten, checked, and carrying its contract."""

import functools
from dataclasses import replace

import onnx

from ...data.other_sizes import Axes, checked_axes
from ...data.preprocessing import channel_statistics
from ...data.samples import example_inputs
from ...engine.stage import Job
from ...engine.user_code import UserCode
from ...inference.runtimes.runner import encode_inputs
from ...patches.shims.registry import GRAPHSURGEON, shimmed
from ...records.contract import Contract
from ...records.errors import InputError, StageError
from .groups import concatenated_groups
from .passes import run_passes
from .reference import Reference
from .rewriting import Rewrite, rewritten


def optimize(job: Job, slim: bool, metadata: dict[str, str], references: list[str], fold: bool, axes: Axes) -> None:
    model, contract = onnx.load(job.inputs["model"]), Contract.read(job.inputs["contract"])
    contract.dynamic_axes = checked_axes(axes, contract)
    if axes:
        _loosen(model, contract.dynamic_axes)
    with shimmed(GRAPHSURGEON) as job.shims, UserCode(job) as code:
        from ...patches.graph import fold_normalization

        rewrites: list[Rewrite] = []
        how = contract.preprocessing
        if fold:
            if how is None:
                raise InputError("input.fold_normalization needs a model that takes a picture. Drop that setting.")
            mean, std = channel_statistics(how)
            rewrites.append(functools.partial(fold_normalization.rewrite, mean=mean, std=std))
            contract.preprocessing = replace(how, folded=True)
        model = rewritten(model, rewrites)
        if slim:
            model = _slimmed(model, contract, job)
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
    if contract.restore is None:
        contract.outputs = contract.source_outputs = [
            replace(
                tensor,
                groups=tensor.groups
                or ([] if contract.coordinates or tensor.varies else concatenated_groups(model, tensor.name)),
            )
            for tensor in contract.source_outputs
        ]
    contract.metadata |= metadata
    onnx.helper.set_model_props(model, contract.metadata | {"edgebake": contract.to_json()})
    onnx.save(model, job.out / "model.onnx")
    contract.write(job.out)


def _loosen(model: onnx.ModelProto, axes: Axes) -> None:
    """Names the inputs' dynamic axes, and forgets every size that was worked out from them."""
    for value in model.graph.input:
        for axis, name in axes.get(value.name, {}).items():
            value.type.tensor_type.shape.dim[int(axis)].dim_param = name
    for value in model.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    del model.graph.value_info[:]


def _slimmed(model: onnx.ModelProto, contract: Contract, job: Job) -> onnx.ModelProto:
    from .slimming import SLIM

    try:
        reference = Reference(model, encode_inputs(example_inputs(contract), contract), contract.outputs)
    except Exception:  # ONNX Runtime may lack a kernel for a node that slimming removes. Verification has the last word
        return SLIM.apply(model, ())
    slimmed = run_passes(model, [SLIM], reference.error_of_model)
    job.warnings += slimmed.warnings
    return slimmed.model
