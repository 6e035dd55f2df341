"""The stages that convert an ONNX file without TensorFlow, for as long as that works."""

from functools import partial

from ...config.sections import ConvertMethod
from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TFLITE_FILES

_TOOLS = ("onnx", "onnx-graphsurgeon", "onnxruntime", *LITERT)


@stage("model contract left_out", "model.tflite contract.json saved_model?", tools=_TOOLS)
def convert(job: Job, method: ConvertMethod, skip_rewrites: list[str]) -> None:
    """Writes the fused float32 graph. If that takes onnx2tf, the SavedModel is written too."""
    from ..tensorflow import fallback
    from . import converting, direct

    with fallback.if_needed(job, method, skip_rewrites) as (ask, advice):
        lowering = {"direct": partial(direct.convert, ask)}
        converting.convert(job, method, skip_rewrites, lambda _: lowering | ({"onnx2tf": ask} if ask else {}), advice)


@stage("model contract", TFLITE_FILES, tools=LITERT)
def to_float_tflite(job: Job, weights: str, allow_flex: bool) -> None:
    """Writes the graph as a TFLite artifact whose weights are float32, float16 or int8."""
    from ..tflite import float_files

    float_files.write_float_file(job, weights, allow_flex)


@stage("model contract", "obstacles.json", tools=_TOOLS)
def find_unlowered(job: Job) -> None:
    """Lists every node that the lowering has no ops for, where a conversion would stop at the first that fails."""
    from . import surveying

    surveying.find_unlowered(job)


@stage("model contract", "model.tflite contract.json", tools=_TOOLS)
def convert_graph(job: Job, fold_normalization: bool) -> None:
    """Writes the fused float32 graph of a source that gives a graph."""
    from . import from_graph

    from_graph.convert(job, fold_normalization)


@stage("model contract", "model.onnx contract.json", tools=_TOOLS)
def graph_to_onnx(job: Job) -> None:
    """Writes the fused graph as an ONNX model."""
    from . import from_graph

    from_graph.write_onnx(job)
