"""model=onnx: a ready-made file."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec

from ...config.fields import MISSING, location
from ...config.schema import Recipe
from ...config.sections import ModelSettings, StatedTask
from ...engine.stage import Job, stage
from ...planner.source import ModelSpec, Source
from ..size_limit import require_within_limit


@dataclass
class OnnxModel(ModelSettings):
    path: str = location(MISSING)
    """The ONNX file."""
    input_shapes: list[list[int]] | None = None
    """One shape for each input."""
    inputs: list[str] | None = None
    """Tensors at which the graph is to start."""
    outputs: list[str] | None = None
    """Tensors at which the graph is to end."""
    task: StatedTask | None = None
    """classify, semantic, regress, embed or signal. By default, it follows from the outputs."""


def check(recipe: Recipe) -> None:
    if (path := Path(cast(OnnxModel, recipe.model).path)).is_file():
        require_within_limit(path.stat().st_size, str(path))


@stage("", "contract.json model.onnx")
def describe(job: Job, model: ModelSpec) -> None:
    from . import original

    original.describe(job, msgspec.convert(model.settings, OnnxModel), model)


@stage("contract source samples index", "outputs.bin predictions.bin kept.bin")
def reference(job: Job, model: ModelSpec, count: int) -> None:
    from . import original

    original.reference(job, msgspec.convert(model.settings, OnnxModel), model.input, count)


@stage("contract source samples index outputs", "rounding.json")
def rounding(job: Job, model: ModelSpec, count: int) -> None:
    from . import original

    original.rounding(job, msgspec.convert(model.settings, OnnxModel), model.input, count)


_TOOLS = ("onnx", "onnxruntime", "onnx-graphsurgeon")
SOURCE = Source(
    settings=OnnxModel, tools=_TOOLS, describe=describe, reference=reference, rounding=rounding, check=check
)
