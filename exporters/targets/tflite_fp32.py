"""Float TFLite."""

from edgebake.planning.pipeline import Pipeline
from edgebake.planning.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(pipeline.float_tflite, "tflite", "model_fp32.tflite")


TARGET = Target(plan, is_checkpoint=True)
