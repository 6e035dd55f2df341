"""Plans every point of a sweep on one graph, runs it, and writes the folders and the tables."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...config.compose import Composed
from ...config.schema import Recipe
from ...config.user_configs import Configs
from ...config.variants import Variants
from ...engine.graph import Graph, Node, lineage
from ...engine.locations import cache_folder
from ...engine.scheduler import Observer, Scheduler
from ...planner.plan import Plan, make_plan
from ...records.errors import EdgebakeError, InputError
from ...records.files import json_bytes, plain
from ...records.manifest import EXIT_STATUSES, FORMAT_VERSION, REPORT, Status
from ...records.shells import join_command
from ..building import BuildResult, StageRun, check_output, goals, land, run_plans, running
from ..output.folder import Content, OutputFolder
from ..output.redaction import redacted_summary, redactor
from ..release.naming import named_for_baseline
from ..report.galleries import plan_galleries, read_galleries
from ..report.page import Page, model_title, render
from ..report.rows import Comparison, Row
from ..report.speeds import read_speeds, timed_speeds
from ..report.stage_graph import draw_stages
from .measuring import latency_host, plan_latencies, rows_of
from .overlay import overlay
from .points import Point, expand
from .tables import to_csv, to_markdown

_TABLES = ("sweep.json", "sweep.csv", "sweep.md", REPORT)
_LISTED = (
    *("status", "target", "metric", "value", "interval", "kept", "agreement", "sqnr_db", "size", "arena_bytes"),
    *("latency_ms", "latency_range_ms", "npu_share", "own_metrics", "pareto", "is_winner", "is_tied"),
)


@dataclass(frozen=True)
class Sweep:
    recipe: Recipe  # the first point's, which says where and how they all run
    points: list[tuple[Point, Plan | InputError]]
    written: dict[str, tuple[Composed, Recipe]]  # by folder: the recipe as it was written, and resolved

    @property
    def plans(self) -> list[Plan]:
        return [plan for _, plan in self.points if isinstance(plan, Plan)]

    @property
    def goals(self) -> list[Node]:
        return [node for plan in self.plans for node in (*goals(plan), *plan_latencies(plan))]


@dataclass(frozen=True)
class PointResult:
    point: Point
    build: BuildResult
    rows: list[Row]

    @property
    def log(self) -> str:
        return _log_name(self.point)

    @property
    def recipe(self) -> str | None:
        """The path of its short recipe, in the sweep's folder."""
        return self.rows[0].recipe

    def to_dict(self) -> dict[str, object]:
        return {
            "overrides": self.point.swept,
            "status": self.build.status,
            "out": str(self.build.out),
            "log": self.log,
            "recipe": self.recipe,
            "errors": self.build.errors,
            "artifacts": [{name: getattr(row, name) for name in _LISTED} for row in self.rows if row.target],
        }


@dataclass(frozen=True)
class SweepResult:
    out: Path
    points: list[PointResult]
    stages: list[StageRun]
    comparison: Comparison
    notices: list[str] = field(default_factory=list)  # of edited files that were set aside
    winner: PointResult | None = None

    @property
    def status(self) -> Status:
        return min((result.build.status for result in self.points), key=list(Status).index)

    @property
    def exit_status(self) -> int:
        return EXIT_STATUSES[self.status]

    @property
    def errors(self) -> list[str]:
        return [f"{' '.join(p.point.swept)}: {error}" for p in self.points for error in p.build.errors]

    @property
    def command(self) -> str | None:
        """The command that builds the winner again."""
        if not (self.winner and self.winner.recipe):
            return None
        return join_command(["edgebake", "build", "--config-dir", str(self.out), f"recipe={self.winner.point.folder}"])

    def summary(self) -> dict[str, object]:
        return {
            "format_version": FORMAT_VERSION,
            "status": self.status,
            "latency_host": self.comparison.host,
            "winner": self.points.index(self.winner) if self.winner else None,
            "points": [result.to_dict() for result in self.points],
        }

    def to_dict(self) -> dict[str, Any]:
        return plain(self.summary() | {"out": str(self.out), "stages": self.stages, "errors": self.errors})


def plan_sweep(
    overrides: Sequence[str], configs: Configs = None, progress: Callable[[int, int], None] = lambda done, total: None
) -> Sweep:
    graph, first, expanded = Graph(), None, expand(overrides, configs)
    variants = Variants([point.overrides for point in expanded], configs)
    points: list[tuple[Point, Plan | InputError]] = []
    written = {}
    for point in expanded:
        progress(len(points), len(expanded))
        try:
            _, recipe = written[point.folder] = variants.compose_both(point.overrides)
            recipe = named_for_baseline(recipe, point.overrides, configs)
            first = first or recipe
            plan = make_plan(replace(recipe, out=str(Path(first.out, point.folder))), graph)
            check_output(plan)
            points.append((point, plan))
        except InputError as error:
            points.append((point, InputError(str(error))))  # without the frames that it was raised in
    errors = [str(error) for _, error in points if isinstance(error, InputError)]
    if first is None or len(errors) == len(points):
        raise InputError(errors[0])
    names = [name(point) for point, _ in points for name in (_log_name, _recipe_name)]
    OutputFolder(Path(first.out)).check([*_TABLES, *names], set())
    return Sweep(first, points, written)


