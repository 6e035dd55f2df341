"""TFLite with 8-bit weights and activations."""

from ..planner.pipeline import Pipeline
from ..planner.quantization import quick_int8
from ..planner.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(quick_int8(pipeline), "tflite", "model_int8.tflite")


TARGET = Target(plan, activations="int8", with_open_sizes="opens")
