"""TFLite with float16 weights."""

from ..planner.pipeline import Pipeline
from ..planner.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(pipeline.tflite("tflite_fp16", "float16"), "tflite", "model_fp16.tflite")


TARGET = Target(plan, with_open_sizes="opens")
