"""model=saved_model: one signature of a TensorFlow SavedModel."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

import msgspec

from ...config.schema import Recipe
from ...data.lfs import refuse_lfs_pointer
from ...engine.stage import Job, stage
from ...inference.formats import TENSORFLOW
from ...planner.refusals import mentions
from ...planner.source import ModelSpec, Quantized, Source
from ...records.errors import InputError
from ..graphs import TOOLS, GraphModel, refuse_onnx_settings

_GRAPH_FILES = ("saved_model.pb", "saved_model.pbtxt")


@dataclass
class SavedModel(GraphModel):
    signature: str | None = None
    """The name of the signature to build, if the model has several."""


def _folder(model: SavedModel) -> Path:
    path = Path(model.path)
    folder = path.parent if path.name in _GRAPH_FILES else path
    if any((folder / name).is_file() for name in _GRAPH_FILES):
        return folder
    if not path.exists():
        raise InputError(f"model.path: {path} does not exist. Check the path.")
    inner = sorted(path.glob("*/saved_model.pb"))
    remedy = f"Did you mean {inner[-1].parent}?" if inner else "Name the folder that holds saved_model.pb."
    if path.suffix.lower() == ".pb":
        remedy = "If it is a frozen graph, convert it with TensorFlow's tflite_convert, and use model=tflite."
    elif kind := {".keras": "keras", ".h5": "keras", ".tflite": "tflite"}.get(path.suffix.lower()):
        remedy = f"Use model={kind}."
    raise InputError(f"model.path: {path} is not a SavedModel. {remedy}")


def locate(model: SavedModel, files: dict[str, Path], hints: dict[str, str]) -> None:
    """Takes only the SavedModel's own files, since other things, such as an output folder, may lie beside them."""
    folder = _folder(model)
    model.path = str(next(folder / name for name in _GRAPH_FILES if (folder / name).is_file()))
    files |= {name: folder / name for name in ("variables", "assets") if (folder / name).is_dir()}
    for file in folder.glob("variables/variables.*"):
        refuse_lfs_pointer(file)


def quantized(recipe: Recipe) -> Quantized | None:
    graph = _folder(cast(SavedModel, recipe.model)) / _GRAPH_FILES[0]
    return Quantized("tflite_int8") if mentions([graph], (b"FakeQuantWithMinMax", b"QuantizeAndDequantize")) else None


@stage("", "contract.json model.tflite", "tensorflow")
def describe(job: Job, model: ModelSpec) -> None:
    from ..graphs import original
    from .loading import load

    settings = msgspec.convert(model.settings, SavedModel)
    original.describe(job, load(job, settings, model.input), settings, model)


@stage("contract source samples index", "outputs.bin predictions.bin kept.bin", "tensorflow")
def reference(job: Job, model: ModelSpec, count: int) -> None:
    from ..graphs import original
    from .loading import load

    original.reference(job, load(job, msgspec.convert(model.settings, SavedModel), model.input), count)


@stage("contract source samples index outputs", "rounding.json", "tensorflow")
def rounding(job: Job, model: ModelSpec, count: int) -> None:
    from ..graphs import original
    from .loading import load

    original.rounding(job, load(job, msgspec.convert(model.settings, SavedModel), model.input), count)


SOURCE = Source(
    settings=SavedModel,
    tools=(*TENSORFLOW, *TOOLS),
    describe=describe,
    reference=reference,
    rounding=rounding,
    gives_graph=True,
    quantized=quantized,
    check=refuse_onnx_settings,
    locate=locate,
)
