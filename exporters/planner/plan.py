"""A recipe's whole plan. Whatever can be refused without loading the model is refused here."""

import copy
from dataclasses import dataclass, field
from pathlib import Path

from ..config.schema import Recipe
from ..engine.extras import missing, require
from ..engine.graph import Graph, Node, lineage
from ..inference.formats import FORMATS
from ..records.errors import InputError
from ..records.manifest import TWIN_SUFFIX, RuntimeOptions
from ..records.verdict import ON_BOARD, Verdict
from . import board, verification
from .consumer import Consumer, find_consumer, refusal
from .dynamic_axes import OpenTflite, refuse_open_sizes
from .heads import Head
from .pipeline import Originals, Pipeline
from .refusals import has_own_grids, refuse_impossible
from .runtimes import for_oldest_runtime
from .source import find_source
from .target import Built, find_target


@dataclass
class Deliverable:
    target: str
    pipeline: Pipeline
    built: Built
    verdict: Node
    twin_verdict: Node | None
    on_board: board.OnBoard | None = None
    checkpoints: list[verification.Checkpoint] = field(default_factory=list)  # once it has failed

    @property
    def goals(self) -> list[Node]:
        """Those on this machine. With them the file is delivered, even if the board is absent."""
        twin = [self.built.twin.node, self.twin_verdict] if self.built.twin and self.twin_verdict else []
        return [self.built.node, self.verdict, *twin]

    @property
    def verdicts(self) -> list[Node]:
        return [self.verdict, *([self.on_board.verdict] if self.on_board else [])]

    @property
    def runtime_options(self) -> RuntimeOptions:
        return verification.runtime_options(self.pipeline, self.built)

    def reconsider(self, node: Node, verdict: Verdict) -> None:
        """One of its `verdicts` failed. If the original's own rounding could be why, another takes its place."""
        again = verification.second_opinion(self.pipeline, self.target, node, verdict) or node
        if self.on_board and node is self.on_board.verdict:
            self.on_board.verdict = again
        else:
            self.verdict = again

    def trace(self) -> None:
        self.checkpoints = verification.checkpoints(self.pipeline, self.target, self.built)

    def reconsider_checkpoint(self, point: verification.Checkpoint, verdict: Verdict) -> None:
        """The checkpoint failed. Where that may be only rounding, it is excused, or gets a second verdict."""
        if find_target(self.target).is_integer and verification.is_slight_miss(verdict):
            point.is_excused = True
        elif again := verification.second_opinion(self.pipeline, point.held_to, point.verdict, verdict):
            point.verdict = again


@dataclass(frozen=True)
class Plan:
    recipe: Recipe  # with the consumer's settings and the default targets filled in
    deliverables: list[Deliverable]
    calibration: Node | None

    def __post_init__(self) -> None:
        if self.recipe.device.python and not self.board_goals:
            raise InputError(
                "device.python is set, but none of the targets "
                f"({', '.join(item.target for item in self.deliverables)}) can be run on a board. A board runs "
                "TFLite files, on its CPU or one Edge TPU. Add a target such as tflite_fp32, or set device.python=null."
            )

    @property
    def goals(self) -> list[Node]:
        return [*(node for deliverable in self.deliverables for node in deliverable.goals), *self.board_goals]

    @property
    def board_goals(self) -> list[Node]:
        return [node for item in self.deliverables if item.on_board for node in item.on_board.goals]

    def take_more_samples(self) -> bool:
        """Has every artifact judged again on more of the samples that calibration left over, if it may be."""
        if not self.deliverables[0].pipeline.originals.take_more_samples():
            return False
        self.deliverables[:] = [deliverable(item.pipeline, item.target, item.built) for item in self.deliverables]
        return True

    @property
    def input_files(self) -> set[Path]:
        return {path for node in lineage(self.goals) for path in node.files.values()}


