"""Builds candidates within a budget, and scores them on the search part of the evaluation data."""

import math
import time
from dataclasses import dataclass, field, replace

from ...config.schema import Recipe
from ...config.sections import EvalPart
from ...engine.graph import Graph, lineage
from ...engine.scheduler import Scheduler
from ...planner.plan import Plan, make_plan
from ...planner.quantization import sensitivity
from ...records.errors import EdgebakeError, InputError
from ...records.manifest import Artifact
from ...records.quantization import RangeMethod, Sensitivity
from ...records.verdict import LATENCY_GATE, CheckResult
from ..output.assembly import assemble
from ..remedies import Remedy
from ..report.rows import Row
from ..sweeps.measuring import plan_latencies, rows_of
from .floor import Standing, standings


@dataclass
class Trial:
    candidate: Remedy  # all that sets it apart from the user's recipe
    recipe: Recipe
    row: Row
    artifact: Artifact | None = None
    cost: float = math.inf
    standings: list[Standing] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # missed gates and limits
    excess: dict[str, float] = field(default_factory=dict)  # over each limit that it misses, as a share of that
    is_safe: bool = False  # it clears the floor by the margin too
    error: EdgebakeError | None = None

    @property
    def slack(self) -> float:
        return min((standing.slack for standing in self.standings), default=-math.inf)

    @property
    def accuracy(self) -> tuple[float, bool, float]:
        """On few samples a task's metric often ties. Then float ops have bought nothing, and the SQNR decides."""
        return self.slack, self.candidate.is_integer, self.row.sqnr_db or 0

    @property
    def shortfall(self) -> float:
        """The shares by which it misses the floor and the limits, added up."""
        return max(-self.slack, 0) + sum(self.excess.values())

    @property
    def exceeded(self) -> list[str]:
        """The limits that it misses: size, latency, or float for too much in float."""
        return list(self.excess)

    @property
    def in_float(self) -> list[str]:
        used = self.artifact and self.artifact.quantization
        return list(dict.fromkeys([*(used.mixed if used else []), *self.candidate.layers]))

    def to_dict(self) -> dict[str, object]:
        figures = ("status", "metric", "value", "interval", "kept", "size", "latency_ms", "npu_share")
        used, changes = self.artifact and self.artifact.quantization, self.candidate.changes
        return {
            "overrides": self.candidate.overrides,
            "method": str(used.method if used else self.recipe.quant.method or RangeMethod.mse),
            "head": str(self.recipe.head),
            "in_float": self.in_float,
            "switched_on": [key.removeprefix("quant.") for key, value in changes.items() if value is True],
            **{name: getattr(self.row, name) for name in figures},
            "problems": self.problems,
        }


def on_part(recipe: Recipe, part: EvalPart) -> Recipe:
    return replace(recipe, tune=replace(recipe.tune, part=part))


class Trials:
    def __init__(self, recipe: Recipe, target: str, graph: Graph, run: Scheduler) -> None:
        self.done: list[Trial] = []
        self._recipe, self._target, self._graph, self._run = recipe, target, graph, run
        self._attempted: list[Remedy] = []
        self._deadline = time.monotonic() + (math.inf if recipe.tune.seconds is None else recipe.tune.seconds)

    @property
    def is_spent(self) -> bool:
        return len(self.done) >= self._recipe.tune.trials or time.monotonic() > self._deadline

    def has(self, candidate: Remedy) -> bool:
        return any(candidate.changes == other.changes for other in self._attempted)

    def attempt(self, candidate: Remedy) -> None:
        """A remedy that the recipe's consumer or source refuses is passed over."""
        self._attempted.append(candidate)
        try:
            plan = self._plan(recipe := candidate.applied_to(self._recipe))
        except InputError:
            if not candidate.changes:
                raise
            return
        self._run.run(plan.goals, keep_warm=True)
        self._run.run(plan_latencies(plan), keep_warm=True)
        self.done.append(self._judge(candidate, recipe, plan))

    def ranking(self, trial: Trial) -> Sensitivity:
        """Its layers, as `explain` ranks them."""
        node = sensitivity(self._plan(trial.recipe).deliverables[0].pipeline)
        self._run.run([node], keep_warm=True)
        if error := self._run.outcomes[node].error:
            raise error
        return self._run.read(node / "layers.json", Sensitivity)

    def _plan(self, recipe: Recipe) -> Plan:
        return make_plan(replace(on_part(recipe, EvalPart.search), targets=[self._target]), self._graph)

    def _judge(self, candidate: Remedy, recipe: Recipe, plan: Plan) -> Trial:
        (row,), settings = rows_of(plan, self._run, _described(candidate)), recipe.tune
        trial = Trial(candidate, recipe, row)
        for node in lineage([*plan.goals, *plan_latencies(plan)]):
            if error := self._run.outcomes[node].error:
                row.status, error = "error", type(error)(f"The stage {node.name} failed. {error}")
                return replace(trial, problems=[str(error)], error=error)
        trial.artifact = artifact = assemble(plan, self._run).manifest.artifacts[self._target]
        verdict = artifact.verification
        trial.standings = found = standings(verdict, recipe.gate)
        if found and found[0].metric in verdict.metrics:  # the table shows what the search goes by
            row.show(found[0].metric, verdict.metrics[found[0].metric])
        trial.problems = verdict.failures + ([] if found else [str(verdict.reason)])
        limits = {"size": ("max_size", row.size), "latency": ("max_latency_ms", row.latency_ms)}
        for cost, (key, value) in limits.items():
            if (limit := getattr(settings, key)) is not None and (value is None or value > limit):
                trial.excess[cost] = math.inf if value is None else value / max(limit, 1e-9) - 1
                unit = "bytes" if cost == "size" else "ms"
                has = "was not measured" if value is None else f"is {round(value, 4):,} {unit}"
                trial.problems.append(f"tune.{key} allows {limit:,} {unit}, and the file's {cost} {has}.")
        for check in verdict.checks:
            if check.kind == LATENCY_GATE and check.status == CheckResult.failed and check.value:
                trial.excess["latency"] = max(check.value / (check.limit or 1e-9) - 1, trial.excess.get("latency", 0))
        if not candidate.is_integer and (problem := _too_much_float(trial, artifact)):
            trial.excess["float"] = math.inf
            trial.problems.append(problem)
        row.status = "failed" if trial.problems else row.status
        trial.cost = limits[settings.objective][1] or math.inf
        trial.is_safe = not trial.problems and all(each.slack >= settings.margin * each.error for each in found)
        return trial


def _too_much_float(trial: Trial, artifact: Artifact) -> str | None:
    if artifact.is_mostly_float:
        return f"Only {artifact.integer_share:.0%} of its multiply-adds are in integers: it is mostly float."
    if len(trial.in_float) > (most := trial.recipe.tune.float_layers):
        return f"tune.float_layers allows {most} layers in float, and the file has {len(trial.in_float)}."
    return None


def _described(candidate: Remedy) -> dict[str, str]:
    names = candidate.layers
    listed = ", ".join(names[:2]) + f" and {len(names) - 2} more" * (len(names) > 2)
    words = [word.removeprefix("quant.") for word in candidate.overrides if not word.startswith("quant.rules=")]
    return {"changes": ", ".join([*words, *[f"{listed} in float"] * bool(names)]) or "none"}
