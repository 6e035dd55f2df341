"""PyTorch to ONNX, and the check of a patched model before it gets that far."""

from typing import Any

import numpy as np
import onnx

from ...compiler.onnx.modules import name_after_modules
from ...data.other_sizes import Axes, checked_axes
from ...data.samples import example_inputs
from ...engine.stage import Job
from ...evaluation.measuring import record_measurements
from ...planner.heads import Head
from ...planner.source import ModelSpec
from ...records.contract import Contract
from ...records.errors import InputError, StageError
from .opening import open_model
from .patching import exportable
from .runner import TorchRunner
from .tracing import write_onnx


def export(job: Job, spec: ModelSpec, head: Head, dynamo: bool, opset: int | None, axes: Axes) -> None:
    source, path = Contract.read(job.inputs["contract"]), job.out / "model.onnx"
    if dynamo and any(tensor.varies for tensor in source.outputs):
        raise InputError("torchvision's R-CNNs can only be traced. Use onnx.exporter=torchscript.")
    with open_model(job, spec) as (loaded, code):
        module, contract = exportable(loaded, source, head, job, code)
        axes = checked_axes(axes, source)
        if axes:
            loaded.make_dynamic(module.wrapped)
        example = loaded.tensors(example_inputs(source))
        names = [tensor.name for tensor in contract.inputs], [tensor.name for tensor in contract.outputs]
        try:
            write_onnx(module, example, str(path), *names, dynamo, opset, **_dynamic(axes, contract, dynamo))
        except Exception as error:
            other = "torchscript" if dynamo else "dynamo"
            reason = " ".join(str(error).split())[:400].rstrip(".")
            raise StageError(
                f"ONNX export failed: {reason}. Try another onnx.opset, or onnx.exporter={other}."
            ) from error
    model = onnx.load(path)
    name_after_modules(model, {name for name, _ in module.wrapped.named_modules(remove_duplicate=False)}, "wrapped")
    _restore_unused_inputs(model, contract)
    onnx.save(model, path)
    contract.write(job.out)


def _dynamic(axes: Axes, contract: Contract, dynamo: bool) -> dict[str, Any]:
    """Each exporter has its own way to be told."""
    named = {tensor.name: {int(a): size for a, size in axes.get(tensor.name, {}).items()} for tensor in contract.inputs}
    if dynamo:
        return {"dynamic_shapes": (tuple(named.values()),)} if axes else {}
    varying = {tensor.name: {0: "detections"} for tensor in contract.outputs if tensor.varies}
    return {"dynamic_axes": {name: own for name, own in named.items() if own} | varying or None}


def measure_patched(job: Job, spec: ModelSpec, head: Head, count: int) -> None:
    with open_model(job, spec) as (loaded, code):
        module, contract = exportable(loaded, Contract.read(job.inputs["contract"]), head, job, code)
        record_measurements(lambda: TorchRunner(module, contract), contract, job, count)


def _restore_unused_inputs(model: onnx.ModelProto, contract: Contract) -> None:
    """The exporter drops them, but every artifact takes the source's inputs."""
    present = {value.name for value in model.graph.input}
    for position, tensor in enumerate(contract.inputs):
        if tensor.name not in present:
            kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
            model.graph.input.insert(position, onnx.helper.make_tensor_value_info(tensor.name, kind, tensor.shape))
