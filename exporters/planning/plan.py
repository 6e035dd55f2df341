"""A recipe's whole plan. Whatever can be refused without loading the model is refused here."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgebake.config.schema import Recipe
from edgebake.engine.code import tool_version
from edgebake.engine.graph import Graph, Node, lineage
from edgebake.errors import InputError, suggest
from edgebake.planning import verification
from edgebake.planning.consumer import find_consumer
from edgebake.planning.datasets import plan_samples
from edgebake.planning.heads import Head
from edgebake.planning.pipeline import Originals, Pipeline
from edgebake.planning.refusals import refuse_impossible
from edgebake.planning.sources import identify
from edgebake.planning.target import Built, find_target

_DEFAULT_TARGETS = ["onnx", "saved_model", "pb", "tflite_fp32"]
_INSTALL = "In edgebake's folder, run `pip install -c constraints.txt '.[convert]'`."


@dataclass
class Deliverable:
    target: str
    pipeline: Pipeline
    built: Built
    verdict: Node
    twin_verdict: Node | None

    @property
    def goals(self) -> list[Node]:
        twin = [self.built.twin.node, self.twin_verdict] if self.built.twin and self.twin_verdict else []
        return [self.built.node, self.verdict, *twin]

    @property
    def runtime_options(self) -> dict[str, Any]:
        return verification.runtime_options(self.pipeline, self.built)

    def reconsider(self, verdict: dict[str, Any]) -> None:
        """`verdict` failed. If the original's own rounding could be why, another takes its place."""
        self.verdict = verification.second_opinion(self.pipeline, self.verdict, verdict) or self.verdict

    def checkpoints(self) -> dict[str, Node]:
        return verification.checkpoints(self.pipeline, self.target)


@dataclass(frozen=True)
class Plan:
    recipe: Recipe  # with the consumer's settings and the default targets filled in
    deliverables: list[Deliverable]
    calibration: Node | None

    @property
    def goals(self) -> list[Node]:
        return [node for deliverable in self.deliverables for node in deliverable.goals]

    @property
    def input_files(self) -> set[Path]:
        return {source for node in lineage(self.goals) for source in node.inputs.values() if isinstance(source, Path)}


def make_plan(recipe: Recipe, graph: Graph | None = None) -> Plan:
    """Plans that share a graph share their common stages."""
    if tool_version("scikit-image") is None:
        raise InputError(f"Only the runtime is installed, and building needs the converters. {_INSTALL}")
    recipe, consumer = copy.deepcopy(recipe), find_consumer(recipe.consumer)
    targets = recipe.targets = _targets(recipe, consumer.default_targets)
    consumer.configure(recipe)
    refuse_impossible(recipe)
    originals = Originals(graph or Graph(), recipe, identify(recipe), *plan_samples(recipe))
    calibration = originals.calibration if any(find_target(name).activations != "float" for name in targets) else None
    evaluation = [originals.samples(name, samples) for name, samples in originals.sets.items()]
    originals.preconditions = [*([calibration] if calibration else []), *evaluation, *consumer.preconditions(originals)]
    pipelines: dict[Head, Pipeline] = {}
    deliverables = []
    for name in targets:
        head = consumer.head(recipe, name)
        pipeline = pipelines.setdefault(head, Pipeline(originals, head, f"[{head.form}]" if pipelines else ""))
        deliverables.append(
            _deliverable(pipeline, name, consumer.package(pipeline, name, find_target(name).plan(pipeline)))
        )
    plan = Plan(recipe, deliverables, calibration)
    _require_tools(plan)
    return plan


def _require_tools(plan: Plan) -> None:
    """Sources check for their own extras."""
    tools = {tool for node in lineage(plan.goals) for tool in node.stage.tools} - {"ultralytics", "transformers"}
    if missing := sorted(tool for tool in tools if tool_version(tool) is None):
        raise InputError(f"This build needs {', '.join(missing)}. {_INSTALL}")


def _targets(recipe: Recipe, consumers_own: tuple[str, ...]) -> list[str]:
    known = [name for name in recipe.target if (Path(__file__).parent.parent / "targets" / f"{name}.py").is_file()]
    for name in (*recipe.target, *(recipe.targets or [])):
        if name not in known:
            raise InputError(f"There is no target '{name}'. {suggest(name, known)}")
    if recipe.targets == []:
        raise InputError(f"targets is empty. Choose from: {', '.join(known)}.")
    has_data = recipe.calibration.path or recipe.calibration.function or recipe.calibration.sample_data
    return list(dict.fromkeys(recipe.targets or consumers_own or _DEFAULT_TARGETS + ["tflite_int8"] * bool(has_data)))


def _deliverable(pipeline: Pipeline, target: str, built: Built) -> Deliverable:
    if built.twin is None:
        return Deliverable(target, pipeline, built, verification.verdict(pipeline, target, built, gated=built), None)
    on_cpu = verification.verdict(pipeline, target, built.twin, label=f"{target}_twin")
    if built.cannot_run:
        reason = f"{built.cannot_run} Its figures are those of its CPU twin."
        verdict = verification.verdict(pipeline, target, built.twin, not_run=reason, gated=built)
    else:
        verdict = verification.verdict(pipeline, target, built, gated=built)
    return Deliverable(target, pipeline, built, verdict, on_cpu)