def run_sweep(sweep: Sweep, observer: Observer | None = None) -> SweepResult:
    out = Path(sweep.recipe.out)
    with running(sweep.recipe, observer) as run:
        run_plans(sweep.plans, run)
        run.run(node for plan in sweep.plans for node in plan_latencies(plan))
        points = [_land_point(point, plan, out, run) for point, plan in sweep.points]
        stages = [StageRun(n.name, o.cached, round(o.seconds, 3), o.status) for n, o in run.outcomes.items()]
        recipes = _recipes(sweep)
        for done in points:
            for row in done.rows if (name := _recipe_name(done.point)) in recipes else []:
                row.recipe = name
        rows = [row for result in points for row in result.rows]
        comparison = Comparison(rows, latency_host(rows))
        result = SweepResult(out, points, stages, comparison, winner=_choose(points, comparison))
        hide = redactor([plain(plan.recipe) for plan in sweep.plans])
        files: dict[str, Content] = {
            done.log: hide(_log(done, plan, run)).encode(errors="backslashreplace")
            for done, (_, plan) in zip(points, sweep.points, strict=True)
        }
        summary = json_bytes(redacted_summary(result.summary(), hide))
        tables = summary, to_csv(comparison), to_markdown(comparison), _report(sweep, result, run)
    (folder := OutputFolder(out)).publish_beside("sweep", files | recipes | dict(zip(_TABLES, tables, strict=True)))
    return replace(result, notices=[*(notice for done in points for notice in done.build.notices), *folder.notices])


def _land_point(point: Point, plan: Plan | InputError, out: Path, run: Scheduler) -> PointResult:
    try:
        if isinstance(plan, InputError):
            raise plan
        build = land(plan, run, settings=point.values)
        if build.manifest:
            errors = [f"{n.name} failed. {e}" for n in plan_latencies(plan) if (e := run.outcomes[n].error)]
            build = replace(build, status=Status.error, errors=build.errors + errors) if errors else build
            return PointResult(point, build, rows_of(plan, run, point.values, point.folder, build.record))
    except EdgebakeError as error:
        status = Status.invalid if isinstance(error, InputError) else Status.error
        build = BuildResult(status, out / point.folder, errors=[str(error)])
    return PointResult(point, build, [Row(point.values, build.status)])


def _log_name(point: Point) -> str:
    return f"logs/{point.folder}.log"


def _log(result: PointResult, plan: Plan | InputError, run: Scheduler) -> str:
    words = [re.sub(r"(?s)^(\+*device(\.python)?=).*", r"\1...", word) for word in result.point.overrides]
    lines = [join_command(["edgebake", "build", *words]), result.build.status, *result.build.errors]
    for node in lineage([*goals(plan), *plan_latencies(plan)]) if isinstance(plan, Plan) else ():
        outcome = run.outcomes[node]
        lines += [f"{'cached' if outcome.cached else outcome.status:8}{node.name}", *outcome.log.splitlines()]
    return "\n".join([*lines, ""])


def _recipe_name(point: Point) -> str:
    return f"recipe/{point.folder}.yaml"


def _recipes(sweep: Sweep) -> dict[str, Content]:
    """Returns each point's short recipe. One that was given Python objects has none, since no recipe can name those."""
    store, files = f"{cache_folder(sweep.recipe.cache)}{os.sep}", dict[str, Content]()
    for point, plan in sweep.points:
        if isinstance(plan, Plan) and store not in repr([plan.recipe.model, plan.recipe.calibration, plan.recipe.eval]):
            composed, recipe = sweep.written[point.folder]
            files[_recipe_name(point)] = overlay(composed, recipe, recipe, "build -m")
    return files


def _choose(points: list[PointResult], comparison: Comparison) -> PointResult | None:
    """Returns the winner, and adds the reason to the comparison's notes. A point competes with its smallest file."""
    sound = {done.point.folder: done for done in points if done.build.ok and done.rows}
    if not sound:
        return None
    row, reason = comparison.choose([min(done.rows, key=lambda row: row.size or 0) for done in sound.values()])
    winner = sound[str(row.folder)]
    settings = " ".join(f"{key}={value}" for key, value in row.values.items())
    comparison.notes.append(f"The winner is {settings or 'the only point'}. {reason}")
    return winner


def _report(sweep: Sweep, result: SweepResult, run: Scheduler) -> bytes:
    """It opens with the winner, if there is one. That other points failed is what a sweep is there to find out."""
    title = ", ".join(dict.fromkeys(model_title(plan.recipe) for plan in sweep.plans))
    errors = [message.replace(f"{result.out}{os.sep}", "") for message in result.errors]
    page = Page(title, result.status, errors, draw_stages(list(run.outcomes), run), result.comparison)
    if not (best := result.winner):
        return render(page)
    plan = next(plan for point, plan in sweep.points if point is best.point)
    assert best.build.record and isinstance(plan, Plan)
    speeds = read_speeds(plan, run) | timed_speeds(best.rows)
    page = page.with_build(best.build.record, read_galleries(plan_galleries(plan), run), speeds)
    failed = sum(not done.build.ok for done in result.points)
    shown = f"Of the {len(result.points)} points, {failed} failed; see below." * bool(failed)
    folder = best.point.folder
    return render(replace(page, status=best.build.status, errors=[], other_errors=errors, shown=shown, folder=folder))
