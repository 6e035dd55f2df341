"""model=onnx: a ready-made file."""

from dataclasses import dataclass

import msgspec

from ...config.fields import MISSING, location
from ...config.schema import HeadSetting, Recipe
from ...config.sections import ModelSettings, StatedTask
from ...engine.stage import Job, stage
from ...planner.source import ModelSpec, Source
from ...records.errors import InputError


@dataclass
class OnnxModel(ModelSettings):
    path: str = location(MISSING)
    input_shapes: list[list[int]] | None = None
    inputs: list[str] | None = None
    outputs: list[str] | None = None
    task: StatedTask | None = None


def check(recipe: Recipe) -> None:
    if recipe.head not in (HeadSetting.auto, HeadSetting.original):
        raise InputError(f"head={recipe.head} patches a PyTorch model, and model=onnx has none. Use head=original.")


@stage("", "contract.json model.onnx")
def describe(job: Job, model: ModelSpec) -> None:
    from . import original

    original.describe(job, msgspec.convert(model.settings, OnnxModel), model.input)


@stage("contract source samples index", "outputs.bin predictions.bin")
def reference(job: Job, model: ModelSpec, count: int) -> None:
    from . import original

    original.reference(job, msgspec.convert(model.settings, OnnxModel), model.input, count)


_TOOLS = ("onnx", "onnxruntime", "onnx-graphsurgeon")
SOURCE = Source(settings=OnnxModel, tools=_TOOLS, describe=describe, reference=reference, check=check)
