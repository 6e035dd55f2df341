"""Stages that read, or run, the user's own ONNX file."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from ...compiler.onnx.evaluating import evaluate
from ...compiler.onnx.modules import node_label
from ...compiler.onnx.weights import save, save_with_external_weights
from ...config.sections import Input
from ...data.samples import example_inputs
from ...engine.stage import Job
from ...evaluation.measuring import measure_rounding
from ...evaluation.reference import record_reference
from ...inference.formats import STAGE_THREADS
from ...inference.runtimes.onnxruntime import RUN_ERRORS, OnnxRunner
from ...inference.runtimes.runner import encode_inputs
from ...planner.source import ModelSpec
from ...records.contract import Contract
from ...records.errors import InputError
from ...records.files import read_record, write_json
from ...records.machine import give_back_memory
from ...records.samples import SampleIndex
from ...records.verdict import JITTERED_REACH, JITTERED_RUNS, Measurements, Rounding
from ..common.class_names import names_in_metadata
from ..common.decoders import PREPROCESSING, describe_decoder
from ..common.last_ops import LastOps
from ..common.outputs import describe_outputs
from ..describe import describe_inputs, drop_unused_preprocessing
from . import OnnxModel
from .jitter import jittered, with_jittered_weights
from .reading import read_model, static_inputs

_WITHOUT_POOLED_WEIGHTS = {"session.use_device_allocator_for_initializers": 1}  # its pool rounds their sizes up


def describe(job: Job, chosen: OnnxModel, spec: ModelSpec) -> None:
    model = read_model(job, chosen, settings := spec.input)
    contract = describe_inputs(
        static_inputs(model, chosen.input_shapes, settings), PREPROCESSING.get(chosen.decoder, {}), settings
    )
    example = encode_inputs(example_inputs(contract), contract)
    try:
        results = evaluate(model, example)
    except Exception as error:
        reason = " ".join(str(error).split())[:400]
        raise InputError(f"ONNX Runtime cannot run {job.inputs['path']}: {reason} Export the model again.") from error
    if others := [name for name, result in results.items() if not hasattr(result, "shape")]:
        raise InputError(_not_a_tensor(model, others[0]))
    contract.metadata = {entry.key: entry.value for entry in model.metadata_props if entry.key != "edgebake"}
    contract.labels = None if chosen.outputs else names_in_metadata(contract.metadata)
    describe_outputs(contract, results, LastOps(model, example), chosen.task, spec, job)
    describe_decoder(contract, chosen.decoder, list(results.values()), job)
    drop_unused_preprocessing(contract, spec)
    _freeze_shapes(model, contract)
    save(model, job.out / "model.onnx")
    contract.write(job.out)


def _not_a_tensor(model: onnx.ModelProto, output: str) -> str:
    node = next((node for node in model.graph.node if output in node.output), None)
    origin = f", from {node_label(node.op_type, node.name)}" if node else ""
    remedy = "Export the model with tensors as outputs."
    if node and node.op_type == "ZipMap":
        remedy += (
            " For scikit-learn, pass options={'zipmap': False} to skl2onnx, and use targets=[onnx]: TFLite and "
            "TensorFlow do not have its ops."
        )
    return f"The output {output} is a sequence or a map{origin}. {remedy}"


def reference(job: Job, chosen: OnnxModel, settings: Input, count: int) -> None:
    contract = Contract.read(job.inputs["contract"])
    try:
        with _runner(read_model(job, chosen, settings), contract) as runner:
            record_reference(runner, job, count)
    except RUN_ERRORS as error:
        origin, reason = read_record(job.inputs["index"], SampleIndex).origin, " ".join(str(error).split())[:400]
        is_fixed = "other_sizes" in origin and "invalid dimensions" in reason
        remedy = " The file fixes that axis. Export it with the axis dynamic." * is_fixed
        raise InputError(f"{job.inputs['path']} does not run on the samples of {origin}: {reason}{remedy}") from error


def rounding(job: Job, chosen: OnnxModel, settings: Input, count: int) -> None:
    contract, model = Contract.read(job.inputs["contract"]), read_model(job, chosen, settings)
    random = np.random.default_rng(0)

    def once() -> list[Measurements]:
        with _runner(with_jittered_weights(model, random), contract) as runner:
            return measure_rounding(lambda xs: runner.run([jittered(x, random) for x in xs]), contract, job, count)

    runs = [run for _ in range(JITTERED_RUNS) for run in once()]
    write_json(job.out / "rounding.json", Rounding(runs, JITTERED_REACH))


@contextlib.contextmanager
def _runner(model: onnx.ModelProto, contract: Contract) -> Iterator[OnnxRunner]:
    """Uses the model up. ONNX Runtime maps its weights from a file, since it would otherwise hold five copies."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        save_with_external_weights(model, path := Path(folder, "model.onnx"))
        del model
        give_back_memory()
        runner = OnnxRunner(path, contract, session_options=_WITHOUT_POOLED_WEIGHTS, threads=STAGE_THREADS)
        give_back_memory()
        yield runner
        runner.close()  # Windows cannot delete a file that is mapped


def _freeze_shapes(model: onnx.ModelProto, contract: Contract) -> None:
    shapes = {tensor.name: tensor.shape for tensor in contract.inputs}
    for value in model.graph.input:
        if value.name in shapes:
            value.CopyFrom(
                onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, shapes[value.name])
            )
    for value, tensor in zip(model.graph.output, contract.outputs, strict=True):
        value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, value.type.tensor_type.elem_type, tensor.shape))
    del model.graph.value_info[:]
