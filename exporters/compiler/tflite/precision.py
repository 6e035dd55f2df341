"""What a flatbuffer really computes in, whatever it was meant to."""

import math
from collections import Counter
from typing import Any

from ...records.manifest import GraphSummary
from .flatbuffer import Graph
from .requirements import min_runtime

WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}
_COST_OF_A_VALUE = 24  # as CPUs have it
_CONVERSIONS = {"QUANTIZE", "DEQUANTIZE"}


def layer_parts(graph: Graph, op: Any) -> tuple[int, int, int]:
    """A weighted op's input, weights and bias, which is -1 if it has none."""
    inputs = [*op.inputs, -1]
    return (
        (inputs[2], inputs[1], inputs[3])
        if graph.op_name(op) == "TRANSPOSE_CONV"
        else (inputs[0], inputs[1], inputs[2])
    )


def output_axis(graph: Graph, op: Any) -> int:
    return 3 if graph.op_name(op) == "DEPTHWISE_CONV_2D" else 0


def float_ops(graph: Graph) -> list[Any]:
    return [
        op
        for op in graph.ops
        if graph.op_name(op) not in _CONVERSIONS
        and any(graph.dtype(tensor) == "float32" for tensor in (*op.inputs, *op.outputs) if tensor >= 0)
    ]


def multiply_adds(graph: Graph, op: Any) -> int:
    kind = graph.op_name(op)
    if kind not in (*WEIGHTED, "BATCH_MATMUL"):
        return 0
    result, second = graph.shape(op.outputs[0]), graph.shape(op.inputs[1])
    if kind == "TRANSPOSE_CONV":  # each place of its input meets every weight
        return math.prod(graph.shape(op.inputs[2])[:-1]) * math.prod(second)
    return math.prod(result[:-1]) * math.prod(second[-2:] if kind == "BATCH_MATMUL" else second)


def work(graph: Graph, op: Any) -> float:
    """Roughly what it takes to run, in multiply-adds."""
    return multiply_adds(graph, op) + _COST_OF_A_VALUE * math.prod(graph.shape(op.outputs[0]))


def integer_share(graph: Graph) -> float | None:
    """Of the multiply-adds. None if there are none."""
    total = sum(multiply_adds(graph, op) for op in graph.ops)
    return 1 - sum(multiply_adds(graph, op) for op in float_ops(graph)) / total if total else None


def summarize(graph: Graph) -> GraphSummary:
    weights: Counter[str] = Counter()
    for index, tensor in enumerate(graph.tensors):
        if graph.is_constant(index):
            weights[graph.dtype(index)] += len(graph.model.buffers[tensor.buffer].data)
    ops = Counter(map(graph.op_name, graph.ops))
    counts = dict(sorted(ops.items())), len(float_ops(graph)), dict(sorted(weights.items()))
    return GraphSummary(*counts, min_runtime(graph))
