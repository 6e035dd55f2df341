"""Gives a file the input, the outputs and the metadata of a MediaPipe task."""

import json
import math
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ....compiler.tflite.attachments import attach
from ....compiler.tflite.finishing import write_model
from ....compiler.tflite.flatbuffer import Graph
from ....compiler.tflite.rewriting import Chain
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
    graph, core = Graph.read(folder / "model.tflite"), Contract.read(folder / "contract.json")
    contract, chain = _taking_rgb(graph, core), Chain(graph, graph.ops[-1])
    assert contract.preprocessing and core.decoder
    first, activation = graph.main.outputs[0], None
    if graph.dtype(first) != "float32":
        first = chain.emit("DEQUANTIZE", [first], [chain.plain(graph.shape(first))])
    if core.task == Task.classify:
        results = [_probabilities(chain, first, bool(core.decoder.get("probabilities")))]
        _, classes = graph.shape(results[0])
        task, tables = "ImageClassifier", [metadata.values("probability", "Of each class.", LabelKind.by_axis)]
        contract.outputs = [_output("probability", [1, classes], "probability")]
        contract.decoder = {"name": "classify", "probabilities": True}
    elif core.task == Task.semantic:
        results = [first]
        *places, classes = graph.shape(first)
        maps = core.source_outputs[0]
        if len(places) != 3 or classes != (1 if maps.channel_axis is None else maps.class_count):
            raise StageError(f"MediaPipe needs maps of the shape [1,H,W,classes], not {graph.shape(first)}.")
        activation = Activation.sigmoid if classes == 1 else Activation.softmax
        activation = Activation.none if core.decoder.get("probabilities") else activation
        task, tables = "ImageSegmenter", [metadata.masks("A map for each class.")]
        contract.outputs = core.outputs[:1]
    else:
        results, classes = detections(chain, first, core, settings), class_count(core)
        task, tables = "ObjectDetector", _detection_tables()
        kinds = {"location": "coordinates", "category": "index", "score": "probability", "count": "value"}
        contract.outputs = [_output(n, graph.shape(i), kinds[n]) for n, i in zip(kinds, results, strict=True)]
        contract.task, contract.decoder, contract.coordinates = Task.detect, {"name": "suppressed"}, "normalized"
    contract.source_outputs = core.source_outputs[:1] if core.task == Task.semantic else contract.outputs
    contract.restore = None
    graph.main.operators, graph.main.outputs = _leading_to(results, graph.ops + chain.ops), results
    described = metadata.serialize(task, metadata.picture(contract.preprocessing.divisor), tables, activation)
    details = read_record(folder / "details.json", Details)
    write_model(graph, contract, job.out, details, {metadata.NAME: described})
    attach(job.out / "model.tflite", {metadata.LABELS: _labels(core.labels or [], classes)})
    if is_from_ultralytics and core.task == Task.classify:  # which it can load too, from the same zip
        attach(job.out / "model.tflite", {"metadata.json": json.dumps(describe(contract))})


def _taking_rgb(graph: Graph, contract: Contract) -> Contract:
    how, source = contract.preprocessing, graph.main.inputs[0]
    assert how
    if graph.shape(source) != [1, *how.size, 3]:
        raise StageError(f"MediaPipe needs a channel-last input, not {graph.shape(source)}. Check input.layout.")
    if graph.scales(source).size and not math.isclose(graph.scales(source)[0] * how.divisor, 1, rel_tol=1e-4):
        raise StageError(f"MediaPipe feeds a uint8 input raw pixels. Add input.divisor={how.divisor:g}.")
    if not how.bgr:
        return replace(contract)
    chain = Chain(graph, graph.ops[0])
    graph.main.inputs = [chain.like(source)]
    chain.emit("GATHER", [*graph.main.inputs, chain.constant([2, 1, 0])], [source], schema.GatherOptionsT(axis=3))
    graph.main.operators, graph.tensors[source].name = chain.ops + graph.ops, b"/bgr"
    return replace(contract, preprocessing=replace(how, bgr=False, mean=how.mean[::-1], std=how.std[::-1]))


def _probabilities(chain: Chain, scores: int, are_probabilities: bool) -> int:
    if len(shape := chain.graph.shape(scores)) != 2:
        scores = chain.reshape(scores, chain.plain([1, math.prod(shape)]))
    if math.prod(shape) == 1:  # a single score decides between no and yes
        both = chain.binary("MUL", scores, np.array([-1.0 * are_probabilities, 1]))
        scores = chain.binary("ADD", both, np.array([1.0, 0])) if are_probabilities else both
    if are_probabilities:
        return scores
    return chain.emit("SOFTMAX", [scores], [chain.like(scores)], schema.SoftmaxOptionsT(beta=1.0))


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


def _leading_to(results: list[int], ops: list) -> list:
    needed, kept = set(results), []
    for op in reversed(ops):
        if needed.intersection(op.outputs):
            needed.update(op.inputs)
            kept.append(op)
    return kept[::-1]


def _labels(names: list[str], classes: int) -> str:
    """Exactly one line for each class, none of them empty."""
    names = names[-classes:] if classes == 1 else names[:classes]  # a single map shows the foreground
    lines = [" ".join(name.split()) for name in names] + [""] * (classes - len(names))
    return "".join(f"{line or index}\n" for index, line in enumerate(lines))
