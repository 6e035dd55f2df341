"""A frozen GraphDef."""

from ..compiler.tensorflow.stages import to_frozen_graph
from ..planner.consumer import find_consumer
from ..planner.pipeline import Pipeline
from ..planner.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    stage = to_frozen_graph(list(find_consumer(pipeline.recipe.consumer).frozen_input_names))
    return Built(pipeline.from_model("pb", stage, pipeline.saved_model / "saved_model"), "pb", "model.pb")


TARGET = Target(plan, with_open_sizes="keeps_fixed")
