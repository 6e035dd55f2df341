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
    """The model's file, or the folder of a SavedModel."""
    input_shapes: list[list[int]] | None = None
    """The shape of each input, with its batch axis, as in [[1,3,224,224]]. It is needed where the model does not fix
    them itself."""
    outputs: list[str] | None = None
    """The names of the outputs to keep, in the order wanted. Naming a Keras layer or a TFLite tensor ends the model
    there."""
    task: StatedTask | None = None
    """What the model does, which decides its metrics: classify, semantic (segmentation), regress, embed, or signal for
    any other tensor. By default, it is inferred from the outputs."""


def refuse_onnx_settings(recipe: Recipe) -> None:
    """Refuses what steers the conversion from ONNX, or needs the model's own ONNX graph."""
    convert, source = recipe.convert, f"model={recipe.model.kind}"
    given = {key: getattr(convert, key) for key in ("skip_rewrites", "replacements", "python")}
    given["method"] = convert.method not in (ConvertMethod.auto, ConvertMethod.direct)
    for key in filter(given.get, given):
        raise InputError(
            f"convert.{key} applies only to the conversion from ONNX, which {source} does not go through. Remove it."
        )
    if recipe.onnx.dynamic_axes:
        raise InputError(
            f"{source} gives files of fixed sizes. Remove onnx.dynamic_axes, and choose the sizes with "
            "model.input_shapes."
        )
