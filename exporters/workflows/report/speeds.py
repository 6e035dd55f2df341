"""How fast each artifact ran while it was verified, which costs a build nothing to find out."""

from typing import NamedTuple

from ...engine.graph import Output
from ...engine.scheduler import Scheduler
from ...planner.plan import Plan
from ...records.verdict import Timing
from .rows import Row


class Speed(NamedTuple):
    ms: float
    method: str


def read_speeds(plan: Plan, run: Scheduler) -> dict[str, Speed]:
    speeds = {}
    for item in plan.deliverables:
        measured = item.verdict.inputs[f"set/{next(iter(item.pipeline.originals.sets))}/measurements"]
        assert isinstance(measured, Output)
        if measured.node in run.entries and "timing.json" in run.entries[measured.node].record.files:
            timing = run.read(measured.node / "timing.json", Timing)
            threads = f", {timing.threads} thread{'s' * (timing.threads > 1)}" if timing.threads else ""
            twin = "CPU twin, " * bool(item.built.cannot_run)
            speeds[item.target] = Speed(timing.fastest_ms, f"{twin}best of {timing.runs} runs{threads}")
    return speeds


def timed_speeds(rows: list[Row]) -> dict[str, Speed]:
    """A sweep has timed its artifacts with more care."""
    return {row.target: Speed(row.latency_ms, "median") for row in rows if row.latency_ms and not row.board}
