"""TFLite with float16 weights."""

from edgebake.planning.pipeline import Pipeline
from edgebake.planning.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(pipeline.tflite("tflite_fp16", "float16"), "tflite", "model_fp16.tflite")


TARGET = Target(plan)
