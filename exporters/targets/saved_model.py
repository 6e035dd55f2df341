"""A TensorFlow SavedModel."""

from ..planner.pipeline import Pipeline
from ..planner.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(pipeline.saved_model, "saved_model", "model_saved_model")


TARGET = Target(plan, is_checkpoint=True, with_open_sizes="keeps_fixed")
