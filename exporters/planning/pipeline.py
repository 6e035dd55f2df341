"""The stages that targets share. Each method adds its node, and what that needs, to the graph."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from edgebake.config.schema import Recipe
from edgebake.engine.graph import KEY, Graph, Node, Output, Stage
from edgebake.planning.datasets import Samples
from edgebake.planning.heads import Head
from edgebake.planning.sources import Source, existing_file, function_reference, other_interpreter

TENSORFLOW = ("tensorflow", "tf_keras")
LITERT = ("ai-edge-litert", "flatbuffers")


class Originals:
    """The source model and the samples, which no head or target changes."""

    def __init__(
        self, graph: Graph, recipe: Recipe, source: Source, calibration: Samples | None, sets: dict[str, Samples]
    ) -> None:
        self.graph, self.recipe, self.sets = graph, recipe, sets
        self._source, self._calibration = source, calibration
        self.is_onnx = recipe.model.kind == "onnx"
        self.source = graph.add("source", self._source_stage("describe"), source.files, source.params)
        self.preconditions: list[Node] = []  # nothing is converted until these have passed

    def _source_stage(self, function: str) -> Stage:
        if self.is_onnx:
            return Stage(f"edgebake.stages.onnx_source:{function}", "plain", self._source.tools)
        return Stage(f"edgebake.stages.torch_source:{function}", "torch", self._source.tools)

    def with_model(
        self, name: str, stage: Stage, inputs: dict[str, Any], params: dict[str, Any], after: list[Node]
    ) -> Node:
        """A stage that loads the source model itself."""
        stage = Stage(stage.function, stage.worker, (*self._source.tools, *stage.tools))
        inputs = self._source.files | inputs | {"contract": self.source / "contract.json", "source": self.source / KEY}
        return self.graph.add(name, stage, inputs, self._source.params | params, after)

    def samples(self, name: str, chosen: Samples) -> Node:
        stage = Stage("edgebake.stages.samples:prepare", tools=("pillow",))
        return self.graph.add(
            f"samples:{name}", stage, chosen.files | {"contract": self.source / "contract.json"}, chosen.params
        )

    @cached_property
    def calibration(self) -> Node:
        assert self._calibration
        return self.samples("calibration", self._calibration)

    def evaluation_inputs(self, name: str) -> dict[str, Output]:
        samples = self.samples(name, self.sets[name])
        return {"samples": samples / "samples.bin", "index": samples / "index.json"}

    def reference(self, name: str) -> Node:
        params = {"count": self.recipe.verify.count}
        return self.with_model(
            f"reference:{name}", self._source_stage("reference"), self.evaluation_inputs(name), params, []
        )

    def rounding(self, name: str) -> Node:
        inputs = self.evaluation_inputs(name) | {"outputs": self.reference(name) / "outputs.bin"}
        params = {"count": self.recipe.verify.count}
        return self.with_model(f"rounding:{name}", self._source_stage("rounding"), inputs, params, [])


class Pipeline:
    """The conversions of the model with one form of head."""

    def __init__(self, originals: Originals, head: Head, suffix: str = "") -> None:
        self.originals, self.head, self.recipe, self._suffix = originals, head, originals.recipe, suffix

    def add(self, name: str, stage: Stage, inputs: dict[str, Any], params: dict[str, Any] | None = None) -> Node:
        return self.originals.graph.add(name + self._suffix, stage, inputs, params, self.originals.preconditions)

    def from_model(
        self, name: str, stage: Stage, model: Output, params: dict[str, Any] | None = None, **inputs: Any
    ) -> Node:
        return self.add(name, stage, {"model": model, "contract": model.node / "contract.json", **inputs}, params)

    def with_patched_model(self, name: str, stage: Stage, inputs: dict[str, Any], params: dict[str, Any]) -> Node:
        head = {key: value for key, value in asdict(self.head).items() if key != "reason"}
        plugins: dict[str, Path] = {}
        if self.head.form == "original":
            head = {"form": "original"}
        else:
            plugins = {f"plugin/{i:03}": existing_file(path, "plugins") for i, path in enumerate(self.recipe.plugins)}
        after = self.originals.preconditions
        return self.originals.with_model(name + self._suffix, stage, inputs | plugins, params | {"head": head}, after)

    @cached_property
    def onnx(self) -> Node:
        settings = self.recipe.onnx
        exported = self.originals.source
        if not self.originals.is_onnx:
            stage = Stage("edgebake.stages.export:export", "torch", ("onnx", "onnxscript"))
            exported = self.with_patched_model(
                "export", stage, {}, {"exporter": settings.exporter, "opset": settings.opset}
            )
        references = [function_reference(reference, "onnx.rewrites") for reference in settings.rewrites]
        params = {
            "slim": settings.slim,
            "metadata": settings.metadata,
            "rewrites": [reference for reference, _ in references],
            "fold_normalization": self.recipe.input.fold_normalization,
        }
        files = {f"rewrite/{index}": file for index, (_, file) in enumerate(references) if file}
        stage = Stage(
            "edgebake.stages.optimize:optimize", tools=("onnx", "onnxslim", "onnx-graphsurgeon", "onnxruntime")
        )
        return self.from_model("onnx", stage, exported / "model.onnx", params, **files)

    @property
    def may_be_direct(self) -> bool:
        """Any setting that is meant for onnx2tf asks for onnx2tf."""
        settings = self.recipe.convert
        return settings.method == "auto" and not settings.replacements and not settings.python

    @cached_property
    def tensorflow_graph(self) -> Node:
        """What TFLite files are made from. It does not depend on the targets, so neither do they."""
        return self._converted("convert", "to_graph") if self.may_be_direct else self.saved_model

    @cached_property
    def saved_model(self) -> Node:
        earlier = {"graph": self.tensorflow_graph / "."} if self.may_be_direct else {}
        return self._converted("saved_model", "to_saved_model", **earlier)

    def _converted(self, name: str, function: str, **inputs: Output) -> Node:
        tools = (*TENSORFLOW, "onnx2tf", "onnx", "onnx-graphsurgeon", "onnxruntime")
        stage, settings = Stage(f"edgebake.stages.convert:{function}", "tensorflow", tools), self.recipe.convert
        python = other_interpreter(settings.python) if settings.python else None
        params = {"method": settings.method, "skip_rewrites": sorted(settings.skip_rewrites), "python": python}
        rules = settings.replacements
        files = {"replacements": existing_file(rules, "convert.replacements")} if rules else {}
        return self.from_model(name, stage, self.onnx / "model.onnx", params, **files, **inputs)

    def tflite(self, name: str, weights: str) -> Node:
        stage = Stage("edgebake.stages.tflite:convert", "tensorflow", (*TENSORFLOW, *LITERT))
        params = {"weights": weights, "allow_flex": self.recipe.tflite.allow_flex}
        graph = self.tensorflow_graph
        return self.from_model(name, stage, graph / "saved_model", params, nodes=graph / "nodes.json")

    @cached_property
    def float_tflite(self) -> Node:
        return self.tflite("tflite_fp32", "float32")
