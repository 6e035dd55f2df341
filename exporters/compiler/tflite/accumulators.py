"""Whether some input could overflow the accumulator of an integer op. LiteRT's kernels would wrap round silently."""

import math
from typing import Any

import numpy as np

from ...records.errors import StageError
from .flatbuffer import Graph
from .precision import WEIGHTED, layer_parts, output_axis

# What the sum of a layer's products must stay below. With 16-bit activations it has 64 bits, but is then multiplied.
CAPACITY = {"int8": 2**31, "int16": 2**47}


def reach(graph: Graph, tensor: int) -> int:
    """The most steps that a value of the quantized tensor can lie from zero."""
    limits, zero = np.iinfo(graph.dtype(tensor)), graph.zero_point(tensor)
    return max(limits.max - zero, zero - limits.min)


def channel_sizes(weights: np.ndarray, axis: int) -> np.ndarray:
    """For each output channel, the sum of its weights' absolute values."""
    rows = np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)
    return np.abs(rows, dtype=np.float32).sum(1, dtype=np.float64)


def overflows(graph: Graph, op: Any) -> bool:
    name = graph.op_name(op)
    if not op.outputs or (dtype := graph.dtype(op.outputs[0])) not in CAPACITY or not graph.scales(op.outputs[0]).size:
        return False
    if name in WEIGHTED:
        return bool(_largest_sums(graph, op).max() >= CAPACITY[dtype])
    if name == "BATCH_MATMUL":
        terms = graph.shape(op.inputs[0])[-2 if op.builtinOptions.adjX else -1]
        return terms * math.prod(reach(graph, tensor) for tensor in op.inputs) >= CAPACITY[dtype]
    if name in ("MEAN", "SUM"):  # these have 32 bits for either type
        terms = math.prod(graph.shape(op.inputs[0])) // max(math.prod(graph.shape(op.outputs[0])), 1)
        return terms * reach(graph, op.inputs[0]) >= CAPACITY["int8"]
    if name == "AVERAGE_POOL_2D":
        options = op.builtinOptions
        return options.filterHeight * options.filterWidth * -np.iinfo(dtype).min >= CAPACITY["int8"]
    return False


def _largest_sums(graph: Graph, op: Any) -> np.ndarray:
    (data, weights, bias), axis = layer_parts(graph, op), output_axis(graph, op)
    if graph.is_constant(weights):
        sizes = channel_sizes(graph.constant(weights), axis)
    else:
        sizes = np.array(reach(graph, weights) * math.prod(graph.shape(weights)) / graph.shape(weights)[axis])
    return sizes * reach(graph, data) + (np.abs(graph.constant(bias).astype(np.float64)) if bias >= 0 else 0)


def refuse_overflow(graph: Graph) -> None:
    """Raises if any op could overflow. The quantizer leaves room, so this is for what it cannot split or rescale."""
    for op in graph.ops:
        if overflows(graph, op):
            raise StageError(
                f"The {graph.op_name(op)} at {graph.name(op.outputs[0])} adds up more than its integer accumulator "
                "can hold. Keep that op in float with quant.rules, or use a smaller input."
            )