def make_plan(recipe: Recipe, graph: Graph | None = None) -> Plan:
    """Plans that share a graph share their common stages."""
    recipe, consumer = copy.deepcopy(recipe), find_consumer(recipe.consumer)
    targets = recipe.targets = _targets(recipe, consumer)
    if consumer.loads and not set(consumer.loads) & set(targets):
        raise refusal(
            recipe,
            f"loads none of the targets {', '.join(targets)}. Add one of these to targets: "
            f"{', '.join(consumer.loads)}.",
        )
    _require_known_tools(recipe, targets)
    consumer.configure(recipe)
    find_source(recipe).check(recipe)
    refuse_impossible(recipe)
    refuse_open_sizes(recipe, consumer)
    originals = Originals(graph or Graph(), recipe)
    integer = [name for name in targets if find_target(name).is_integer]
    needs_samples = integer and not recipe.calibration.has_samples and not originals.quantized
    if needs_samples and not has_own_grids(originals.files.values()):
        raise InputError(
            f"{integer[0]} needs real samples to calibrate on, and the recipe has none. Add calibration.path=DIR, with "
            "a folder of typical inputs such as a few hundred training pictures. To try a picture model without data, "
            "add calibration.sample_data=true."
        )
    calibration = originals.calibration if integer and recipe.calibration.has_samples else None
    evaluation = [originals.samples(name, samples) for name, samples in originals.sets.items()]
    originals.preconditions = [*([calibration] if calibration else []), *evaluation, *consumer.preconditions(originals)]
    originals.preconditions += verification.gate_preconditions(originals)
    pipelines: dict[Head, Pipeline] = {}
    to_open = [name for name in targets if recipe.tflite.dynamic_axes and find_target(name).with_open_sizes == "opens"]
    with_open_sizes = OpenTflite(originals, consumer.head(recipe, to_open[0])) if to_open else None
    deliverables = []
    for name in targets:
        head, opening = consumer.head(recipe, name), with_open_sizes if name in to_open else None
        usual = Pipeline(originals, head, f"[{head.form}]" if pipelines else "")
        pipeline = opening.pipeline if opening else pipelines.setdefault(head, usual)
        built = find_target(name).plan(pipeline)
        built = built if find_target(name).is_npu else for_oldest_runtime(pipeline, name, built)
        built = opening.opened(name, built) if opening else built
        built = consumer.packaged(pipeline, name, built)
        deliverables.append(deliverable(pipeline, name, built))
    plan = Plan(recipe, deliverables, calibration)
    _require_stage_tools(plan)
    return plan


def _require_known_tools(recipe: Recipe, targets: list[str]) -> None:
    """Checks what the source and the targets' formats need. It comes first, since planning looks into some tools."""
    needs = {f"model={recipe.model.kind}": find_source(recipe).tools, "any build": ("scikit-image",)}
    by_target = {name: FORMATS[name].tools for name in targets if name in FORMATS}
    others = [name for name in targets if not missing(by_target.get(name, ()))]
    can_do_without = others and not any(map(missing, needs.values()))
    require(needs | by_target, f"Or build only targets=[{','.join(others)}]." if can_do_without else "")


def _require_stage_tools(plan: Plan) -> None:
    optional, needs = find_source(plan.recipe).optional_tools, {}
    for item in plan.deliverables:
        tools = {tool for node in lineage(item.goals) for tool in node.stage.tools}
        needs[item.target] = sorted(tools.difference(optional))
    require(needs)


def _targets(recipe: Recipe, consumer: Consumer) -> list[str]:
    if recipe.targets == []:
        raise InputError(f"targets is empty. Choose from: {', '.join(recipe.target)}.")
    targets = list(dict.fromkeys(recipe.targets or consumer.targets(recipe)))
    for name in (*recipe.target, *targets):
        if find_target(name) and name not in recipe.target:
            raise InputError(
                f"The target '{name}' has no default tolerances. The package that provides it must ship "
                f"conf/target/{name}.yaml."
            )
    return targets


def deliverable(pipeline: Pipeline, target: str, built: Built) -> Deliverable:
    """Plans the verdicts on a file, here and on the board, and on its CPU twin."""
    on_board = _on_board(pipeline, target, built) if board.runs_on_board(pipeline, built) else None
    if built.twin is None:
        verdict = verification.verdict(pipeline, target, built, gated=built)
        return Deliverable(target, pipeline, built, verdict, None, on_board)
    on_cpu = verification.verdict(pipeline, target, built.twin, label=target + TWIN_SUFFIX)
    if built.cannot_run:
        reason = (
            f"{built.cannot_run} Its figures were measured on its CPU twin, which is the same model before it was "
            "compiled."
        )
        verdict = verification.verdict(pipeline, target, built.twin, not_run=reason, gated=built)
    else:
        verdict = verification.verdict(pipeline, target, built, gated=built)
    return Deliverable(target, pipeline, built, verdict, on_cpu, on_board)


def _on_board(pipeline: Pipeline, target: str, built: Built) -> board.OnBoard:
    verdict = verification.verdict(pipeline, target, built, label=target + ON_BOARD, gated=built, on_board=True)
    latency = board.latency(pipeline, target, built) if pipeline.recipe.latency.runs else None
    return board.OnBoard(board.find_board(pipeline, built), verdict, latency)
