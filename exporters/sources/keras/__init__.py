"""model=keras: a .keras or .h5 file, of Keras 3 or Keras 2."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec

from ...config.fields import location
from ...config.schema import Recipe
from ...engine.stage import Job, stage
from ...inference.formats import TENSORFLOW
from ...planner.source import ModelSpec, Source
from ...records.errors import InputError
from ..graphs import TOOLS, GraphModel, refuse_onnx_settings


@dataclass
class KerasModel(GraphModel):
    custom_objects: str | None = location()
    """A Python file that defines or imports the model's custom layers and functions."""


def check(recipe: Recipe) -> None:
    refuse_onnx_settings(recipe)
    model = cast(KerasModel, recipe.model)
    if (Path(model.path) / "saved_model.pb").is_file():
        raise InputError(f"{model.path} is a SavedModel. Use model=saved_model.")
    if model.custom_objects and not model.custom_objects.endswith(".py"):
        raise InputError(f"model.custom_objects is {model.custom_objects}. Name a Python file, such as layers.py.")


@stage("", "contract.json model.tflite", "tensorflow")
def describe(job: Job, model: ModelSpec) -> None:
    from ..graphs import original
    from .loading import opened

    settings = msgspec.convert(model.settings, KerasModel)
    with opened(job, settings, model.input) as loaded:
        original.describe(job, loaded, settings, model)


@stage("contract source samples index", "outputs.bin predictions.bin kept.bin", "tensorflow")
def reference(job: Job, model: ModelSpec, count: int) -> None:
    from ..graphs import original
    from .loading import opened

    with opened(job, msgspec.convert(model.settings, KerasModel), model.input) as loaded:
        original.reference(job, loaded, count)


@stage("contract source samples index outputs", "rounding.json", "tensorflow")
def rounding(job: Job, model: ModelSpec, count: int) -> None:
    from ..graphs import original
    from .loading import opened

    with opened(job, msgspec.convert(model.settings, KerasModel), model.input) as loaded:
        original.rounding(job, loaded, count)


SOURCE = Source(
    settings=KerasModel,
    tools=(*TENSORFLOW, "keras", *TOOLS),
    describe=describe,
    reference=reference,
    rounding=rounding,
    gives_graph=True,
    check=check,
)
