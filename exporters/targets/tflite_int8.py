"""TFLite with 8-bit weights and activations."""

from edgebake.planning.pipeline import Pipeline
from edgebake.planning.quantization import int8
from edgebake.planning.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(int8(pipeline), "tflite", "model_int8.tflite")


TARGET = Target(plan, activations="int8")
