"""Runs plans, and lands their results in their output folders."""

import contextlib
import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from ..config.schema import Recipe
from ..config.sections import Executor
from ..engine.extras import require
from ..engine.graph import Node, lineage
from ..engine.locations import cache_folder
from ..engine.scheduler import Observer, Scheduler
from ..engine.store import Store
from ..planner.plan import Deliverable, Plan
from ..planner.verification import Checkpoint
from ..records.contract import TOKENIZER
from ..records.errors import InputError
from ..records.files import plain
from ..records.machine import usable_cores
from ..records.manifest import EXIT_STATUSES, MANIFEST, REPORT, Manifest, Status
from ..records.samples import SampleIndex, SampleKind
from ..records.stage import StageStatus
from ..records.verdict import CheckResult, DoubtCause, Verdict
from .handoff import plan_handoff
from .output.assembly import assemble, log_name
from .output.folder import OutputFolder
from .report.failures import failure_message, stated_settings
from .report.galleries import plan_galleries, read_galleries
from .report.page import Page, model_title, render
from .report.rows import Comparison
from .report.speeds import read_speeds
from .report.stage_graph import draw_stages


@dataclass(frozen=True)
class StageRun:
    name: str
    cached: bool
    seconds: float
    status: StageStatus


@dataclass(frozen=True)
class BuildResult:
    status: Status
    out: Path
    stages: list[StageRun] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    manifest: dict[str, Any] = field(default_factory=dict)  # as in manifest.json
    notices: list[str] = field(default_factory=list)  # about the output folder, and so no part of the manifest

    @cached_property
    def record(self) -> Manifest | None:
        return msgspec.convert(self.manifest, Manifest) if self.manifest else None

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
        return [*self.manifest.get("warnings", []), *self.notices]

    def to_dict(self) -> dict[str, Any]:
        artifacts = {
            name: {"path": artifact["path"], "size": artifact["size"], "status": artifact["verification"]["status"]}
            for name, artifact in self.artifacts.items()
        }
        for name, artifact in self.artifacts.items():
            if "scored" in artifact:
                artifacts[name] |= {"metrics": artifact["verification"].get("metrics", {}), **artifact["scored"]}
        result = {"status": self.status, "out": str(self.out), "stages": self.stages, "artifacts": artifacts}
        return plain(
            result | {"baseline": self.manifest.get("baseline"), "errors": self.errors, "warnings": self.warnings}
        )


def open_store(recipe: Recipe) -> Store:
    return Store(cache_folder(recipe.cache), recipe.cache_bytes())


def make_scheduler(store: Store, recipe: Recipe, observer: Observer | None) -> Scheduler:
    workers, cluster = recipe.workers or max(2, usable_cores()), None
    if recipe.executor == Executor.ray:
        require({"executor=ray": ["ray"]})
        from ..engine.cluster.dispatch import Cluster

        cluster = Cluster(recipe.ray.address, workers, store.limit)
    return Scheduler(store, workers, recipe.stage_timeout, observer, cluster)


@contextlib.contextmanager
def running(recipe: Recipe, observer: Observer | None = None) -> Iterator[Scheduler]:
    """A scheduler on the recipe's store, which cannot be pruned meanwhile."""
    with open_store(recipe).in_use() as store, make_scheduler(store, recipe, observer) as run:
        yield run


def goals(plan: Plan) -> list[Node]:
    """The artifacts and their verdicts, infer.py, and the pictures for the report."""
    return [*plan.goals, *plan_handoff(plan), *plan_galleries(plan).values()]


def check_output(plan: Plan) -> None:
    names = [built.file for item in plan.deliverables for built in (item.built, item.built.twin) if built]
    names += [MANIFEST, REPORT, *map(log_name, nodes := lineage(goals(plan)))]
    sets = plan.deliverables[0].pipeline.originals.sets.values()
    names += [TOKENIZER] * any(samples.choice.kind == SampleKind.text for samples in sets)
    OutputFolder(Path(plan.recipe.out)).check(names, set().union(*(node.real_files for node in nodes)))
    if plan.recipe.baseline:
        from .release.baseline.applying import baseline_of  # most builds have none, and start sooner without it

        baseline_of(plan)


def execute(plans: Sequence[Plan], observer: Observer | None = None) -> list[BuildResult]:
    """The plans share one graph, and the first one's cache and workers."""
    for plan in plans:
        check_output(plan)
    with running(plans[0].recipe, observer) as run:
        run_plans(plans, run)
        return [land(plan, run) for plan in plans]


def run_plans(plans: Sequence[Plan], run: Scheduler) -> None:
    _run_on_enough_samples(plans, run, _local_goals)  # first, so that a slow board is not sent one set after another
    _run_on_enough_samples([plan for plan in plans if plan.board_goals], run, goals)
    for item in (item for plan in plans for item in plan.deliverables):
        for node in item.verdicts:
            if node in run.entries and (verdict := run.read(node / "verdict.json", Verdict)).has_failed:
                item.reconsider(node, verdict)
    run.run(node for plan in plans for node in goals(plan))
    run.run(node for plan in plans for node in plan_handoff(plan, run))  # another, if a file could not be built
    _trace([item for plan in plans for item in _failed(plan, run)], run)


