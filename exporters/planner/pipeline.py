"""The stages that targets share. Each method adds its node, and what that needs, to the graph."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace as changed

from ..compiler.conversion.stages import convert, convert_graph, graph_to_onnx, to_float_tflite
from ..compiler.onnx.stages import check_rewrites, check_slim, optimize, slim
from ..compiler.tensorflow.stages import ONNX2TF, convert_with_onnx2tf, graph_to_saved_model, saved_model_to_graph
from ..config.schema import Recipe
from ..config.sections import ConvertMethod, Input
from ..data.stages import prepare_with_tools
from ..engine.extras import missing, require
from ..engine.graph import KEY, Graph, Node, Output
from ..engine.stage import Stage
from ..evaluation.stages import decode, feed_back
from ..records.contract import TOKENIZER, HeadForm
from ..records.quantization import Cutting
from ..records.samples import Choice, SampleKind
from .datasets import Samples, plan_samples
from .heads import Head
from .source import Quantized, existing_file, find_source, function_reference, identify, other_interpreter

_GROWTH, _MOST_GROWTH = 4, 64
Inputs = Mapping[str, Path | Output]
Axes = dict[str, dict[str, str]]


class Originals:
    """The source model and the samples, which no head or target changes."""

    def __init__(self, graph: Graph, recipe: Recipe) -> None:
        self.graph, self.recipe, self.family = graph, recipe, find_source(recipe)
        self.files, self.spec = identify(recipe)
        self.quantized = graph.once((Quantized, repr(recipe.model)), lambda: self.family.quantized(recipe))
        self._calibration, self.sets = plan_samples(recipe, graph)
        self._more = 1
        kinds = {samples.choice.kind for samples in (self._calibration, *self.sets.values()) if samples}
        needs_pictures = recipe.input.fold_normalization or self.family.patches_head
        if kinds & {SampleKind.dataset, SampleKind.saved}:  # `input` then says how they were made, for `predict`
            needs_pictures |= recipe.input != Input(recipe.input.size, recipe.input.channels, recipe.input.layout)
        self.spec.prepared_inputs = SampleKind.images not in kinds and not needs_pictures
        self.source = graph.add("source", self._of_family(self.family.describe(self.spec)), self.files)
        self.resized: dict[str, Node] = {}  # further sets, for a file with dynamic axes
        self.preconditions: list[Node] = []  # nothing is converted until these have passed

    def take_more_samples(self) -> bool:
        """Makes the evaluation sets larger, and says whether the recipe allows that."""
        self._more *= _GROWTH
        before, (_, after) = self.sets, plan_samples(self.recipe, self.graph, self._more)
        if self._more > _MOST_GROWTH or before == after:
            return False
        self.sets = after
        return True

    def _of_family(self, stage: Stage) -> Stage:
        tools = (*self.family.tools, *self.family.optional_tools, "pillow", *stage.tools)
        modules = (self.family.load.__module__,) if self.family.load else ()
        # A worker that has run the user's code is ended, and importing torch again would take longer than a fork.
        is_isolated = self.family.runs_users_code(self.recipe) or (self.recipe.plugins and self.family.measure_patched)
        has_decoder = self.recipe.model.has_own_decoder and self.family.load
        worker = "isolated" if is_isolated or has_decoder else stage.worker
        return replace(stage, reads=(*stage.reads, *self.files), worker=worker, tools=tools, modules=modules)

    def with_model(self, name: str, stage: Stage, inputs: Inputs, after: Iterable[Node] = ()) -> Node:
        """A stage that loads the source model itself."""
        described = {"contract": self.source / "contract.json", "source": self.source / KEY}
        return self.graph.add(name, self._of_family(stage), {**self.files, **inputs, **described}, after)

    def samples(self, name: str, chosen: Samples) -> Node:
        """A set may have many thousand files, and a sweep's points have the very same dict of them."""
        question = self.source, id(chosen.files), repr(chosen.choice)
        return self.graph.once(question, lambda: (self._samples(name, chosen), chosen.files))[0]  # kept for its id

    def _samples(self, name: str, chosen: Samples) -> Node:
        inputs = chosen.files | {"contract": self.source / "contract.json"}
        inputs |= self.tokenizer if chosen.choice.kind == SampleKind.text else {}
        return self.graph.add(f"samples:{name}", prepare_with_tools(chosen.choice), inputs)

    @property
    def tokenizer(self) -> dict[str, Output]:
        """The input `tokenizer` for a stage, if the source can have one. The file is there only for a text model."""
        file = f"{TOKENIZER}?"
        return {"tokenizer": self.source / file} if file in self.source.stage.writes else {}

    @cached_property
    def calibration(self) -> Node:
        """It is empty where the recipe has none, which does for a model that is quantized already."""
        if not self._calibration:
            return self.samples("calibration", Samples({}, Choice(SampleKind.none, SampleKind.none)))
        if not self.recipe.model.state:
            return self.samples("calibration", self._calibration)
        choice = changed(self._calibration.choice, keeps_outputs=True, is_scored=False)
        steps = self.samples("steps", replace(self._calibration, choice=choice))
        inputs = {"samples": steps / "samples.bin", "index": steps / "index.json"}
        run = self.with_model("reference:steps", self.family.reference(self.spec, 1), inputs)
        inputs |= {"kept": run / "kept.bin", "contract": self.source / "contract.json"}
        return self.graph.add(
            "samples:calibration", feed_back(changed(choice, count=self.recipe.calibration.count)), inputs
        )

    def evaluation_inputs(self, name: str) -> dict[str, Output]:
        samples = self.resized.get(name) or self.samples(name, self.sets[name])
        return {"samples": samples / "samples.bin", "index": samples / "index.json"}

    def reference(self, name: str) -> Node:
        stage = self.family.reference(self.spec, self.recipe.verify.count)
        return self.with_model(f"reference:{name}", stage, self.evaluation_inputs(name))

    def predictions(self, name: str, run: Node, sample_set: str) -> Output:
        """Of a node that ran a model. The user's decoder has a stage of its own, away from any runtime."""
        if not self.recipe.model.has_own_decoder:
            return run / "predictions.bin"
        inputs: dict[str, Path | Output] = {"decoder": self.files["decoder"]} if "decoder" in self.files else {}
        inputs |= {"contract": self.source / "contract.json", "kept": run / "kept.bin"}
        inputs["index"] = self.evaluation_inputs(sample_set)["index"]
        return self.graph.add(f"decode:{name}", decode(self.spec.settings["decoder"]), inputs) / "predictions.bin"

    def expected(self, name: str) -> dict[str, Output]:
        """The samples of an evaluation set, and the original's outputs for them."""
        return self.evaluation_inputs(name) | {"outputs": self.reference(name) / "outputs.bin"}


