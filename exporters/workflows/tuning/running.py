"""A whole search: from the recipe to the winner, checked on the held-back samples and written as a recipe."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...config.compose import as_written
from ...config.schema import HeadSetting, Recipe
from ...config.sections import EvalPart
from ...config.user_configs import Configs
from ...engine.graph import Graph
from ...engine.scheduler import Observer, Scheduler
from ...planner.plan import make_plan
from ...planner.target import find_target
from ...records.errors import InputError
from ...records.files import json_bytes, plain
from ...records.manifest import FORMAT_VERSION, REPORT
from ...records.shells import join_command
from ...records.verdict import LATENCY, Verdict
from ..building import BuildResult, check_output, land, run_plans, running
from ..output.folder import Content, OutputFolder
from ..output.redaction import redacted_summary, redactor
from ..release.naming import named_for_baseline
from ..report.figures import format_size
from ..report.page import Page, model_title, render
from ..report.rows import Comparison
from ..report.stage_graph import draw_stages
from ..sweeps.measuring import latency_host
from ..sweeps.overlay import overlay
from .floor import standings
from .search import closest, search, winner
from .trials import Trial, Trials, on_part

_SUMMARY, _TUNED, _CLOSEST = "tune.json", "recipe/tuned.yaml", "recipe/closest.yaml"


@dataclass(frozen=True)
class TuneResult:
    out: Path
    trials: list[Trial]
    chosen: Trial  # the winner, or else the closest
    comparison: Comparison
    build: BuildResult | None  # the winner's, judged on the held-back part
    notices: list[str] = field(default_factory=list)  # of edited files that were set aside

    @property
    def exit_status(self) -> int:
        return self.build.exit_status if self.build else 3

    @property
    def status(self) -> str:
        return self.build.status if self.build else "failed"

    @property
    def errors(self) -> list[str]:
        return (
            self.build.errors
            if self.build
            else [f"No trial met all of your limits. The closest one misses this: {self.chosen.problems[0]}"]
        )

    @property
    def recipe_file(self) -> str:
        return _CLOSEST if self.exit_status else _TUNED

    @property
    def command(self) -> str:
        return join_command(
            ["edgebake", "build", "--config-dir", str(self.out), f"recipe={Path(self.recipe_file).stem}"]
        )

    def to_dict(self) -> dict[str, Any]:
        artifact = self.build.artifacts.get(self.chosen.row.target) if self.build else None
        result = {
            "format_version": FORMAT_VERSION,
            "status": self.status,
            "recipe": self.recipe_file,
            "winner" if self.build else "closest": self.chosen.to_dict(),
            "held_back": artifact and artifact["verification"].get("metrics"),
            "latency_host": self.comparison.host,
            "trials": [trial.to_dict() for trial in self.trials],
            "errors": self.errors,
        }
        return plain(result)


def run_tuning(overrides: Sequence[str], configs: Configs, observer: Observer | None = None) -> TuneResult:
    given = named_for_baseline((composed := as_written(overrides, configs)).recipe(), overrides, configs)
    recipe, target = _prepare(copy.deepcopy(given))
    folder, graph = OutputFolder(Path(recipe.out)), Graph()
    folder.check([_SUMMARY, _TUNED, _CLOSEST], set())
    fixed = {f"quant.{key}" for key in composed.values.get("quant") or {}}
    fixed |= {"head"} if recipe.head != HeadSetting.auto else set()
    with running(recipe, observer) as run:
        trials = Trials(recipe, target, graph, run)
        search(trials, recipe, fixed)
        best = winner(trials, recipe.tune.objective)
        chosen, tried = best or closest(trials.done), trials.done
        if chosen.error:
            raise chosen.error
        final = on_part(chosen.recipe, EvalPart.held_back)
        notes = [_describe(chosen, tried.index(chosen) + 1, is_winner=bool(best))]
        chosen.row.is_winner = bool(best)
        rows = [trial.row for trial in tried]
        comparison = Comparison(rows, latency_host(rows), "Trials, on the samples for the search", notes)
        build = _build(final, target, graph, run, comparison) if best else None
        result = TuneResult(folder.path, tried, chosen, comparison, build)
        files: dict[str, Content] = {
            result.recipe_file: overlay(composed, given, final),
            _SUMMARY: json_bytes(redacted_summary(result.to_dict(), redactor(plain(recipe)))),
        }
        if not build:
            stages = draw_stages(list(run.outcomes), run)
            files[REPORT] = render(Page(model_title(recipe), "failed", result.errors, stages, comparison))
    folder.publish_beside("tune", files)
    return replace(result, notices=folder.notices)


def _prepare(recipe: Recipe) -> tuple[Recipe, str]:
    """The recipe with its targets spelled out, and the one of them that is tuned."""
    settings = recipe.tune
    gate = recipe.gate
    if gate.keep is None and gate.keep_each is None and not gate.min and not gate.max.keys() - {LATENCY}:
        raise InputError("tune needs an accuracy floor. Add gate.keep=0.98, or gate.min.METRIC=VALUE.")
    if not recipe.latency.runs and (settings.objective == "latency" or settings.max_latency_ms is not None):
        raise InputError("Tuning for latency needs timings. Set latency.runs above 0.")
    if recipe.quant.plan:
        raise InputError("quant.plan fixes the choices that tune would search for. Drop quant.plan.")
    if recipe.targets is None and recipe.consumer == "generic":
        recipe = replace(recipe, targets=["tflite_int8"])
    plan = make_plan(recipe)
    check_output(plan)
    targets = [item.target for item in plan.deliverables]
    if len(integer := [name for name in targets if find_target(name).activations == "int8"]) != 1:
        raise InputError(
            f"tune needs exactly one INT8 target, and this recipe has {len(integer)}. Try targets=[tflite_int8]."
        )
    return replace(recipe, targets=targets), integer[0]


def _build(recipe: Recipe, target: str, graph: Graph, run: Scheduler, comparison: Comparison) -> BuildResult:
    plan = make_plan(recipe, graph)
    run_plans([plan], run)
    if (verdict := next(item.verdict for item in plan.deliverables if item.target == target)) in run.entries:
        found = standings(run.read(verdict / "verdict.json", Verdict), recipe.gate)
        comparison.notes.append(
            "On the samples that were held back from the search, "
            f"{'; '.join(s.text for s in found) or 'it has no score'}."
        )
    return land(plan, run, comparison)


def _describe(trial: Trial, number: int, is_winner: bool) -> str:
    settings = "; ".join(f"{key}: {value}" for key, value in trial.row.values.items())
    scores = "; ".join(standing.text for standing in trial.standings) or "it has no score"
    return (
        f"The {'winner' if is_winner else 'closest'} is trial {number} ({settings}), at "
        f"{format_size(trial.row.size or 0)}. On the samples for the search, {scores}."
    )