def _trace(failed: list[Deliverable], run: Scheduler) -> None:
    """Judges the float stages that led to each artifact, from the last backwards, until one of them is right."""

    def verdict_of(point: Checkpoint) -> Verdict | None:
        return run.read(point.verdict / "verdict.json", Verdict) if point.verdict in run.entries else None

    for item in failed:
        item.trace()
    for back in itertools.count(1):
        if not (suspects := [(item, item.checkpoints[-back]) for item in failed if len(item.checkpoints) >= back]):
            return
        run.run(point.verdict for _, point in suspects)
        for item, point in suspects:
            if (verdict := verdict_of(point)) and verdict.has_failed:
                item.reconsider_checkpoint(point, verdict)
        run.run(point.verdict for _, point in suspects)
        for item, point in suspects:
            if (verdict := verdict_of(point)) and (point.is_excused or not verdict.has_failed):
                del item.checkpoints[:-back]


def _local_goals(plan: Plan) -> list[Node]:
    on_board = set(plan.board_goals)
    return [node for node in goals(plan) if node not in on_board]


def _run_on_enough_samples(plans: Sequence[Plan], run: Scheduler, goals_of: Callable[[Plan], list[Node]]) -> None:
    while plans:
        run.run(node for plan in plans for node in goals_of(plan))
        plans = [plan for plan in plans if _wants_more_samples(plan, run) and plan.take_more_samples()]


def _wants_more_samples(plan: Plan, run: Scheduler) -> bool:
    """Whether more samples could settle a verdict, and the last draw left some over."""
    originals = plan.deliverables[0].pipeline.originals
    for node in (node for item in plan.deliverables for node in item.verdicts if node in run.entries):
        verdict = run.read(node / "verdict.json", Verdict)
        is_open = any(doubt.cause in (DoubtCause.undecided, DoubtCause.samples) for doubt in verdict.doubts)
        # Only a gate of the user's own fails on a value that more samples could still overturn.
        is_lost = any(c.status == CheckResult.failed and not c.name.startswith("gate.") for c in verdict.checks)
        if is_open and not is_lost:
            drawn = {name: run.read(originals.evaluation_inputs(name)["index"], SampleIndex) for name in originals.sets}
            return any(len(drawn[name].samples) >= (own.choice.count or 0) for name, own in originals.sets.items())
    return False


def _failed(plan: Plan, run: Scheduler) -> list[Deliverable]:
    """Returns those that failed on this machine."""
    judged = [item for item in plan.deliverables if item.verdict in run.entries]
    return [item for item in judged if run.read(item.verdict / "verdict.json", Verdict).has_failed]


def _traces(plan: Plan) -> list[Node]:
    """The stages that find where each failed artifact began to diverge."""
    return [point.verdict for item in plan.deliverables for point in item.checkpoints]


def land(
    plan: Plan,
    run: Scheduler,
    comparison: Comparison | None = None,
    *,
    settings: dict[str, str] | None = None,
    refusals: Sequence[str] = (),
) -> BuildResult:
    """Writes the output folder of a plan that has run.

    Its report may show the builds that it was chosen from, the `settings` that make it a point of a sweep, or the
    `refusals` that kept it from being released.
    """
    out, galleries = Path(plan.recipe.out), plan_galleries(plan)
    nodes = lineage([*plan.goals, *plan_handoff(plan, run), *galleries.values(), *_traces(plan)])
    outcomes = {node: run.outcomes[node] for node in nodes}
    stages = [StageRun(node.name, o.cached, round(o.seconds, 3), o.status) for node, o in outcomes.items()]
    failures = {node: outcome.error for node, outcome in outcomes.items() if outcome.error}
    if bad_input := [str(error) for error in failures.values() if isinstance(error, InputError)]:
        return BuildResult(
            Status.invalid, out, stages, list(dict.fromkeys(bad_input))
        )  # the output folder stays as it was
    assembly, folder = assemble(plan, run, nodes), OutputFolder(out)
    for name in folder.foreign(assembly.extras):
        assembly.leave_out(name)
        folder.notices.append(
            f"{out / name} was left as it is, since edgebake did not write it. To get this build's {name}, "
            "move it away and build again."
        )
    if plan.recipe.baseline and assembly.manifest.status != Status.error:
        from .release.baseline.applying import apply_baseline

        compared = {node: run.outcomes[node] for node in lineage(apply_baseline(plan, run, assembly, folder.notices))}
        stages += [
            StageRun(n.name, o.cached, round(o.seconds, 3), o.status) for n, o in compared.items() if n not in outcomes
        ]
    status, baseline = assembly.manifest.status, assembly.manifest.baseline
    errors = [
        f"The stage {node.name} failed. {error} Its log is {out / log_name(node)}" for node, error in failures.items()
    ]
    told = [message.replace(f"{out}{os.sep}", "") for message in errors]  # the page words the other failures itself
    for name, artifact in assembly.manifest.artifacts.items():
        if artifact.verification.has_failed:
            errors.append(failure_message(assembly.manifest, name))
    page = Page(model_title(plan.recipe), status, told, draw_stages(nodes, run), comparison, settings=settings)
    page = replace(page, stated=stated_settings(plan.recipe.quant), refusals=list(refusals))
    assembly.files[REPORT] = render(
        page.with_build(assembly.manifest, read_galleries(galleries, run), read_speeds(plan, run))
    )
    errors += [f"{c.name}, against {baseline.title}: {c.message}" for c in baseline.refusals] if baseline else []
    folder.publish(assembly.files, assembly.manifest)
    return BuildResult(status, out, stages, errors, plain(assembly.manifest), folder.notices)
