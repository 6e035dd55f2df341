"""The stages that need TensorFlow."""

import shutil

from ...config.sections import ConvertMethod
from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TENSORFLOW

ONNX2TF = (*TENSORFLOW, "onnx2tf")
_TOOLS = (*ONNX2TF, "onnx", "onnx-graphsurgeon", "onnxruntime", *LITERT)
_CHAIN_FILES = "saved_model contract.json nodes.json? model.tflite?"


@stage("model contract left_out replacements?", _CHAIN_FILES, "tensorflow", _TOOLS)
def convert_with_onnx2tf(
    job: Job, method: ConvertMethod, skip_rewrites: list[str], python: dict[str, str] | None
) -> None:
    """Converts an ONNX file to a SavedModel by any method. If the lowering is the one kept, it writes the graph too."""
    from . import chain

    chain.convert(job, method, skip_rewrites, python)


@stage("converted", "model.tflite contract.json", "tensorflow", (*TENSORFLOW, *LITERT))
def saved_model_to_graph(job: Job) -> None:
    """Writes the float32 graph of what `convert_with_onnx2tf` gave."""
    from . import converter

    shutil.copy(job.inputs["converted"] / "contract.json", job.out)
    if (lowered := job.inputs["converted"] / "model.tflite").exists():
        shutil.copy(lowered, job.out)
    else:
        converter.convert_saved_model(job.inputs["converted"], job.out)


@stage("converted", "saved_model contract.json", "tensorflow", (*TENSORFLOW, *LITERT))
def graph_to_saved_model(job: Job) -> None:
    """Writes the convert stage's graph as a SavedModel, unless its fallback to onnx2tf has made one."""
    from . import saving

    shutil.copytree(job.inputs["converted"], job.out, ignore=shutil.ignore_patterns("model.tflite"), dirs_exist_ok=True)
    if not (job.out / "saved_model").exists():
        saving.save_graph(job.inputs["converted"] / "model.tflite", job.out)


@stage("model contract", "model.pb contract.json", "tensorflow", TENSORFLOW)
def to_frozen_graph(job: Job, input_names: list[str]) -> None:
    """Freezes a SavedModel. `input_names` replace the contract's."""
    from . import freezing

    freezing.freeze_graph(job, input_names)
