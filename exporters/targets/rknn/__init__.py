"""The INT8 model, compiled for a Rockchip NPU by rknn-toolkit2, and verified in that toolkit's simulator."""

from dataclasses import dataclass
from enum import StrEnum

from ...config.fields import Section, Share, location
from ...engine.stage import Job, stage
from ...evaluation.stages import MEASURED
from ...inference.formats import LITERT
from ...planner.pipeline import Pipeline
from ...planner.quantization import int8
from ...planner.target import Built, Target
from ...records.errors import InputError
from ...records.quantization import Precision
from ..onnx_int8 import add_qdq
from .locate import Toolkit, find_toolkit

Platform = StrEnum("Platform", "rk3562 rk3566 rk3568 rk3576 rk3588 rv1103 rv1103b rv1106 rv1106b rv1126b")
_USAGE = (
    "On the board: load {file} with librknnrt or rknn-toolkit-lite2. Give it a picture as unscaled pixels in NHWC, "
    "since it applies the mean and the std itself."
)


@dataclass
class Rknn(Section):
    platform: Platform = Platform.rk3588
    """The Rockchip chip to compile for."""
    python: str | None = location()
    """The Python of a separate environment in which rknn-toolkit2 is installed. The rknn target needs it."""
    fuse_silu: bool = False
    """Let rknn-toolkit2 fuse each SiLU into one layer. That should be faster, and is less accurate."""
    min_mapped: Share = 0.5
    """The fraction of the compiled layers that has to run on the NPU. The build fails below it."""


def plan(pipeline: Pipeline) -> Built:
    settings = pipeline.recipe.section(Rknn)
    if any(rule.precision == Precision.int16 for rule in pipeline.recipe.quant.rules):
        raise InputError("rknn takes no 16-bit activations from ONNX. In quant.rules, use float32 in place of int16.")
    toolkit = find_toolkit(settings.python)
    twin = Built(add_qdq(pipeline, "rknn_prepare", write_qdq()), "onnx", "model_rknn_cpu.onnx")
    inputs = {"twin": twin.node / ".", "quantized": int8(pipeline) / "."}
    compiled = pipeline.add("rknn", compile_qdq(toolkit, settings.platform, settings.fuse_silu), inputs)
    return Built(
        compiled,
        "rknn",
        "model.rknn",
        twin,
        {"rknn": settings.min_mapped},
        checks=compiled / "checks.json",
        simulation=simulate(toolkit, pipeline.recipe.verify.count),
        stored_as="model.rknn",
    )


@stage("quantized interface", "model.onnx contract.json details.json", tools=(*LITERT, "onnx"))
def write_qdq(job: Job) -> None:
    from ...compiler.onnx.writer import writing
    from .compiler import DIALECT

    writing.write(job, DIALECT)


@stage("twin quantized", "model.rknn contract.json details.json config.json checks.json", tools=LITERT, at_caller=True)
def compile_qdq(job: Job, toolkit: Toolkit, platform: str, fuse_silu: bool) -> None:
    from . import compiler

    compiler.compile_qdq(job, toolkit, platform, fuse_silu)


@stage("artifact twin contract samples index outputs calibration?", MEASURED, tools=("pillow",), at_caller=True)
def simulate(job: Job, toolkit: Toolkit, count: int) -> None:
    from . import simulator

    simulator.measure(job, toolkit, count)


TARGET = Target(plan, activations="int8", settings=Rknn, usage=_USAGE)
