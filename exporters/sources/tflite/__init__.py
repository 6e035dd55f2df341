"""model=tflite: a ready-made file, in float or quantized."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec

from ...config.schema import Recipe
from ...engine.stage import Job, stage
from ...planner.source import ModelSpec, Quantized, Source
from ..graphs import TOOLS, GraphModel, refuse_onnx_settings
from ..size_limit import require_within_limit
from .storage import read_quantized


@dataclass
class TfliteModel(GraphModel):
    signature: str | None = None
    """The name of the signature to build, if the model has several."""


def check(recipe: Recipe) -> None:
    refuse_onnx_settings(recipe)
    if (path := Path(cast(TfliteModel, recipe.model).path)).is_file():
        require_within_limit(path.stat().st_size, str(path))


def quantized(recipe: Recipe) -> Quantized | None:
    return read_quantized(Path(cast(TfliteModel, recipe.model).path))


@stage("", "contract.json model.tflite integers.tflite?")
def describe(job: Job, model: ModelSpec) -> None:
    from ..graphs import original
    from .loading import load

    settings = msgspec.convert(model.settings, TfliteModel)
    original.describe(job, load(job, settings, model.input), settings, model)


@stage("contract source samples index", "outputs.bin predictions.bin kept.bin")
def reference(job: Job, model: ModelSpec, count: int) -> None:
    from ..graphs import original
    from .loading import load

    original.reference(job, load(job, msgspec.convert(model.settings, TfliteModel), model.input), count)


@stage("contract source samples index outputs", "rounding.json")
def rounding(job: Job, model: ModelSpec, count: int) -> None:
    from ..graphs import original
    from .loading import load

    original.rounding(job, load(job, msgspec.convert(model.settings, TfliteModel), model.input), count)


SOURCE = Source(
    settings=TfliteModel,
    tools=TOOLS,
    describe=describe,
    reference=reference,
    rounding=rounding,
    gives_graph=True,
    quantized=quantized,
    check=check,
)
