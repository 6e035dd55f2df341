"""What a flatbuffer really computes in, whatever it was meant to."""

from collections import Counter
from typing import Any

from ...records.manifest import GraphSummary
from .flatbuffer import Graph

WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV", "FULLY_CONNECTED"}
_CONVERSIONS = {"QUANTIZE", "DEQUANTIZE"}


def float_ops(graph: Graph) -> list[Any]:
    return [
        op
        for op in graph.ops
        if graph.op_name(op) not in _CONVERSIONS
        and any(graph.dtype(tensor) == "float32" for tensor in (*op.inputs, *op.outputs) if tensor >= 0)
    ]


def summarize(graph: Graph) -> GraphSummary:
    weights: Counter[str] = Counter()
    for index, tensor in enumerate(graph.tensors):
        if graph.is_constant(index):
            weights[graph.dtype(index)] += len(graph.model.buffers[tensor.buffer].data)
    ops = Counter(map(graph.op_name, graph.ops))
    return GraphSummary(dict(sorted(ops.items())), len(float_ops(graph)), dict(sorted(weights.items())))
