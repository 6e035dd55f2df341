"""Gives a file the input, the outputs and the metadata of a MediaPipe task."""

import json
import math
from dataclasses import replace

from ....compiler.ir import ops
from ....compiler.ir.builder import Builder
from ....compiler.ir.graph import Graph
from ....compiler.ir.op import Op, Origin
from ....compiler.ir.values import Value
from ....compiler.passes.sizes import fix_sizes
from ....compiler.tflite.artifact import write_model
from ....compiler.tflite.attachments import attach
from ....compiler.tflite.reader import read
from ....engine.stage import Job
from ....records.contract import Contract, Group, Task, Tensor
from ....records.errors import StageError
from ....records.files import read_record
from ....records.manifest import Details
from ..ultralytics import describe
from . import MediaPipe, metadata
from .detection import class_count, detections
from .metadata import Activation, LabelKind


def package(job: Job, settings: MediaPipe, is_from_ultralytics: bool) -> None:
    folder = job.inputs["artifact"]
    graph, core = read(folder / "model.tflite"), Contract.read(folder / "contract.json")
    fix_sizes(graph)
    contract, builder = _taking_rgb(graph, core), Builder(graph, graph.ops[-1].origin)
    assert contract.preprocessing and core.decoder
    first, activation = graph.outputs[0], None
    if first.dtype != "float32":
        first = builder.add(ops.Dequantize([first]))
    if core.task == Task.classify:
        if core.decoder.get("sigmoid"):
            first = builder.add(ops.Logistic([first]))
        results = [_probabilities(builder, first, any(map(core.decoder.get, ("probabilities", "sigmoid"))))]
        _, classes = results[0].shape
        task, tables = "ImageClassifier", [metadata.values("probability", "Of each class.", LabelKind.by_axis)]
        contract.outputs = [_output("probability", [1, classes], "probability")]
        contract.decoder = {"name": "classify", "probabilities": True}
    elif core.task == Task.semantic:
        results = [first]
        *places, classes = first.shape
        maps = core.source_outputs[0]
        if len(places) != 3 or classes != (1 if maps.channel_axis is None else maps.class_count):
            raise StageError(
                f"MediaPipe needs a segmentation output of the shape [1,H,W,classes], but the file's is {first.shape}. "
                "Use consumer=generic."
            )
        activation = Activation.sigmoid if classes == 1 else Activation.softmax
        activation = Activation.none if core.decoder.get("probabilities") else activation
        task, tables = "ImageSegmenter", [metadata.masks("A map for each class.")]
        contract.outputs = core.outputs[:1]
    else:
        results, classes = detections(builder, first, core, settings), class_count(core)
        task, tables = "ObjectDetector", _detection_tables()
        kinds = {"location": "coordinates", "category": "index", "score": "probability", "count": "value"}
        contract.outputs = [_output(name, v.shape, kinds[name]) for name, v in zip(kinds, results, strict=True)]
        contract.task, contract.decoder, contract.coordinates = Task.detect, {"name": "suppressed"}, "normalized"
    contract.source_outputs = core.source_outputs[:1] if core.task == Task.semantic else contract.outputs
    contract.restore = None
    graph.ops, graph.outputs = _leading_to(results, graph.ops), results
    described = metadata.serialize(task, metadata.picture(contract.preprocessing.divisor), tables, activation)
    details = read_record(folder / "details.json", Details)
    write_model(graph, contract, job.out, details, {metadata.NAME: described})
    attach(job.out / "model.tflite", {metadata.LABELS: _labels(core.labels or [], classes)})
    if is_from_ultralytics and core.task == Task.classify:  # which it can load too, from the same zip
        attach(job.out / "model.tflite", {"metadata.json": json.dumps(describe(contract))})


def _taking_rgb(graph: Graph, contract: Contract) -> Contract:
    how, source = contract.preprocessing, graph.inputs[0]
    assert how
    if source.shape != [1, *how.size, 3]:
        raise StageError(f"MediaPipe needs a channel-last input, not {source.shape}. Check input.layout.")
    if source.quantization and not math.isclose(source.quantization.scale * how.divisor, 1, rel_tol=1e-4):
        raise StageError(
            "MediaPipe feeds raw pixels to a uint8 input, and the file's input scale does not match that. Add "
            f"input.divisor={how.divisor:g} to the recipe."
        )
    if not how.bgr:
        return replace(contract)
    builder = Builder(graph, Origin(op="bgr"), [])
    rgb, source.name = builder.value(source.dims, source.quantization or source.dtype), str(builder.origin)
    builder.add(ops.Gather([rgb, builder.constant([2, 1, 0])], axis=3), source)
    graph.inputs, graph.ops = [rgb], builder.ops + graph.ops
    return replace(contract, preprocessing=replace(how, bgr=False, mean=how.mean[::-1], std=how.std[::-1]))


def _probabilities(builder: Builder, scores: Value, are_probabilities: bool) -> Value:
    if scores.rank != 2:
        scores = builder.reshape(scores, [1, scores.size])
    if scores.size == 1:  # a single score decides between no and yes
        both = builder.binary(ops.Mul, scores, [-1.0 * are_probabilities, 1])
        scores = builder.binary(ops.Add, both, [1, 0]) if are_probabilities else both
    return scores if are_probabilities else builder.add(ops.Softmax([scores]))


def _detection_tables() -> list[metadata.Table]:
    """MediaPipe finds them by these names."""
    return [
        metadata.boxes("Top, left, bottom and right, in 0..1."),
        metadata.values("category", "The class of each box.", LabelKind.by_value, per_detection=True),
        metadata.values("score", "The score of each box.", per_detection=True),
        metadata.values("number of detections", "How many boxes there are."),
    ]


def _output(name: str, shape: list[int], kind: str) -> Tensor:
    return Tensor(name, shape, groups=[Group(name, kind, len(shape) - 1, [[0, shape[-1], 1]])])


def _leading_to(results: list[Value], candidates: list[Op]) -> list[Op]:
    needed, kept = set(results), []
    for op in reversed(candidates):
        if needed.intersection(op.outputs):
            needed.update(op.inputs)
            kept.append(op)
    return kept[::-1]


def _labels(names: list[str], classes: int) -> str:
    """Exactly one line for each class, none of them empty."""
    names = names[-classes:] if classes == 1 else names[:classes]  # a single map shows the foreground
    lines = [" ".join(name.split()) for name in names] + [""] * (classes - len(names))
    return "".join(f"{line or index}\n" for index, line in enumerate(lines))
