"""Where a built INT8 model loses accuracy, and the overrides that would win it back."""

import json
import os
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from ..engine.scheduler import Observer
from ..planner.plan import make_plan
from ..planner.quantization import sensitivity
from ..planner.target import find_target
from ..records.errors import InputError
from ..records.escaping import escaped
from ..records.files import plain
from ..records.manifest import Artifact, read_manifest
from ..records.quantization import Sensitivity
from .building import running
from .output.recipes import recipe_of

_WORTH_FIXING = 0.1  # share of the error
_MOST_FIXES = 3


def explain(
    out: str | os.PathLike[str], target: str | None = None, cache: str | None = None, observer: Observer | None = None
) -> dict[str, Any]:
    """It needs the build's model and calibration data where they were, and takes its recipe from the user's cache."""
    out = Path(out).expanduser()
    artifacts = read_manifest(out).artifacts
    integer = [name for name in artifacts if find_target(name).activations == "int8"]
    if (target := target or next(iter(integer), None)) not in integer or target is None:
        remedy = f"Choose from: {', '.join(integer)}." if integer else "Build with targets=[tflite_int8]."
        raise InputError(f"{out} has no such INT8 artifact. {remedy}")
    recipe = recipe_of(out, cache)
    recipe.cache = cache or recipe.cache
    deliverable = next(item for item in make_plan(recipe).deliverables if item.target == target)
    is_npu = find_target(target).is_npu
    node = sensitivity(deliverable.pipeline, find_target(target).npu)
    with running(recipe, observer) as run:
        run.run([node, deliverable.built.node])
        if failure := next((outcome.error for outcome in run.outcomes.values() if outcome.error), None):
            raise failure
        if run.entries[deliverable.built.node].digest(deliverable.built.model_name) != artifacts[target].sha256:
            raise InputError(f"The model, the data or the toolchain changed since {out} was built. Build again.")
        report = run.read(node / "layers.json", Sensitivity)
    overrides = _overrides(report, artifacts[target], plain(recipe.quant.rules), is_npu)
    return {"target": target, **plain(report), "overrides": overrides}


def rules_override(rules: list[dict[str, str]]) -> str:
    entries = (",".join(f"{key}:{_literal(value)}" for key, value in rule.items()) for rule in rules)
    return f"quant.rules=[{','.join(f'{{{entry}}}' for entry in entries)}]"


def _literal(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(value)
    return QuotedString(escaped(value), Quote.double).with_quotes()


def _overrides(report: Sensitivity, artifact: Artifact, existing: list[dict[str, str]], is_npu: bool) -> list[str]:
    if artifact.contract.coordinates == "pixels" and any(tensor.scale for tensor in artifact.contract.outputs):
        return ["head=raw"]
    if is_npu:  # it has no float to fall back on
        return []
    first, *others = report.layers[:_MOST_FIXES]
    spare = (1 if artifact.integer_share is None else artifact.integer_share) - artifact.LEAST_INTEGER_SHARE
    rules, work = list[dict[str, str]](), dict[str, float]()
    for layer in (first, *(layer for layer in others if layer.share >= _WORTH_FIXING)):
        if sum((work | layer.work).values()) <= spare:  # or else it would hardly be an INT8 file
            rules, work = rules + layer.rules, work | layer.work
    if not rules:
        return []
    return [rules_override([*existing, *(rule for position, rule in enumerate(rules) if rule not in rules[:position])])]
