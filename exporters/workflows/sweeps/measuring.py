"""From plans that have run to their rows."""

import contextlib
import platform
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...engine.graph import Node
from ...engine.scheduler import Scheduler
from ...planner.plan import Deliverable, Plan
from ...planner.verification import run_artifact, runtime_options
from ...records.files import digest_value, read_json
from ...records.machine import usable_cores
from ..output.assembly import assemble
from ..report.rows import Row
from .timing import time_artifact


@cache
def describe_host() -> str:
    name = platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{name}, {usable_cores()} cores"


def plan_latencies(plan: Plan) -> list[Node]:
    return [node for item in plan.deliverables if (node := _latency(item))]


def _latency(item: Deliverable) -> Node | None:
    settings = item.pipeline.recipe.latency
    if not settings.runs:
        return None
    built = item.built.twin or item.built
    stage = replace(
        time_artifact(built.format, runtime_options(item.pipeline, built), settings, describe_host()), alone=True
    )
    return run_artifact(item.pipeline, f"latency:{item.target}", stage, built)


def rows_of(plan: Plan, run: Scheduler, values: dict[str, str], folder: str | None = None) -> list[Row]:
    artifacts, rows = assemble(plan, run).manifest.artifacts, []
    for item in plan.deliverables:
        rows.append(row := Row(values, "error", item.target, folder, repr(plan.recipe.eval)))
        if artifact := artifacts.get(item.target):
            row.fill(artifact).status = artifact.verification.status
            tensors = [(tensor.shape, tensor.dtype) for tensor in artifact.contract.inputs]
            row.workload = digest_value([artifact.graph, tensors, plan.recipe.latency]) if artifact.graph else None
        if (timed := _latency(item)) and timed in run.entries:
            latency = read_json(run.path(timed / "latency.json"))
            row.latency_ms, row.latency_range_ms = latency["median_ms"], latency["range_ms"]
    return rows
