"""TFLite with 8-bit weights and 16-bit activations."""

from ..compiler.quantization.stages import int16x8
from ..planner.pipeline import Pipeline
from ..planner.quantization import quantized
from ..planner.target import Built, Target
from ..records.quantization import Kernels


def plan(pipeline: Pipeline) -> Built:
    stage = int16x8(pipeline.recipe.quant.granularity, pipeline.recipe.quant.allow_float)
    return Built(quantized(pipeline, Kernels.xnnpack, "tflite_int16x8", stage), "tflite", "model_int16x8.tflite")


TARGET = Target(plan, activations="int16", with_open_sizes="opens")
