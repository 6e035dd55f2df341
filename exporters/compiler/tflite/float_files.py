"""Writes the convert stage's float32 graph, and the files that are made from it without calibration."""

from collections import Counter
from pathlib import Path

from ...engine.stage import Job
from ...records.contract import Contract
from ...records.errors import StageError
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..onnx.modules import node_label
from ..passes.grouped import grouped_conv_as_depthwise
from ..passes.long_sums import split_float_sums
from ..passes.weights import store_weights_as_float16, store_weights_as_int8
from .artifact import write_model
from .reader import read
from .writer import to_bytes

_FIRST_FLEX_NODE = "first_flex_node"  # a metadata entry, since a file does not keep the names of nodes
_WEIGHT_PASSES = {"float16": store_weights_as_float16, "int8": store_weights_as_int8}


def write_converted(graph: Graph, contract: Contract, folder: Path) -> None:
    """Writes the graph for later stages to read. Results are named `module/Op`, with a number if that repeats."""
    grouped_conv_as_depthwise(graph)
    for position, value in enumerate(graph.outputs):
        if value in graph.inputs:  # one tensor cannot have both names
            graph.outputs[position] = Builder(graph).reshape(value, value.dims)
    seen = Counter[str]()
    for each in graph.graphs():
        for number, value in enumerate(each.values().values()):
            value.name = f"constant_{number}"
        for op in each.ops:
            name = f"{op.origin.module}/{op.origin.op or op.name}"
            for value in op.outputs:
                value.name = f"{name}_{seen[name]}" if seen[name] else name
                seen[name] += 1
    for value, tensor in zip(graph.inputs, contract.inputs, strict=True):
        value.name = tensor.name
    labels = [node_label(op.origin.op, op.origin.node) for op in custom_ops(graph) if op.origin.op]
    graph.metadata = {_FIRST_FLEX_NODE: labels[0].encode()} if labels else {}
    graph.signatures, graph.unused = [], []
    (folder / "model.tflite").write_bytes(to_bytes(graph))


def read_converted(path: Path, contract: Contract, allow_flex: bool = False) -> Graph:
    """Reads the convert stage's graph, and refuses what a SavedModel can hold but a TFLite artifact cannot."""
    if empty := [tensor.name for tensor in contract.outputs if 0 in tensor.shape]:
        raise StageError(
            f"The output {empty[0]} has no elements, which LiteRT cannot return. Remove it from the model."
        )
    graph = read(path)
    if not allow_flex and (names := sorted({op.code.removeprefix("Flex") for op in custom_ops(graph)})):
        first = graph.metadata.get(_FIRST_FLEX_NODE)
        raise StageError(
            f"TFLite has no builtin for {', '.join(names)}{f', first at {first.decode()}' if first else ''}. Rewrite "
            "that part of the model, or set tflite.allow_flex=true, which needs TensorFlow's Flex delegate on the "
            "device."
        )
    return graph


def custom_ops(graph: Graph) -> list[ops.Opaque]:
    """Returns the ops that LiteRT cannot run. In a converted graph, those are Flex ops."""
    return [op for op in graph.all_ops() if isinstance(op, ops.Opaque) and op.is_custom]


def write_float_file(job: Job, weights: str, allow_flex: bool) -> None:
    """Writes the artifact that computes in float32, and stores its weights in this type."""
    contract = Contract.read(job.inputs["contract"])
    graph = read_converted(job.inputs["model"], contract, allow_flex)
    split_float_sums(graph)
    if weights in _WEIGHT_PASSES and not _WEIGHT_PASSES[weights](graph):
        job.warnings.append(f"No weights are large enough to be stored as {weights}, so this file is plain float32.")
    write_model(graph, contract, job.out)
