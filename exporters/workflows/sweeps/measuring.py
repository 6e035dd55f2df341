"""From plans that have run to their rows."""

from ...engine.graph import Node, Output
from ...engine.scheduler import Scheduler
from ...planner.plan import Deliverable, Plan
from ...planner.verification import latency
from ...records.files import digest_value
from ...records.machine import describe_host
from ...records.manifest import Artifact, Manifest
from ...records.verdict import Draws, RunTimes
from ..output.assembly import assemble
from ..report.rows import Row


def plan_latencies(plan: Plan) -> list[Node]:
    return [node for item in plan.deliverables if (node := _latency(item))]


def _latency(item: Deliverable) -> Node | None:
    """With a board there is none, since the build itself times each file that runs there."""
    is_timed = item.pipeline.recipe.latency.runs and not item.pipeline.recipe.device.python
    return latency(item.pipeline, item.target, item.built.twin or item.built) if is_timed else None


def latency_host(rows: list[Row]) -> str:
    """Returns the name of the machine on which these rows were timed."""
    return " and ".join(dict.fromkeys(row.board for row in rows if row.board)) or describe_host()


def rows_of(
    plan: Plan, run: Scheduler, values: dict[str, str], folder: str | None = None, landed: Manifest | None = None
) -> list[Row]:
    """Returns a row for each artifact. `landed` is the plan's manifest, if that has been assembled already."""
    artifacts, rows = (landed or assemble(plan, run).manifest).artifacts, []
    for item in plan.deliverables:
        rows.append(row := Row(values, "error", item.target, folder, repr(plan.recipe.eval)))
        if artifact := artifacts.get(item.target):
            row.fill(artifact, _draws(item, artifact, run)).status = artifact.verification.status
            row.original, row.ceilings = item.pipeline.originals.source, frozenset(plan.recipe.gate.max)
            tensors = [(tensor.shape, tensor.dtype) for tensor in artifact.contract.inputs]
            row.workload = digest_value([artifact.graph, tensors, plan.recipe.latency]) if artifact.graph else None
        if (timed := _latency(item)) and timed in run.entries:
            times = run.read(timed / "latency.json", RunTimes)
            row.latency_ms, row.latency_range_ms = times.median_ms, times.range_ms
    return rows


def _draws(item: Deliverable, artifact: Artifact, run: Scheduler) -> dict[str, Draws]:
    device = artifact.verification.device
    has_boards_figures = item.built.cannot_run and device and device.sets
    scores = item.verdicts[-1 if has_boards_figures else 0].inputs[
        f"set/{next(iter(item.pipeline.originals.sets))}/scores"
    ]
    assert isinstance(scores, Output)
    return run.read(scores.node / "draws.json", dict[str, Draws])
