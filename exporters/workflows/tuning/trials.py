"""Builds candidates within a budget, and scores them on the search part of the evaluation data."""

import copy
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from ...config.schema import HeadSetting, Recipe
from ...config.sections import EvalPart
from ...engine.graph import Graph, lineage
from ...engine.scheduler import Scheduler
from ...planner.plan import Plan, make_plan
from ...planner.quantization import sensitivity
from ...records.errors import EdgebakeError
from ...records.manifest import Details
from ...records.quantization import RangeMethod, Rule, Sensitivity
from ...records.verdict import Verdict
from ..report.rows import Row
from ..sweeps.measuring import plan_latencies, rows_of
from .floor import Standing, standings


@dataclass(frozen=True)
class Layer:
    name: str
    rules: tuple[tuple[str, str], ...]  # the module and op patterns that keep it in float


@dataclass(frozen=True)
class Candidate:
    method: RangeMethod
    head: HeadSetting
    in_float: tuple[Layer, ...] = ()
    on: tuple[str, ...] = ()  # keys of `quant` that are set to true

    def applied_to(self, recipe: Recipe, part: EvalPart) -> Recipe:
        recipe = copy.deepcopy(recipe)
        recipe.quant.method, recipe.head, recipe.tune.part = self.method, self.head, part
        for key in self.on:
            setattr(recipe.quant, key, True)
        ours = dict.fromkeys(rule for layer in self.in_float for rule in layer.rules)
        recipe.quant.rules[:0] = [Rule(module, op) for module, op in ours]  # the user's own rules come last, and so win
        return recipe

    @property
    def values(self) -> dict[str, str]:
        names = [layer.name for layer in self.in_float]
        listed = ", ".join(names[:2]) + f" and {len(names) - 2} more" * (len(names) > 2)
        return {
            "quant.method": self.method,
            "head": self.head,
            "in float": listed or "none",
            "switched on": ", ".join(self.on) or "none",
        }


@dataclass
class Trial:
    candidate: Candidate
    row: Row
    cost: float = math.inf
    standings: list[Standing] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # missed gates and limits
    is_over_limit: bool = False
    is_safe: bool = False  # it clears the floor by the margin too
    error: EdgebakeError | None = None

    @property
    def slack(self) -> float:
        return min((standing.slack for standing in self.standings), default=-math.inf)

    def to_dict(self) -> dict[str, object]:
        figures = ("status", "metric", "value", "interval", "kept", "size", "latency_ms", "npu_share")
        return {
            "method": str(self.candidate.method),
            "head": str(self.candidate.head),
            "in_float": [layer.name for layer in self.candidate.in_float],
            "switched_on": list(self.candidate.on),
            **{name: getattr(self.row, name) for name in figures},
            "problems": self.problems,
        }


class Trials:
    def __init__(self, recipe: Recipe, target: str, graph: Graph, run: Scheduler) -> None:
        self.done: dict[Candidate, Trial] = {}
        self._recipe, self._target, self._graph, self._run = recipe, target, graph, run
        self._deadline = time.monotonic() + (math.inf if recipe.tune.seconds is None else recipe.tune.seconds)

    @property
    def is_spent(self) -> bool:
        """The first trial is always made."""
        return len(self.done) >= self._recipe.tune.trials or (bool(self.done) and time.monotonic() > self._deadline)

    def attempt(self, candidates: Iterable[Candidate]) -> None:
        """Side by side, unless the clock has to be read between them. Those beyond the budget are left out."""
        new = [candidate for candidate in dict.fromkeys(candidates) if candidate not in self.done]
        new = new[: self._recipe.tune.trials - len(self.done)]
        for batch in [new] if self._deadline == math.inf else [[candidate] for candidate in new]:
            if self.is_spent:
                return
            plans = {candidate: self._plan(candidate) for candidate in batch}
            self._run.run((node for plan in plans.values() for node in plan.goals), keep_warm=True)
            self._run.run((node for plan in plans.values() for node in plan_latencies(plan)), keep_warm=True)
            self.done |= {candidate: self._judge(candidate, plan) for candidate, plan in plans.items()}

    def ranked_layers(self, candidate: Candidate) -> list[Layer]:
        """The one that costs most accuracy first."""
        node = sensitivity(self._plan(candidate).deliverables[0].pipeline)
        self._run.run([node], keep_warm=True)
        if error := self._run.outcomes[node].error:
            raise error
        return [
            Layer(layer.module, tuple((rule["module"], rule.get("op", "*")) for rule in layer.rules))
            for layer in self._run.read(node / "layers.json", Sensitivity).layers
        ]

    def _plan(self, candidate: Candidate) -> Plan:
        recipe = candidate.applied_to(self._recipe, EvalPart.search)
        recipe.targets = [self._target]
        return make_plan(recipe, self._graph)

    def _judge(self, candidate: Candidate, plan: Plan) -> Trial:
        (row,), settings = rows_of(plan, self._run, candidate.values), self._recipe.tune
        for node in lineage([*plan.goals, *plan_latencies(plan)]):
            if error := self._run.outcomes[node].error:
                row.status, error = "error", type(error)(f"The stage {node.name} failed. {error}")
                return Trial(candidate, row, problems=[str(error)], error=error)
        verdict = self._run.read(plan.deliverables[0].verdict / "verdict.json", Verdict)
        found = standings(verdict, self._recipe.gate)
        if found and found[0].metric in verdict.metrics:  # the table shows what the search goes by
            row.show(found[0].metric, verdict.metrics[found[0].metric])
        limits = {"max_size": row.size, "max_latency_ms": row.latency_ms}
        over = [
            f"tune.{key} allows {limit:g}, and it {'was not measured' if value is None else f'has {value:g}'}."
            for key, value in limits.items()
            if (limit := getattr(settings, key)) is not None and (value is None or value > limit)
        ]
        details = (
            self._run.read(plan.deliverables[0].built.node / "details.json", Details)
            if candidate.in_float or candidate.on
            else None
        )
        if details and details.is_mostly_float:
            over.append(f"Only {details.integer_share:.0%} of its multiply-adds are in integers: it is mostly float.")
        problems = verdict.failures + over or ([] if found else [str(verdict.reason)])
        row.status = "failed" if problems else row.status
        cost = (row.size if settings.objective == "size" else row.latency_ms) or math.inf
        is_safe = not problems and all(standing.slack >= settings.margin * standing.error for standing in found)
        return Trial(candidate, row, cost, found, problems, bool(over), is_safe)
