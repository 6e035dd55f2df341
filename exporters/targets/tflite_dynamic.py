"""TFLite with 8-bit weights and float activations."""

from ..planner.pipeline import Pipeline
from ..planner.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(pipeline.tflite("tflite_dynamic", "int8"), "tflite", "model_dynamic.tflite")


TARGET = Target(plan, has_integer_weights=True, with_open_sizes="opens")
