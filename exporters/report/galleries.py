"""Plans the pictures of each integer artifact's worst samples."""

from typing import Any

from edgebake.engine.graph import Node
from edgebake.engine.scheduler import Scheduler
from edgebake.files import read_json
from edgebake.planning import verification
from edgebake.planning.plan import Plan
from edgebake.planning.target import find_target


def plan_galleries(plan: Plan) -> dict[str, Node]:
    return {
        item.target: verification.gallery(item.pipeline, item.target, item.verdict)
        for item in plan.deliverables
        if plan.recipe.report.samples and find_target(item.target).activations != "float"
    }


def read_galleries(nodes: dict[str, Node], run: Scheduler) -> dict[str, Any]:
    return {target: read_json(run.path(node / "gallery.json")) for target, node in nodes.items() if node in run.entries}
