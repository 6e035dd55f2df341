"""Plans an ONNX file that takes inputs of several sizes, and the samples that show that it does."""

from ..data.stages import resize
from ..engine.graph import Node
from ..records.contract import HeadForm
from .heads import Head
from .pipeline import Pipeline


def dynamic_onnx(pipeline: Pipeline) -> tuple[Node, tuple[str, ...]]:
    """The file, and the names of its further evaluation sets. It has the model's own head, which fits any size."""
    originals, settings = pipeline.originals, pipeline.recipe.onnx
    inputs = originals.evaluation_inputs(next(iter(originals.sets))) | {"contract": originals.source / "contract.json"}
    for turn in range(2):
        stage, name = resize(settings.dynamic_axes, settings.other_sizes, turn), f"other_size_{turn + 1}"
        originals.resized[name] = originals.graph.add(f"samples:{name}", stage, inputs)
    return Pipeline(originals, Head(HeadForm.original), "[dynamic]", is_dynamic=True).onnx, tuple(originals.resized)
