"""Plans the pictures of each integer artifact's worst samples."""

from typing import cast

from msgspec import Struct

from ...engine.graph import Node, Output
from ...engine.scheduler import Scheduler
from ...engine.stage import Job, stage
from ...planner.plan import Plan
from ...planner.target import find_target


class Picture(Struct):
    caption: str
    jpeg: str  # in base64


class Contrast(Struct):
    """One class or object, as the original and the file see it."""

    what: str
    original: str
    file: str
    change: str = ""  # empty where they agree


class Curves(Struct):
    """An output's values, as the points of SVG polylines on one scale."""

    original: str
    file: str
    worst_x: float  # where they are furthest apart


class Sample(Struct):
    name: str
    value: float
    summary: str
    pictures: list[Picture] = []
    contrasts: list[Contrast] = []
    curves: Curves | None = None


class Gallery(Struct):
    metric: str | None
    samples: list[Sample]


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


def read_galleries(nodes: dict[str, Node], run: Scheduler) -> dict[str, Gallery]:
    return {target: run.read(node / "gallery.json", Gallery) for target, node in nodes.items() if node in run.entries}
