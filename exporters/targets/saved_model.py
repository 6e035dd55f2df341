"""A TensorFlow SavedModel."""

from edgebake.planning.pipeline import Pipeline
from edgebake.planning.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    return Built(pipeline.saved_model, "saved_model", "model_saved_model")


TARGET = Target(plan, is_checkpoint=True)
