"""What the sources share that give a TFLite graph, and no ONNX file: Keras, SavedModel and TFLite."""

from dataclasses import dataclass

from ...config.fields import MISSING, location
from ...config.schema import Recipe
from ...config.sections import ConvertMethod, ModelSettings, StatedTask
from ...inference.formats import LITERT
from ...records.errors import InputError

TOOLS = (*LITERT, "onnx", "onnxruntime")


@dataclass
class GraphModel(ModelSettings):
    path: str = location(MISSING)
    """The model's file, or a SavedModel's folder."""
    input_shapes: list[list[int]] | None = None
    """One shape for each input."""
    outputs: list[str] | None = None
    """The outputs to keep, in this order. A Keras layer or a TFLite tensor can become one."""
    task: StatedTask | None = None
    """classify, semantic, regress, embed or signal. By default, it follows from the outputs."""


def refuse_onnx_settings(recipe: Recipe) -> None:
    """Refuses what steers the conversion from ONNX, or needs the model's own ONNX graph."""
    convert, source = recipe.convert, f"model={recipe.model.kind}"
    given = {key: getattr(convert, key) for key in ("skip_rewrites", "replacements", "python")}
    given["method"] = convert.method not in (ConvertMethod.auto, ConvertMethod.direct)
    for key in filter(given.get, given):
        raise InputError(f"convert.{key} steers the conversion from ONNX, and {source} has none. Drop it.")
    if recipe.onnx.dynamic_axes:
        raise InputError(
            f"{source} gives files of fixed sizes. Drop onnx.dynamic_axes, and choose them with model.input_shapes."
        )
