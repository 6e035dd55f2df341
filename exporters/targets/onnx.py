"""ONNX, slimmed, with the contract in its metadata."""

from ..planner.dynamic_axes import dynamic_onnx
from ..planner.pipeline import Pipeline
from ..planner.target import Built, Target


def plan(pipeline: Pipeline) -> Built:
    if not pipeline.recipe.onnx.dynamic_axes:
        return plan_static(pipeline)
    node, sets = dynamic_onnx(pipeline)
    return Built(node, "onnx", "model.onnx", further_sets=sets)


def plan_static(pipeline: Pipeline) -> Built:
    return Built(pipeline.onnx, "onnx", "model.onnx")


TARGET = Target(
    plan, is_checkpoint=True, on_the_way=plan_static, takes_dynamic_axes=True, with_open_sizes="keeps_fixed"
)
