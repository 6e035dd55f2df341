"""From plans that have run to their rows."""

from ...engine.graph import Node, Output
from ...engine.scheduler import Scheduler
from ...planner.plan import Deliverable, Plan
from ...planner.verification import latency
from ...records.files import digest_value
from ...records.machine import describe_host as describe_host
from ...records.verdict import Draws, RunTimes
from ..output.assembly import assemble
from ..report.rows import Row


def plan_latencies(plan: Plan) -> list[Node]:
    return [node for item in plan.deliverables if (node := _latency(item))]


def _latency(item: Deliverable) -> Node | None:
    is_timed = item.pipeline.recipe.latency.runs
    return latency(item.pipeline, item.target, item.built.twin or item.built) if is_timed else None


def rows_of(plan: Plan, run: Scheduler, values: dict[str, str], folder: str | None = None) -> list[Row]:
    artifacts, rows = assemble(plan, run).manifest.artifacts, []
    for item in plan.deliverables:
        rows.append(row := Row(values, "error", item.target, folder, repr(plan.recipe.eval)))
        if artifact := artifacts.get(item.target):
            row.fill(artifact, _draws(item, run)).status = artifact.verification.status
            row.original, row.ceilings = item.pipeline.originals.source, frozenset(plan.recipe.gate.max)
            tensors = [(tensor.shape, tensor.dtype) for tensor in artifact.contract.inputs]
            row.workload = digest_value([artifact.graph, tensors, plan.recipe.latency]) if artifact.graph else None
        if (timed := _latency(item)) and timed in run.entries:
            times = run.read(timed / "latency.json", RunTimes)
            row.latency_ms, row.latency_range_ms = times.median_ms, times.range_ms
    return rows


def _draws(item: Deliverable, run: Scheduler) -> dict[str, Draws]:
    scores = item.verdict.inputs[f"set/{next(iter(item.pipeline.originals.sets))}/scores"]
    assert isinstance(scores, Output)
    return run.read(scores.node / "draws.json", dict[str, Draws])
