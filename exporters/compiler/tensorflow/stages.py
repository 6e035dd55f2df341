"""The stages from ONNX to TensorFlow's formats."""

import shutil

from ...config.sections import ConvertMethod
from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TENSORFLOW, TFLITE_FILES

_CONVERTERS = (*TENSORFLOW, "onnx2tf", "onnx", "onnx-graphsurgeon", "onnxruntime")


@stage("model contract replacements?", "saved_model nodes.json contract.json", "tensorflow", _CONVERTERS)
def to_graph(job: Job, method: ConvertMethod, skip_rewrites: list[str], python: dict[str, str] | None) -> None:
    from . import converting

    converting.convert(job, method, skip_rewrites, python, try_direct=True)


@stage("model contract replacements? graph?", "saved_model nodes.json contract.json", "tensorflow", _CONVERTERS)
def to_saved_model(job: Job, method: ConvertMethod, skip_rewrites: list[str], python: dict[str, str] | None) -> None:
    """If `to_graph` had to fall back on onnx2tf, that conversion is not done again."""
    from . import converting, saving

    earlier = job.inputs.get("graph")
    if earlier and not (earlier / "saved_model" / saving.BARE_GRAPH).exists():
        shutil.copytree(earlier, job.out, dirs_exist_ok=True)
    else:
        converting.convert(job, method, skip_rewrites, python, try_direct=False)


@stage("model contract", "model.pb contract.json", "tensorflow", TENSORFLOW)
def to_frozen_graph(job: Job, input_names: list[str]) -> None:
    from . import freezing

    freezing.freeze_graph(job, input_names)


@stage("model contract nodes", TFLITE_FILES, "tensorflow", (*TENSORFLOW, *LITERT))
def to_tflite(job: Job, weights: str, allow_flex: bool) -> None:
    from . import to_tflite

    to_tflite.convert(job, weights, allow_flex)
