"""The Python side of `edgebake diff`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...config.schema import Recipe
from ...config.sections import Eval, Executor, Release
from ...engine.graph import Graph
from ...engine.scheduler import Observer
from ...planner.datasets import plan_samples
from ...records.baseline import BaselineComparison
from ...records.contract import Contract
from ...records.errors import InputError, suggest
from ...records.files import plain
from ...records.machine import describe_host
from ...records.manifest import Manifest
from ..building import running
from ..output.recipes import kept_recipe
from .baseline.builds import Build, open_build
from .baseline.comparing import Comparer
from .baseline.gates import Gates
from .baseline.planning import EvaluationSet, Planner
from .checks import Check, Findings

_KEYS = ("eval.path", "eval.labels", "eval.count", "cache")
_GROWTH, _MOST_GROWTH = 4, 64  # as a build takes more of the samples that calibration left over


@dataclass(frozen=True)
class DiffResult:
    """How NEW differs from OLD. It has failed if the default gates of a baseline would refuse NEW."""

    comparison: BaselineComparison
    findings: Findings

    @property
    def status(self) -> str:
        return self.findings.status

    @property
    def exit_status(self) -> int:
        return self.findings.exit_status

    @property
    def ok(self) -> bool:
        return self.findings.ok

    @property
    def errors(self) -> list[str]:
        return self.findings.errors

    @property
    def warnings(self) -> list[str]:
        return self.findings.warnings

    def to_dict(self) -> dict[str, Any]:
        return {"status": self.status, **plain(self.comparison), "errors": self.errors, "warnings": self.warnings}


def diff(old: str | os.PathLike[str], new: str | os.PathLike[str], overrides: Sequence[str] = ()) -> DiffResult:
    """Compares two output folders, bundles or archives. Raises InputError if either is none, or is damaged.

    Both run on the samples that `overrides` name, such as eval.path=DIR, or else on those that you built one with.
    """
    return run_diff(Path(old).expanduser(), Path(new).expanduser(), overrides)


def run_diff(old_path: Path, new_path: Path, overrides: Sequence[str], observer: Observer | None = None) -> DiffResult:
    """Does the work of `diff`, and tells the observer of each stage."""
    given, graph = _parsed(overrides), Graph()
    with open_build(old_path) as old, open_build(new_path) as new:
        artifacts = new.manifest.artifacts.values()
        # A file that a consumer has packaged may have other outputs than the model.
        today = min(
            (artifact.contract for artifact in artifacts), key=lambda own: own.decoder == {"name": "suppressed"}
        )
        recipe, planner, sets = _with_data(old, new, today, given, graph)
        comparer = Comparer(old, new, planner, sets)
        timed = {target: planner.latency(target, describe_host()) for target in comparer.targets}
        with running(recipe, observer) as run:
            run.run([*comparer.goals, *timed.values()])
            if "eval.path" in given:
                _require_usable([run.outcomes[node].error for node in run.outcomes if _reads_data(node.name)])
            found = comparer.result(run, Gates(Release()))
            for target, node in timed.items():
                if node in run.entries:
                    artifact = found.artifacts[target]
                    artifact.old_ms, artifact.new_ms = run.read(node / "latency.json", list[float])
    name = f"{release.name} {release.version}" if (release := new.manifest.release) else new_path.absolute().name
    checks = [Check(name, check.name, check.status, check.message) for check in found.checks]
    failed = [target for target, artifact in new.manifest.artifacts.items() if artifact.verification.has_failed]
    warnings = [f"{target} of {name} failed its own verification." for target in failed]
    return DiffResult(found, Findings(checks, warnings=warnings, baselines={name: found}))


def _parsed(overrides: Sequence[str]) -> dict[str, str]:
    if isinstance(overrides, str):
        raise InputError(f"Give the overrides as a list, such as {overrides.split()}.")
    given = {key: value for key, _, value in (word.partition("=") for word in overrides)}
    for key, value in given.items():
        if key not in _KEYS or not value:
            raise InputError(
                f"After OLD and NEW, diff takes only KEY=VALUE for a few keys, and not '{key}'. {suggest(key, _KEYS)}"
            )
        if key == "eval.count" and not (value.isdecimal() and int(value)):
            raise InputError(f"eval.count is '{value}'. Give a whole number above 0.")
        if key.startswith("eval.") and "eval.path" not in given:
            raise InputError(f"{key} needs the samples too. Name them with eval.path=PATH.")
    return given


def _reads_data(stage_name: str) -> bool:
    return stage_name.startswith(("baseline:samples:", "baseline:compare:"))


def _require_usable(errors: Sequence[Exception | None]) -> None:
    """Data that the user has just named must not give way to stored figures."""
    if bad_input := [error for error in errors if isinstance(error, InputError)]:
        raise bad_input[0]


def _with_data(
    old: Build, new: Build, today: Contract, given: dict[str, str], graph: Graph
) -> tuple[Recipe, Planner, list[EvaluationSet]]:
    """Recipes come from the user's own cache, and never from a folder. One whose data is gone is passed over."""
    cache = given.get("cache")
    kept = [recipe for build in (new, old) if (recipe := kept_recipe(build.manifest, cache))]
    recipes = [replace(own, executor=Executor.local, cache=cache or own.cache) for own in kept]
    plain_recipe = Recipe(cache=cache)
    if "eval.path" in given:
        recipe, count = (recipes or [plain_recipe])[0], int(given.get("eval.count", 0)) or None
        data = Eval(given["eval.path"], None, given.get("eval.labels"), count, metrics=recipe.eval.metrics)
        recipe = replace(recipe, eval=data, calibration=plain_recipe.calibration)
        recipe.model.state = dict(today.state)
        recipe.input.sample_rate = today.audio.sample_rate if today.audio else None
        planner = Planner(graph, recipe, today, old, new)
        return recipe, planner, _sets(recipe, planner, graph, today, new.manifest)
    for recipe in recipes:
        planner = Planner(graph, recipe, today, old, new)
        try:
            sets = _sets(recipe, planner, graph, today, new.manifest)
            Comparer(old, new, planner, sets)  # it finds the user's decoder and metrics
        except InputError:
            continue
        return recipe, planner, sets
    return plain_recipe, Planner(graph, plain_recipe, today, old, new), []


def _sets(recipe: Recipe, planner: Planner, graph: Graph, today: Contract, built: Manifest) -> list[EvaluationSet]:
    verdicts, more = [artifact.verification for artifact in built.artifacts.values()], 1
    while more < _MOST_GROWTH and recipe.verify.count * more < max(verdict.samples or 0 for verdict in verdicts):
        more *= _GROWTH
    calibration, sets = plan_samples(recipe, graph, more)
    seen = (
        planner.prepare("calibration", calibration, today) / "index.json" if calibration and not today.state else None
    )
    return [EvaluationSet(name, own, planner.prepare(name, own, today), seen) for name, own in sets.items()]
