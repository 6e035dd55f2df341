"""Plans the stages that reach the board of `device.python`."""

from dataclasses import replace

from msgspec import Struct

from ..engine.graph import Node, Output
from ..engine.stage import Stage, is_among
from ..evaluation import stages
from ..inference.formats import format_of
from .pipeline import Pipeline
from .target import Built


class OnBoard(Struct):
    """The stages whose results say how one file does on the board."""

    board: Node
    verdict: Node
    latency: Node | None

    @property
    def goals(self) -> list[Node]:
        return [self.board, self.verdict, *([self.latency] if self.latency else [])]


def runs_on_board(pipeline: Pipeline, built: Built) -> bool:
    return bool(pipeline.recipe.device.python) and format_of(built.format).runs_on_board and not built.is_in_segments


def find_board(pipeline: Pipeline, built: Built) -> Node:
    """Every build asks the board what it is. The answer is in the key of each of the board's results."""
    name = f"board:{built.format}" if format_of(built.format).needs_device else "board"
    stage = stages.find_board(pipeline.recipe.device, built.format)
    node = pipeline.originals.graph.add(name, replace(stage, alone=True), {})
    node.afresh = True
    return node


def measure(pipeline: Pipeline, name: str, built: Built, sample_set: str, **calibration: Output) -> Node:
    recipe = pipeline.recipe
    stage = stages.measure_on_board(recipe.device, recipe.latency.threads, recipe.verify.count)
    return _on_board(pipeline, name, stage, built, **pipeline.originals.expected(sample_set), **calibration)


def latency(pipeline: Pipeline, target: str, built: Built) -> Node:
    stage = stages.time_on_board(pipeline.recipe.device, pipeline.recipe.latency)
    return _on_board(pipeline, f"latency:{target}@board", stage, built)


def _on_board(pipeline: Pipeline, name: str, stage: Stage, built: Built, **inputs: Output) -> Node:
    """These stages run alone: a timing needs the whole board, and only one process can open its Edge TPU."""
    if is_among("beside?", built.node.stage.writes) and not built.runs_alone:
        inputs["beside"] = built.node / "beside?"
    inputs["board"] = find_board(pipeline, built) / "board.json"
    return pipeline.from_model(name, replace(stage, alone=True), built.node / built.model_name, **inputs)
