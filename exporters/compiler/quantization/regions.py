"""The parts of a model that lie before and after its trained layers. Each is a set of ops' first results."""

from collections.abc import Container
from typing import Any

from ..tflite.flatbuffer import Graph
from ..tflite.precision import WEIGHTED
from .kernels import Tie, operands, tie_of

_NARROWEST_EMBEDDING = 8
_SPLITTING = ("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "UNPACK", "GATHER")


def tail(graph: Graph) -> set[int]:
    """Every op that no trained layer comes after. A model without one is all body."""
    trained, body = _trained(graph), set[int]()
    for op in reversed(graph.ops):
        if body.intersection(op.outputs) or op.outputs[0] in trained:
            body.update(op.inputs, op.outputs)
    return {op.outputs[0] for op in graph.ops if op.outputs[0] not in body} if trained else set()


def front(graph: Graph) -> set[int]:
    """Every op that comes after no trained layer, and before one."""
    trained, later = _trained(graph), set[int]()
    for op in graph.ops:
        if later.intersection(op.inputs) or op.outputs[0] in trained:
            later.update(op.outputs)
    return {op.outputs[0] for op in graph.ops if op.outputs[0] not in later} - tail(graph) if trained else set()


def computes(graph: Graph, region: Container[int]) -> bool:
    """Whether it does more than move real values about."""
    ops = [op for op in graph.ops if op.outputs[0] in region]
    return any(tie_of(graph, op) != Tie.picks and operands(graph, op) for op in ops)


def splits(graph: Graph, region: Container[int]) -> bool:
    """Whether it takes tensors apart, whose parts may have unlike ranges."""
    return any(graph.op_name(op) in _SPLITTING for op in graph.ops if op.outputs[0] in region and operands(graph, op))


def _trained(graph: Graph) -> set[int]:
    producers, consumers = graph.producers(), graph.consumers()

    def origin(op: Any) -> Any:
        while (op := producers.get(next(iter(operands(graph, op)), -1))) and tie_of(graph, op) == Tie.picks:
            pass
        return op

    def is_only_squared(tensor: int) -> bool:
        return bool(consumers[tensor]) and all(
            all(map(is_only_squared, op.outputs))
            if tie_of(graph, op) == Tie.picks
            else graph.op_name(op) == "MUL" and set(op.inputs) == {tensor}
            for op in consumers[tensor]
        )

    def is_trained(op: Any) -> bool:
        if graph.op_name(op) == "GATHER":  # an embedding, and not a table of anchors
            is_table = graph.is_constant(op.inputs[0]) and graph.dtype(op.inputs[0]) == "float32"
            return is_table and graph.shape(op.inputs[0])[-1] >= _NARROWEST_EMBEDDING
        if graph.op_name(op) not in (*WEIGHTED, "BATCH_MATMUL"):
            return False
        before = origin(op)
        takes_expectation = before and graph.op_name(before) == "SOFTMAX" and graph.shape(op.outputs[0])[-1] == 1
        is_spectrum = not before and is_only_squared(op.outputs[0])
        return not (takes_expectation or is_spectrum)

    return {op.outputs[0] for op in graph.ops if is_trained(op)}
