"""PyTorch to ONNX, and the check of a patched model before it gets that far."""

from dataclasses import replace

import numpy as np
import onnx

from ...compiler.onnx.weights import save
from ...config.sections import Exporter
from ...data.other_sizes import Axes, checked_axes
from ...data.samples import example_inputs
from ...engine.stage import Job
from ...evaluation.measuring import record_measurements
from ...planner.heads import Head
from ...planner.source import ModelSpec
from ...records.contract import Contract, Exported
from ...records.errors import InputError
from .export_attempts import Export
from .opening import open_model
from .patching import exportable
from .runner import TorchRunner
from .tracing import routes


def export(job: Job, spec: ModelSpec, head: Head, exporter: Exporter, opset: int | None, axes: Axes) -> None:
    source = Contract.read(job.inputs["contract"])
    if any(tensor.varies for tensor in source.outputs):
        if exporter == Exporter.dynamo:
            raise InputError(
                "torchvision's R-CNNs cannot be exported with onnx.exporter=dynamo. Use onnx.exporter=torchscript."
            )
        exporter = Exporter.torchscript
    with open_model(job, spec) as (loaded, code):
        module, contract = exportable(loaded, source, head, job, code)
        axes = checked_axes(axes, source)
        if axes:
            loaded.make_dynamic(module.wrapped)
        example = [tensor.numpy() for tensor in loaded.tensors(example_inputs(source))]
        with code.running("Running the copy of the model that is exported"):
            attempts = Export(module, contract, example, axes)
        best = attempts.best(routes(exporter, opset))
    assert best.model
    _restore_unused_inputs(best.model, contract)
    save(best.model, job.out / "model.onnx")
    exported = Exported(exporter=best.route.exporter, opset=best.route.opset)
    replace(contract, exported=exported, wrong_node=best.doubt).write(job.out)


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
