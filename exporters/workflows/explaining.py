"""Where a built INT8 model loses accuracy, and what each remedy wins back."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..config.plans import stated
from ..config.schema import Recipe
from ..engine.graph import Graph
from ..engine.scheduler import Observer, Scheduler
from ..planner.plan import Deliverable, make_plan
from ..planner.quantization import sensitivity
from ..planner.target import find_target
from ..records.errors import InputError
from ..records.files import plain
from ..records.manifest import Artifact, read_manifest
from ..records.quantization import MeasuredRemedy, Sensitivity
from ..records.verdict import Verdict, judged_parts
from . import remedies
from .building import running
from .output.recipes import recipe_of
from .remedies import Remedy

_LEAST_GAIN_DB = 0.5  # any change of scales redraws the rounding errors, which moves the SQNR by about that


def explain(
    out: str | os.PathLike[str], target: str | None = None, cache: str | None = None, observer: Observer | None = None
) -> dict[str, Any]:
    """It needs the build's model and calibration data where they were, and takes its recipe from the user's cache."""
    out = Path(out).expanduser()
    artifacts = read_manifest(out).artifacts
    integer = [name for name in artifacts if find_target(name).activations == "int8"]
    if (target := target or next(iter(integer), None)) not in integer or target is None:
        remedy = f"Choose from: {', '.join(integer)}." if integer else "Build with targets=[tflite_int8]."
        raise InputError(f"{out} has no INT8 target{f' named {target}' if target else ''}. {remedy}")
    recipe, graph, artifact = recipe_of(out, cache), Graph(), artifacts[target]
    recipe.cache = cache or recipe.cache
    built = _deliverable(recipe, target, graph)
    node = sensitivity(built.pipeline, find_target(target).npu)
    with running(recipe, observer) as run:
        run.run([node, built.built.node, built.twin_verdict or built.verdict], keep_warm=True)
        if failure := next((outcome.error for outcome in run.outcomes.values() if outcome.error), None):
            raise failure
        if _digest(built, run) != artifact.sha256:
            raise InputError(f"The model, the data or the toolchain changed since {out} was built. Build again.")
        ranking, trials = run.read(node / "layers.json", Sensitivity), []
        for each in _remedies(recipe, artifact, ranking, find_target(target).is_npu):
            with contextlib.suppress(InputError):  # this consumer or this source cannot take it
                trials.append((each, _deliverable(each.applied_to(recipe), target, graph)))
        run.run(item.twin_verdict or item.verdict for _, item in trials)
        # A remedy that leaves the file as it was, as head=raw does where there is no decoding, is none for this model.
        trials = [(each, item) for each, item in trials if _digest(item, run) != artifact.sha256]
        before = _measured(Remedy(""), built, run)
        tried = [found for each, item in trials if before and (found := _measured(each, item, run, before))]
    tried.sort(key=lambda each: (not each.helps, not each.is_integer, -each.gain_db))
    helpful = [each for each in tried if each.helps]
    best = next((each for each in helpful if each.status != "failed"), next(iter(helpful), None))
    return {
        "target": target,
        **plain(ranking),
        "sqnr_db": before and before.sqnr_db,
        "remedies": plain(tried),
        "overrides": best.overrides if best else [],
    }


def _deliverable(recipe: Recipe, target: str, graph: Graph) -> Deliverable:
    return next(item for item in make_plan(recipe, graph).deliverables if item.target == target)


def _digest(item: Deliverable, run: Scheduler) -> str | None:
    entry = run.entries.get(item.built.node)
    return entry.digest(item.built.model_name) if entry else None


def _remedies(recipe: Recipe, artifact: Artifact, ranking: Sensitivity, is_npu: bool) -> Iterator[Remedy]:
    found = [*remedies.lifted_limits(recipe), *remedies.in_integers(recipe, artifact)]
    if not is_npu:  # which has no float to fall back on
        if artifact.contract.coordinates == "pixels" and not any("head" in each.changes for each in found):
            found.append(Remedy("Decode in float, inside the file", {"quant.float_tail": True}, False))
        found += filter(None, [remedies.worst_in_float(recipe, artifact, ranking)])
    if not recipe.quant.plan:
        yield from found
        return
    # The plan's settings would go with it.
    settings = {f"quant.{key}": value for key, value in stated(recipe.quant).items()}
    yield (afresh := Remedy("Search again, without the plan", {"quant.plan": None, **settings}))
    yield from map(afresh.then, found)


def _measured(
    remedy: Remedy, item: Deliverable, run: Scheduler, before: MeasuredRemedy | None = None
) -> MeasuredRemedy | None:
    """What the build with this remedy gave on the evaluation samples. None if it could not be built or run."""
    if (node := item.twin_verdict or item.verdict) not in run.entries:
        return None
    verdict, built = run.read(node / "verdict.json", Verdict), item.built.twin or item.built
    if not (parts := judged_parts(verdict.outputs)):
        return None
    sqnr_db = round(min(part.sqnr_db for part in [each for each in parts if each.kind != "index"] or parts), 1)
    gain = round(sqnr_db - before.sqnr_db, 1) if before else 0
    return MeasuredRemedy(
        remedy.reason,
        remedy.overrides,
        remedy.is_integer,
        list(remedy.layers),
        sqnr_db,
        gain,
        helps=gain >= _LEAST_GAIN_DB or bool(before and before.status == "failed" and not verdict.has_failed),
        status=str(verdict.status),
        size=run.entries[built.node].path(built.model_name).stat().st_size,
    )
