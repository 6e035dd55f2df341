"""ONNX in QDQ form, with the very weights and scales of the INT8 TFLite file."""

from dataclasses import dataclass
from enum import StrEnum

from ..engine.stage import Job, stage
from ..inference.formats import LITERT
from ..planner.pipeline import Pipeline
from ..planner.quantization import int8
from ..planner.target import Built, Target

ByteType = StrEnum("ByteType", "uint8 int8")


@dataclass
class OnnxInt8:
    activations: ByteType = ByteType.uint8
    """uint8 or int8: how 8-bit activations are stored. Their values are the same, and weights are always int8."""


def plan(pipeline: Pipeline) -> Built:
    inputs = {"quantized": int8(pipeline) / ".", "interface": pipeline.onnx / "contract.json"}
    node = pipeline.add("onnx_int8", write_qdq(pipeline.recipe.section(OnnxInt8).activations), inputs)
    return Built(node, "onnx", "model_int8.onnx")


@stage("quantized interface", "model.onnx contract.json details.json", tools=(*LITERT, "onnx"))
def write_qdq(job: Job, activations: ByteType) -> None:
    from ..compiler.onnx.writer import writing

    writing.write(job, activations)


TARGET = Target(plan, activations="int8", settings=OnnxInt8, with_open_sizes="keeps_fixed")
