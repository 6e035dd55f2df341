"""The INT8 model, compiled for the Hexagon NPU of a Qualcomm Snapdragon, as ONNX Runtime's QNN provider loads it."""

from dataclasses import dataclass

from ...config.fields import Count
from ...engine.stage import Job, stage
from ...inference.formats import FORMATS, LITERT
from ...planner.pipeline import Pipeline
from ...planner.quantization import int8
from ...planner.target import Built, Target
from ...records.errors import InputError
from ...records.quantization import Precision
from ..onnx_int8 import ByteType, add_qdq, write_qdq
from .chips import FLAGSHIPS, Chip

_USAGE = (
    "On the Snapdragon: open {file} in ONNX Runtime with the QNN provider's HTP backend, or with edgebake.load. "
    "It has the inputs and outputs of an ordinary ONNX file."
)


@dataclass
class Qnn:
    htp_arch: int = 73
    """The version of the Snapdragon's Hexagon NPU to compile for: 68, 69, 73, 75, 79 or 81."""
    soc_model: Count | None = None
    """Qualcomm's number for the chip to compile for, such as 43 for the SM8550. It takes precedence over
    qnn.htp_arch."""


def plan(pipeline: Pipeline) -> Built:
    settings = pipeline.recipe.section(Qnn)
    if settings.htp_arch not in FLAGSHIPS:
        raise InputError(f"qnn.htp_arch cannot be {settings.htp_arch}. Choose from: {', '.join(map(str, FLAGSHIPS))}.")
    if any(rule.precision == Precision.int16 for rule in pipeline.recipe.quant.rules):
        raise InputError("qnn takes no signed 16-bit activations. In quant.rules, use float32 in place of int16.")
    twin = Built(add_qdq(pipeline, "onnx_int8", write_qdq(ByteType.uint8)), "onnx", "model_qnn_cpu.onnx")
    stage = compile_qdq(Chip(settings.htp_arch, settings.soc_model))
    compiled = pipeline.add("qnn", stage, {"twin": twin.node / ".", "quantized": int8(pipeline) / "."})
    return Built(compiled, "qnn", "model_qnn.onnx", twin)


@stage("twin quantized", "model.onnx contract.json details.json", tools=(*FORMATS["qnn"].tools, *LITERT, "onnx"))
def compile_qdq(job: Job, chip: Chip) -> None:
    from . import compiler

    compiler.compile_qdq(job, chip)


TARGET = Target(plan, activations="int8", settings=Qnn, usage=_USAGE)
