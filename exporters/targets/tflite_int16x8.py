"""TFLite with 8-bit weights and 16-bit activations."""

from edgebake.planning.pipeline import Pipeline
from edgebake.planning.quantization import quantized
from edgebake.planning.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    params = {"granularity": pipeline.recipe.quant.granularity, "allow_float": pipeline.recipe.quant.allow_float}
    return Built(quantized(pipeline, "tflite_int16x8", "int16x8", params), "tflite", "model_int16x8.tflite")


TARGET = Target(plan, activations="int16")
