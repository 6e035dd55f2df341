"""Runs plans, and lands their results in their output folders."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from edgebake.config.locations import cache_folder
from edgebake.config.schema import Recipe
from edgebake.engine.graph import Node, lineage
from edgebake.engine.scheduler import Observer, Scheduler
from edgebake.engine.store import Store
from edgebake.errors import InputError
from edgebake.files import read_json
from edgebake.output.assembly import assemble, log_name
from edgebake.output.folder import OutputFolder
from edgebake.planning.plan import Plan

EXIT_STATUSES = {"passed": 0, "unverified": 0, "error": 1, "invalid": 2, "failed": 3}


@dataclass(frozen=True)
class StageRun:
    name: str
    cached: bool
    seconds: float
    status: str  # "done", "failed" or "skipped"


@dataclass(frozen=True)
class BuildResult:
    status: str  # a key of EXIT_STATUSES
    out: Path
    stages: list[StageRun] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    manifest: dict[str, Any] = field(default_factory=dict)

    @property
    def exit_status(self) -> int:
        return EXIT_STATUSES[self.status]

    @property
    def ok(self) -> bool:
        return self.exit_status == 0

    @property
    def artifacts(self) -> dict[str, Any]:
        return self.manifest.get("artifacts", {})

    @property
    def warnings(self) -> list[str]:
        return self.manifest.get("warnings", [])

    def to_dict(self) -> dict[str, Any]:
        artifacts = {
            name: {"path": artifact["path"], "size": artifact["size"], "status": artifact["verification"]["status"]}
            for name, artifact in self.artifacts.items()
        }
        stages = [vars(stage) for stage in self.stages]
        return {
            "status": self.status,
            "out": str(self.out),
            "stages": stages,
            "artifacts": artifacts,
            "errors": self.errors,
            "warnings": self.warnings,
        }


def open_store(recipe: Recipe) -> Store:
    return Store(cache_folder(recipe.cache))


def make_scheduler(store: Store, recipe: Recipe, observer: Observer | None) -> Scheduler:
    return Scheduler(store, recipe.workers or max(2, os.cpu_count() or 1), recipe.stage_timeout, observer)


def check_output(plan: Plan) -> None:
    names = [built.file for item in plan.deliverables for built in (item.built, item.built.twin) if built]
    names += map(log_name, lineage(plan.goals))
    OutputFolder(Path(plan.recipe.out)).check(names, plan.input_files)


def execute(plans: Sequence[Plan], observer: Observer | None = None) -> list[BuildResult]:
    """The plans share one graph, and the first one's cache and workers."""
    for plan in plans:
        check_output(plan)
    with open_store(plans[0].recipe).in_use() as store:
        run = make_scheduler(store, plans[0].recipe, observer)
        run.run(node for plan in plans for node in plan.goals)
        traces = [_traces(plan, run) for plan in plans]
        run.run(node for nodes in traces for node in nodes)
        return [_land(plan, run, nodes) for plan, nodes in zip(plans, traces, strict=True)]


def _traces(plan: Plan, run: Scheduler) -> list[Node]:
    """The stages that find where each failed artifact began to diverge."""
    return [
        node
        for item in plan.deliverables
        if item.verdict in run.entries and read_json(run.path(item.verdict / "verdict.json"))["status"] == "failed"
        for node in item.checkpoints().values()
    ]


def _land(plan: Plan, run: Scheduler, traces: list[Node]) -> BuildResult:
    out = Path(plan.recipe.out)
    outcomes = {node: run.outcomes[node] for node in lineage([*plan.goals, *traces])}
    stages = [StageRun(node.name, o.cached, round(o.seconds, 3), o.status) for node, o in outcomes.items()]
    failures = {node: outcome.error for node, outcome in outcomes.items() if outcome.error}
    if bad_input := [str(error) for error in failures.values() if isinstance(error, InputError)]:
        return BuildResult("invalid", out, stages, list(dict.fromkeys(bad_input)))  # the output folder stays as it was
    assembly = assemble(plan, run, traces)
    status = assembly.manifest["status"]
    errors = [
        f"The stage {node.name} failed. {error} Its log is {out / log_name(node)}" for node, error in failures.items()
    ]
    for name, artifact in assembly.manifest["artifacts"].items():
        if (verdict := artifact["verification"])["status"] == "failed":
            errors.append(
                f"{name} failed its gate; the first stage to diverge is {verdict['diverged_at']}. "
                f"{' '.join(verdict['failures'][:3])}"
            )
    OutputFolder(out).publish(assembly.files, assembly.manifest, good=EXIT_STATUSES[status] == 0)
    return BuildResult(status, out, stages, errors, assembly.manifest)