class Pipeline:
    """The conversions of the model with one form of head."""

    def __init__(self, originals: Originals, head: Head, suffix: str = "", *, axes: Axes | None = None) -> None:
        self._axes = axes or {}  # the dynamic ones
        self.preconditions: list[Node] = []  # its stages wait for these, and for those of all pipelines
        self.originals, self.head, self.recipe, self._suffix = originals, head, originals.recipe, suffix
        # As stages get it: what does not shape the result stays out of their keys.
        self.patch = (
            Head(head.form) if head.form == HeadForm.original else replace(head, reason="", cutting=Cutting.never)
        )

    @property
    def _after(self) -> list[Node]:
        return [*self.originals.preconditions, *self.preconditions]

    def add(self, name: str, stage: Stage, inputs: Inputs) -> Node:
        return self.originals.graph.add(name + self._suffix, stage, inputs, self._after)

    def from_model(self, name: str, stage: Stage, model: Output, **inputs: Path | Output) -> Node:
        return self.add(name, stage, {"model": model, "contract": model.node / "contract.json", **inputs})

    def with_patched_model(self, name: str, stage: Stage, inputs: Inputs) -> Node:
        paths = [] if self.head.form == HeadForm.original else self.recipe.plugins
        plugins = {f"plugin/{i:03}": existing_file(path, "plugins") for i, path in enumerate(paths)}
        return self.originals.with_model(name + self._suffix, stage, {**inputs, **plugins}, self._after)

    @cached_property
    def onnx(self) -> Node:
        settings, exported = self.recipe.onnx, self.originals.source
        if export := self.originals.family.export:
            stage = export(self.originals.spec, self.patch, settings.exporter, settings.opset, self._axes)
            exported = self.with_patched_model("export", stage, {})
        fold = self.recipe.input.fold_normalization
        if self.originals.family.gives_graph:  # whose normalization is folded already
            exported, fold = self.from_model("export", graph_to_onnx(), self.graph / "model.tflite"), False
        found = [function_reference(reference, "onnx.rewrites") for reference in settings.rewrites]
        files: dict[str, Path | Output] = {f"rewrite/{index}": file for index, (_, file) in enumerate(found) if file}
        rewrites, model = [reference for reference, _ in found], exported / "model.onnx"
        if settings.slim:
            files["slimmed"] = slimmed = self.from_model("slim", slim(fold, self._axes), model) / "model.onnx"
            files["left_out"] = self._left_out("check:slim", check_slim(fold, self._axes), model, slimmed=slimmed)
        return self.from_model("onnx", optimize(settings.metadata, rewrites, fold, self._axes), model, **files)

    def _left_out(self, name: str, check: Stage, model: Output, **inputs: Output) -> Output:
        """The passes that go wrong on the first evaluation set, which every build reads anyway."""
        samples = self.originals.evaluation_inputs(next(iter(self.originals.sets)))["samples"]
        return self.from_model(name, check, model, samples=samples, **inputs) / "left_out.json"

    @cached_property
    def graph(self) -> Node:
        """The fused float32 graph, as `model.tflite`. It does not depend on the targets."""
        if self.originals.family.gives_graph:
            model, fold = self.originals.source / "model.tflite", self.recipe.input.fold_normalization
            return self.from_model("convert", convert_graph(fold), model)
        if self.onnx2tf_setting:
            return self.add("convert", saved_model_to_graph(), {"converted": self.saved_model / "."})
        stage = convert(self.recipe.convert.method, sorted(self.recipe.convert.skip_rewrites))
        # It may fall back to onnx2tf, so its key says whether that is installed, and in which version.
        return self._from_onnx("convert", stage if missing(ONNX2TF) else replace(stage, tools=stage.tools + ONNX2TF))

    @cached_property
    def saved_model(self) -> Node:
        if not self.onnx2tf_setting:
            return self.add("saved_model", graph_to_saved_model(), {"converted": self.graph / "."})
        require({self.onnx2tf_setting: ONNX2TF})
        settings = self.recipe.convert
        python, rules = other_interpreter(settings.python) if settings.python else None, settings.replacements
        files = {"replacements": existing_file(rules, "convert.replacements")} if rules else {}
        stage = convert_with_onnx2tf(settings.method, sorted(settings.skip_rewrites), python)
        return self._from_onnx("saved_model", stage, **files)

    @property
    def onnx2tf_setting(self) -> str | None:
        """The setting that asks for onnx2tf, if one does."""
        settings = self.recipe.convert
        if settings.method in (ConvertMethod.onnx2tf, ConvertMethod.onnx2tf_strict):
            return f"convert.method={settings.method}"
        return "convert.python" if settings.python else "convert.replacements" if settings.replacements else None

    def _from_onnx(self, name: str, stage: Stage, **files: Path) -> Node:
        model, check = self.onnx / "model.onnx", check_rewrites(sorted(self.recipe.convert.skip_rewrites))
        return self.from_model(name, stage, model, **files, left_out=self._left_out("check:rewrites", check, model))

    def tflite(self, name: str, weights: str) -> Node:
        """The file that computes in float32, with its weights stored in this type."""
        stage = to_float_tflite(weights, self.recipe.tflite.allow_flex)
        return self.from_model(name, stage, self.graph / "model.tflite")

    @cached_property
    def float_tflite(self) -> Node:
        return self.tflite("tflite_fp32", "float32")
