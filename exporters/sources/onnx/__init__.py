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
    """The shape of each input, with its batch axis, as in [[1,3,224,224]]. It is needed where the model does not fix
    them itself."""
    inputs: list[str] | None = None
    """The names of tensors that become the inputs, to convert only the part of the graph after them."""
    outputs: list[str] | None = None
    """The names of tensors that become the outputs, to convert only the part of the graph before them."""
    task: StatedTask | None = None
    """What the model does, which decides its metrics: classify, semantic (segmentation), regress, embed, or signal for
    any other tensor. By default, it is inferred from the outputs."""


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
