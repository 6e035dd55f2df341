"""Float TFLite."""

from ..planner.pipeline import Pipeline
from ..planner.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(pipeline.float_tflite, "tflite", "model_fp32.tflite")


TARGET = Target(plan, is_checkpoint=True, shows=lambda pipeline: pipeline.graph, with_open_sizes="opens")
