"""ONNX in QDQ form, with the very weights and scales of the INT8 TFLite file."""

from dataclasses import dataclass
from enum import StrEnum

from ..engine.graph import Node
from ..engine.stage import Job, Stage, stage
from ..inference.formats import LITERT
from ..planner.pipeline import Pipeline
from ..planner.quantization import int8
from ..planner.target import Built, Target

ByteType = StrEnum("ByteType", "uint8 int8")


@dataclass
class OnnxInt8:
    activations: ByteType = ByteType.uint8
    """The data type in which model_int8.onnx stores its activations. The results are the same with both, and weights
    are always int8."""


def plan(pipeline: Pipeline) -> Built:
    stage = write_qdq(pipeline.recipe.section(OnnxInt8).activations)
    return Built(add_qdq(pipeline, "onnx_int8", stage), "onnx", "model_int8.onnx")


def add_qdq(pipeline: Pipeline, name: str, stage: Stage) -> Node:
    """Adds a stage that writes the INT8 model as ONNX."""
    return pipeline.add(name, stage, {"quantized": int8(pipeline) / ".", "interface": pipeline.onnx / "contract.json"})


@stage("quantized interface", "model.onnx contract.json details.json", tools=(*LITERT, "onnx"))
def write_qdq(job: Job, activations: ByteType) -> None:
    from ..compiler.onnx.writer import network, writing

    writing.write(job, network.Dialect(activations))


TARGET = Target(plan, activations="int8", settings=OnnxInt8, with_open_sizes="keeps_fixed")
