"""The stages from ONNX to TensorFlow's formats."""

import shutil

from ...config.sections import ConvertMethod
from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TENSORFLOW, TFLITE_FILES

_CONVERTERS = (*TENSORFLOW, "onnx2tf", "onnx", "onnx-graphsurgeon", "onnxruntime")


@stage("model contract left_out replacements?", "saved_model nodes.json contract.json", "tensorflow", _CONVERTERS)
def to_graph(job: Job, method: ConvertMethod, skip_rewrites: list[str], python: dict[str, str] | None) -> None:
    from . import converting

    converting.convert(job, method, skip_rewrites, python, may_be_bare=True)


@stage(
    "model contract left_out replacements? graph?", "saved_model nodes.json contract.json", "tensorflow", _CONVERTERS
)
def to_saved_model(job: Job, method: ConvertMethod, skip_rewrites: list[str], python: dict[str, str] | None) -> None:
    """What `to_graph` has converted is not converted again."""
    from . import converting, saving

    if not (earlier := job.inputs.get("graph")):
        converting.convert(job, method, skip_rewrites, python, may_be_bare=False)
    elif (earlier / "saved_model" / saving.BARE_GRAPH).exists():
        shutil.copytree(earlier, job.out, ignore=shutil.ignore_patterns("saved_model"), dirs_exist_ok=True)
        converting.save_bare_graph(earlier, job.out / "saved_model")
    else:
        shutil.copytree(earlier, job.out, dirs_exist_ok=True)


@stage("model contract", "model.pb contract.json", "tensorflow", TENSORFLOW)
def to_frozen_graph(job: Job, input_names: list[str]) -> None:
    from . import freezing

    freezing.freeze_graph(job, input_names)


@stage("model contract nodes", TFLITE_FILES, "tensorflow", (*TENSORFLOW, *LITERT))
def to_tflite(job: Job, weights: str, allow_flex: bool) -> None:
    from . import to_tflite

    to_tflite.convert(job, weights, allow_flex)


@stage("model contract", "obstacles.json", "tensorflow", _CONVERTERS)
def find_unlowered(job: Job) -> None:
    from . import surveying

    surveying.find_unlowered(job)
