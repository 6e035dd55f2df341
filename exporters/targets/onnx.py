"""ONNX, slimmed, with the contract in its metadata."""

from edgebake.planning.pipeline import Pipeline
from edgebake.planning.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(pipeline.onnx, "onnx", "model.onnx")


TARGET = Target(plan, is_checkpoint=True)
