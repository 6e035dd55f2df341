"""Plans the pictures of each integer artifact's worst samples."""

from typing import cast

from ...engine.graph import Node, Output
from ...engine.scheduler import Scheduler
from ...engine.stage import Job, stage
from ...planner.plan import Plan
from ...planner.target import find_target
from ...records.files import read_json


@stage("contract reference predictions samples index scores", "gallery.json", tools=("pillow",))
def draw_worst(job: Job, count: int) -> None:
    from . import drawing

    drawing.draw_worst(job, count)


def plan_galleries(plan: Plan) -> dict[str, Node]:
    """The worst samples of the first evaluation set, as each verdict saw them."""
    nodes = {}
    for item in plan.deliverables:
        if plan.recipe.report.samples and find_target(item.target).is_integer:
            name = next(iter(item.pipeline.originals.sets))
            scores = cast(Output, item.verdict.inputs[f"set/{name}/scores"])
            inputs = {key: scores.node.inputs[key] for key in ("contract", "reference", "predictions")}
            inputs |= item.pipeline.originals.evaluation_inputs(name) | {"scores": scores}
            nodes[item.target] = item.pipeline.add(
                f"gallery:{item.target}", draw_worst(plan.recipe.report.samples), inputs
            )
    return nodes


def read_galleries(nodes: dict[str, Node], run: Scheduler) -> dict[str, object]:
    return {target: read_json(run.path(node / "gallery.json")) for target, node in nodes.items() if node in run.entries}
