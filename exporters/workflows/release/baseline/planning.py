"""Plans the stages that compare two builds' artifacts on one recipe's evaluation sets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

from ....config.schema import Recipe
from ....data.stages import prepare_with_tools
from ....engine.graph import Graph, Node, Output
from ....engine.stage import Stage
from ....evaluation.parts import Part
from ....evaluation.stages import decode
from ....inference.formats import FORMATS, TENSORFLOW, format_of
from ....planner.datasets import Samples
from ....planner.source import function_reference
from ....records.contract import TOKENIZER, Contract
from ....records.manifest import Artifact, RuntimeOptions
from ....records.samples import GIVEN_LABELS, SampleKind
from .builds import Build
from .feeding import as_source, has_own_decoder, input_positions, other_preprocessing, reading_of
from .stages import Opening, Translation, compare_samples, rerun, time_both, write_contract

Inputs = dict[str, Path | Output]
_FLOAT_TARGETS = ("onnx", "tflite_fp32", "saved_model", "pb")  # each stands for the model that it was made from


class Results(NamedTuple):
    """What one model gave on one set."""

    predictions: Output
    kept: Output


@dataclass(frozen=True)
class EvaluationSet:
    """Today's samples, with whatever a build has already computed on them."""

    name: str
    samples: Samples
    prepared: Node
    calibration: Output | None = None  # the index of the samples that the new integer files were calibrated on
    part: Part | None = None
    original: Results | None = None
    measured: dict[str, Results] | None = None  # by target
    on_device: frozenset[str] = frozenset()  # of those, the ones whose NPU's file was run, and not its CPU twin


class Planned(NamedTuple):
    node: Node
    by_twin: bool
    is_fair: bool  # without labels, each artifact is held against the model that it was made from


