"""Plans files that take inputs of several sizes, and the samples that show that they do."""

from dataclasses import replace

from ..compiler.onnx.stages import choose_sizes
from ..compiler.tflite.stages import open_sizes
from ..config.schema import HeadSetting, Recipe
from ..data.stages import check_axes, resize, resize_as_chosen
from ..engine.graph import Node
from ..records.contract import HeadForm
from ..records.errors import InputError
from .consumer import Consumer, refusal
from .heads import Head
from .pipeline import Originals, Pipeline
from .source import find_source
from .target import Built, find_target

_OTHER_SIZES = 4


def dynamic_onnx(pipeline: Pipeline) -> tuple[Node, tuple[str, ...]]:
    """The file, and the names of its further evaluation sets. It has the model's own head, which fits any size."""
    originals, settings = pipeline.originals, pipeline.recipe.onnx
    inputs = originals.evaluation_inputs(next(iter(originals.sets))) | {"contract": originals.source / "contract.json"}
    names = "other_size_1", "other_size_2"
    for turn, name in enumerate(names):
        stage = resize(settings.dynamic_axes, settings.other_sizes, turn)
        originals.resized[name] = originals.graph.add(f"samples:{name}", stage, inputs)
    return Pipeline(originals, Head(HeadForm.original), "[dynamic]", axes=settings.dynamic_axes).onnx, names


def refuse_open_sizes(recipe: Recipe, consumer: Consumer) -> None:
    """Raises if the recipe has tflite.dynamic_axes together with something that needs fixed sizes."""
    sizes = {size for axes in recipe.tflite.dynamic_axes.values() for size in axes.values()}
    for name in recipe.tflite.other_sizes.keys() - sizes:
        raise InputError(
            f"tflite.other_sizes.{name} is set, but tflite.dynamic_axes has no axis named '{name}'. Use a name from "
            "tflite.dynamic_axes, such as batch in {x:{0:batch}}."
        )
    if not sizes:
        return
    kinds = {name: find_target(name).with_open_sizes for name in recipe.targets or []}
    for name in (name for name in kinds if kinds[name] == "refuses"):
        raise InputError(
            f"The target {name} needs fixed sizes, but tflite.dynamic_axes makes some of them dynamic. Remove {name} "
            "from targets, or remove tflite.dynamic_axes."
        )
    if "opens" not in kinds.values():
        raise InputError(
            "tflite.dynamic_axes applies only to TFLite files, and this build has none. Add a target such as "
            "tflite_fp32, or remove tflite.dynamic_axes."
        )
    if find_source(recipe).gives_graph:
        raise InputError(
            f"model={recipe.model.kind} is read at fixed sizes, so tflite.dynamic_axes cannot apply to it. Remove that "
            "key, or export the model to ONNX with those axes dynamic and use model=onnx."
        )
    if not consumer.resizes_inputs:
        raise refusal(recipe, "needs fixed sizes. Drop tflite.dynamic_axes, or use consumer=generic.")
    if recipe.head not in (HeadSetting.auto, HeadSetting.original):
        raise InputError(
            f"head={recipe.head} works at one input size only, but tflite.dynamic_axes is set. Use head=original, or "
            "remove tflite.dynamic_axes."
        )


class OpenTflite:
    """The conversion that TFLite files with open sizes share, and the samples at other sizes."""

    def __init__(self, originals: Originals, head: Head) -> None:
        settings, graph = originals.recipe.tflite, originals.graph
        head = Head(HeadForm.original, "the model's own head fits any size", cutting=head.cutting)
        pipeline = self.pipeline = Pipeline(originals, head, "[open]", axes=settings.dynamic_axes)
        if setting := pipeline.onnx2tf_setting:
            raise InputError(
                f"{setting} makes onnx2tf do the conversion, and onnx2tf needs fixed sizes. Remove {setting}, or "
                "remove tflite.dynamic_axes."
            )
        contract = {"contract": originals.source / "contract.json"}
        pipeline.preconditions.append(graph.add("check:axes", check_axes(settings.dynamic_axes), contract))
        names = {size for axes in settings.dynamic_axes.values() for size in axes.values()}
        count = max(len(settings.other_sizes.get(name) or range(_OTHER_SIZES)) for name in names)
        sizes = pipeline.from_model("sizes", choose_sizes(settings.other_sizes, count), pipeline.onnx / "model.onnx")
        pipeline.preconditions.append(sizes)
        inputs = originals.evaluation_inputs(next(iter(originals.sets))) | contract | {"sizes": sizes / "sizes.json"}
        self._sets = tuple(f"open_size_{turn + 1}" for turn in range(count))
        for turn, name in enumerate(self._sets):
            originals.resized[name] = graph.add(
                f"samples:{name}", resize_as_chosen(settings.dynamic_axes, turn), inputs
            )

    def opened(self, target: str, built: Built) -> Built:
        """The file with its sizes open. Up to here, every stage has seen the example's."""
        stage = replace(open_sizes, writes=built.node.stage.writes)
        node = self.pipeline.add(f"open_sizes:{target}", stage, {"artifact": built.node / "."})
        return replace(built, node=node, further_sets=self._sets)
