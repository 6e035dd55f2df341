"""Applies a recipe's `baseline` to the build that has just run."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

from ....engine.graph import Node, Output
from ....engine.scheduler import Scheduler
from ....evaluation.parts import Part
from ....planner.plan import Plan
from ....records.baseline import BaselineCheck, BaselineComparison, ClassDifference, Outcome
from ....records.contract import Contract
from ....records.files import plain
from ....records.manifest import Status
from ...output.assembly import Assembly
from ...output.folder import RECIPE_COPY
from ...output.redaction import redactor, replaced
from ..checks import Check
from ..naming import release_name, release_version
from ..permissions import require_run
from .builds import Build, find_baseline, open_build
from .comparing import Comparer
from .gates import Gates
from .planning import EvaluationSet, Planner, Results

_MOST_SAMPLES, _MOST_CLASSES = 5, 100  # in a manifest. `edgebake diff` has all


def baseline_of(plan: Plan) -> Path | None:
    """Returns the build to compare with, or None for a recipe's first release. Raises InputError for a bad one."""
    recipe = plan.recipe
    if not recipe.baseline:
        return None
    question = Path(recipe.baseline), release_name(recipe), release_version(recipe)
    return plan.deliverables[0].pipeline.originals.graph.once(
        (find_baseline, *question), lambda: find_baseline(*question)
    )


def apply_baseline(plan: Plan, run: Scheduler, assembly: Assembly, notices: list[str]) -> list[Node]:
    """Adds the comparison to the assembly's manifest, and lowers its status by it. Returns the stages that it took."""
    if not (path := baseline_of(plan)):
        own = release_name(plan.recipe) + (f" below {version}" if (version := release_version(plan.recipe)) else "")
        notices.append(
            f"This build was not compared with a baseline, since the baseline folder has no release of {own}. "
            "If you have renamed the recipe, set release.name to its old name."
        )
        return []
    manifest, recipe, originals = assembly.manifest, plan.recipe, plan.deliverables[0].pipeline.originals
    written, without_secrets = assembly.files[RECIPE_COPY], redactor(plain(recipe))
    assert isinstance(written, bytes)
    files = {name: file for name, file in assembly.files.items() if isinstance(file, Path)}
    new = Build(manifest, files, json.loads(written), manifest.sources)

    def hide(text: str) -> str:
        return replaced(without_secrets(text), assembly.sample_numbers)

    with open_build(path) as old:
        planner = Planner(originals.graph, recipe, run.read(originals.source / "contract.json", Contract), old, new)
        comparer = Comparer(old, new, planner, [_evaluation_set(plan, name) for name in originals.sets])
        run.run(comparer.goals)
        found = manifest.baseline = comparer.result(run, Gates(recipe.release, recipe.gate.metric), hide)
    required = (require_run(Check("", c.name, c.status, c.message), recipe.release) for c in found.checks)
    found.checks = [BaselineCheck(check.name, check.status, check.message) for check in required]
    _for_manifest(found, assembly.numbers_by_set, hide)
    if found.refusals:
        manifest.status = Status.failed
    elif found.doubts and manifest.status == Status.passed:
        manifest.status = Status.unverified
    return comparer.goals


def _evaluation_set(plan: Plan, name: str) -> EvaluationSet:
    """It reuses what the build's own `score` stages read."""
    originals, measured = plan.deliverables[0].pipeline.originals, {}
    for item in plan.deliverables:
        # A baseline's file cannot be simulated again, so both sides are compared by their CPU twins.
        verdict = item.twin_verdict if item.built.simulation and item.twin_verdict else item.verdict
        scored = _output(verdict, f"set/{name}/scores").node
        if not item.built.core:  # otherwise the build ran the network without what a consumer added to it
            kept = _output(scored, "measurements").node / "kept.bin"
            measured[item.target] = Results(_output(scored, "predictions"), kept)
    original = Results(_output(scored, "reference"), originals.reference(name) / "kept.bin")
    calibration = plan.calibration / "index.json" if plan.calibration else None
    part = msgspec.convert(scored.stage.params["part"], Part | None)
    samples = originals.sets[name]
    with_twins = [item for item in plan.deliverables if item.built.twin and item.target in measured]
    on_device = frozenset(item.target for item in with_twins if not (item.built.cannot_run or item.built.simulation))
    prepared = originals.samples(name, samples)
    return EvaluationSet(name, samples, prepared, calibration, part, original, measured, on_device)


def _output(node: Node, name: str) -> Output:
    found = node.inputs[name]
    assert isinstance(found, Output)
    return found


def _for_manifest(
    found: BaselineComparison, numbers: Mapping[str, Mapping[str, str]], hide: Callable[[str], str]
) -> None:
    """Shortens the comparison in place, and takes the names of samples and what is local out of it."""
    for change in found.changes:
        change.text = hide(change.text) if change.kind == "recipe" else change.text
    for name, own in (item for artifact in found.artifacts.values() for item in artifact.sets.items()):
        own.classes = own.classes[:_MOST_CLASSES]
        for difference in (*own.metrics.values(), *own.classes):
            most = (
                0 if isinstance(difference, ClassDifference) and difference.outcome == Outcome.passed else _MOST_SAMPLES
            )
            difference.lost_samples, difference.gained_samples = (
                [numbers[name].get(sample, sample) for sample in samples[:most]]
                for samples in (difference.lost_samples, difference.gained_samples)
            )
