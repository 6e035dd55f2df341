"""ONNX, slimmed, with the contract in its metadata."""

from ..planner.pipeline import Pipeline
from ..planner.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(pipeline.onnx, "onnx", "model.onnx")


TARGET = Target(plan, is_checkpoint=True)
