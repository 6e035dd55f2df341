"""A frozen GraphDef."""

from edgebake.graphs.stages import to_frozen_graph
from edgebake.planning.consumer import find_consumer
from edgebake.planning.pipeline import Pipeline
from edgebake.planning.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    stage = to_frozen_graph(list(find_consumer(pipeline.recipe.consumer).frozen_input_names))
    return Built(pipeline.from_model("pb", stage, pipeline.saved_model / "saved_model"), "pb", "model.pb")


TARGET = Target(plan)