class Planner:
    """Adds the stages to a graph. `today` is the contract that the sets were prepared for, with the model's outputs."""

    def __init__(self, graph: Graph, recipe: Recipe, today: Contract, old: Build, new: Build) -> None:
        self._graph, self._recipe, self._today, self._old, self._new = graph, recipe, today, old, new

    def _contract(self, contract: Contract) -> Output:
        return self._graph.add("baseline:contract", write_contract(contract), {}) / "contract.json"

    def prepare(self, name: str, samples: Samples, contract: Contract, build: Build | None = None) -> Node:
        """Returns the stage that prepares samples for the model of one build's artifact, by default the new one's."""
        inputs: Inputs = {**samples.files, "contract": self._contract(as_source(contract))}
        if contract.text:
            inputs["tokenizer"] = (build or self._new).files[TOKENIZER]
        return self._graph.add(f"baseline:samples:{name}", prepare_with_tools(samples.choice), inputs)

    def comparisons(self, target: str, data: EvaluationSet, is_same_model: bool) -> Iterator[Planned]:
        """Yields the ways to compare a target, the best first. There is none if an artifact cannot take the samples."""
        old, new = self._old.manifest.artifacts[target], self._new.manifest.artifacts[target]
        if not (now := self._results_of_new(target, data)):
            return
        # Both sides run on the device, or both on the CPU.
        is_on_device = target in data.on_device and new.verification.status != "not_run"
        ways = [old] * (not old.twin or (is_on_device and old.format in FORMATS)) + ([old.twin] if old.twin else [])
        is_identical = is_same_file(old, new)
        floats = None if is_same_model or is_identical else self._floats(data)
        original = (data.original, data.original) if data.original else None
        references = floats or original or self._floats(data)
        for artifact in ways:
            if before := now if is_identical else self._results(f"baseline:run:{target}", self._old, artifact, data):
                has_own_reference = bool(references) and references is not original
                node = self._compare(target, artifact, data, (before, now), references, has_own_reference)
                yield Planned(node, artifact is not old, is_same_model or is_identical or has_own_reference)

    def _floats(self, data: EvaluationSet) -> tuple[Results, Results] | None:
        for target in _FLOAT_TARGETS:
            if target in self._old.manifest.artifacts and target in self._new.manifest.artifacts:
                before = self._results(f"baseline:run:{target}", self._old, self._old.manifest.artifacts[target], data)
                if before and (now := self._results_of_new(target, data)):
                    return before, now
        return None

    def _results_of_new(self, target: str, data: EvaluationSet) -> Results | None:
        artifact = self._new.manifest.artifacts[target]
        known = (data.measured or {}).get(target)
        return known or self._results(f"run:{target}", self._new, artifact.twin or artifact, data)

    def _results(self, name: str, build: Build, artifact: Artifact, data: EvaluationSet) -> Results | None:
        contract, fed, prepared = artifact.contract, self._today, data.prepared
        kind = data.samples.choice.kind
        is_other_text = kind == SampleKind.text and contract.text and contract.text != fed.text
        if is_other_text or (kind == SampleKind.images and other_preprocessing(contract, fed)):
            fed, prepared = contract, self.prepare(data.name, data.samples, contract, build)
        elif contract.audio and fed.audio and contract.audio != fed.audio:  # its windows are not today's samples
            return None
        reading = reading_of(contract, self._today, self._recipe.model.has_own_decoder)
        if not reading or input_positions(contract, fed) is None:
            return None
        inputs = _files(build, artifact) | {"contract": self._contract(as_source(fed))}
        inputs |= {"samples": prepared / "samples.bin", "index": prepared / "index.json"}
        stage = _in_runtime(rerun(self._opening(artifact), reading), artifact)
        node = self._graph.add(f"{name}@{data.name}", stage, inputs)
        if not has_own_decoder(reading):
            return Results(node / "predictions.bin", node / "kept.bin")
        function, file = function_reference(str(self._recipe.model.decoder), "model.decoder")
        inputs = {"contract": self._contract(reading), "kept": node / "kept.bin", "index": prepared / "index.json"}
        decoded = self._graph.add(f"{node.name}:decode", decode(function), inputs | ({"decoder": file} if file else {}))
        return Results(decoded / "predictions.bin", node / "kept.bin")

    def _opening(self, artifact: Artifact) -> Opening:
        keys = format_of(artifact.format).options
        options = {name: getattr(self._recipe.runtime, key) for name, key in keys.items() if key}
        return Opening(artifact.format, artifact.contract, cast(RuntimeOptions, options))

    def _compare(
        self,
        target: str,
        old: Artifact,
        data: EvaluationSet,
        sides: tuple[Results, Results],
        references: tuple[Results, Results] | None,
        has_own_reference: bool,
    ) -> Node:
        named = dict(zip(("old", "new", "old_reference", "reference"), (*sides, *(references or ())), strict=False))
        inputs: Inputs = {"contract": self._contract(self._today), "index": data.prepared / "index.json"}
        inputs |= {side: results.predictions for side, results in named.items()} | data.samples.label_files
        inputs.setdefault("reference", sides[1].predictions)
        if data.calibration and self._new.manifest.artifacts[target].verification.calibration_overlap:
            inputs["calibration"] = data.calibration
        if (labelling := data.samples.labelling) and labelling.format == GIVEN_LABELS:
            inputs["label/given"] = data.prepared / "labels.bin"
        # The user's functions are written for today's outputs.
        shapes = [[tensor.shape for tensor in own.source_outputs] for own in (old.contract, self._today)]
        places = self._recipe.eval.metrics if references and shapes[0] == shapes[1] else {}
        functions = {name: function_reference(place, f"eval.metrics.{name}") for name, place in places.items()}
        if functions:
            inputs |= {f"kept/{side}": results.kept for side, results in named.items()}
            inputs |= {f"metric/{name}": file for name, (_, file) in functions.items() if file}
        outputs = [old.contract.source_outputs[position].name for position in old.contract.results]
        translation = Translation(old.contract.labels, outputs, has_own_reference)
        stage = compare_samples(labelling, data.part, {name: own[0] for name, own in functions.items()}, translation)
        return self._graph.add(f"baseline:compare:{target}@{data.name}", stage, inputs)

    def latency(self, target: str, host: str) -> Node:
        """Returns the stage that times both artifacts, or their CPU twins."""
        old, new = (build.manifest.artifacts[target] for build in (self._old, self._new))
        old, new = old.twin or old, new.twin or new
        inputs = {f"old/{name}": path for name, path in _files(self._old, old).items()}
        inputs |= {f"new/{name}": path for name, path in _files(self._new, new).items()}
        stage = _in_runtime(time_both(self._opening(old), self._opening(new), host), new)
        return self._graph.add(f"latency:{target}", replace(stage, alone=True), inputs)


def is_same_file(old: Artifact, new: Artifact) -> bool:
    """Whether the two cannot differ on any sample."""
    return (old.sha256, old.files, old.contract) == (new.sha256, new.files, new.contract)


def _files(build: Build, artifact: Artifact) -> Inputs:
    """The model, and the files beside it: its front, its tail, or the weights of a large ONNX model."""
    others = [name for name in artifact.files if name.partition("/")[0] != artifact.path]
    return {"model": build.files[artifact.path], **{f"file/{name}": build.files[name] for name in others}}


def _in_runtime(stage: Stage, artifact: Artifact) -> Stage:
    tools = format_of(artifact.format).tools
    return replace(stage, worker="tensorflow" if tools == TENSORFLOW else "plain", tools=(*tools, "pillow"))
