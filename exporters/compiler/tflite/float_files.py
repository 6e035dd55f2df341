"""Writes the convert stage's float32 graph, and the files that are made from it without calibration."""

from collections import Counter
from collections.abc import Iterator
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

DETECTION_POSTPROCESS = "TFLite_Detection_PostProcess"  # a custom op, but every interpreter has it
# Metadata entries with the messages of `read_converted`, which need names that the file does not keep.
_EMPTY_OUTPUT, _FLEX_OPS = "empty_output", "flex_ops"
_WEIGHT_PASSES = {"float16": store_weights_as_float16, "int8": store_weights_as_int8}


def write_converted(graph: Graph, contract: Contract, folder: Path, file: str = "model.tflite") -> None:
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
    graph.signatures, graph.unused = [], []
    graph.metadata = {name: message.encode() for name, message in _refusals(graph, contract)}
    (folder / file).write_bytes(to_bytes(graph))


def _refusals(graph: Graph, contract: Contract) -> Iterator[tuple[str, str]]:
    if empty := [tensor.name for tensor in contract.outputs if 0 in tensor.shape]:
        remedy = "Remove it from the model."
        yield _EMPTY_OUTPUT, f"The output {empty[0]} has no elements, which LiteRT cannot return. {remedy}"
    if flex := custom_ops(graph):
        names, first = ", ".join(sorted({op.code.removeprefix("Flex") for op in flex})), flex[0].origin
        where = f", first at {node_label(first.op, first.node)}" if first.op else ""
        remedy = "For a float file, tflite.allow_flex=true also works, but the device then needs the Flex delegate."
        yield _FLEX_OPS, f"TFLite has no builtin for {names}{where}. Rewrite that part of the model. {remedy}"


def read_converted(path: Path, allow_flex: bool = False) -> Graph:
    """Reads the convert stage's graph, and refuses what a SavedModel can hold but a TFLite artifact cannot."""
    graph = read(path)
    if refusal := graph.metadata.get(_EMPTY_OUTPUT) or (not allow_flex and graph.metadata.get(_FLEX_OPS)):
        raise StageError(refusal.decode())
    return graph


def custom_ops(graph: Graph) -> list[ops.Opaque]:
    """Returns the ops that LiteRT cannot run. In a converted graph, those are Flex ops."""
    custom = (op for op in graph.all_ops() if isinstance(op, ops.Opaque) and op.is_custom)
    return [op for op in custom if op.code != DETECTION_POSTPROCESS]


def write_float_file(job: Job, weights: str, allow_flex: bool) -> None:
    """Writes the artifact that computes in float32, and stores its weights in this type."""
    contract = Contract.read(job.inputs["contract"])
    graph = read_converted(job.inputs["model"], allow_flex)
    split_float_sums(graph)
    if weights in _WEIGHT_PASSES and not _WEIGHT_PASSES[weights](graph):
        job.warnings.append(f"No weights are large enough to be stored as {weights}, so this file is plain float32.")
    write_model(graph, contract, job.out)
