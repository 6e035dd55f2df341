"""A frozen GraphDef."""

from edgebake.engine.graph import Stage
from edgebake.planning.consumer import find_consumer
from edgebake.planning.pipeline import TENSORFLOW, Pipeline
from edgebake.planning.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    stage = Stage("edgebake.stages.freeze:freeze_graph", "tensorflow", TENSORFLOW)
    params = {"input_names": list(find_consumer(pipeline.recipe.consumer).frozen_input_names)}
    return Built(pipeline.from_model("pb", stage, pipeline.saved_model / "saved_model", params), "pb", "model.pb")


TARGET = Target(plan)
