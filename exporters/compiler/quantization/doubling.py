"""Gives a few tensors a ninth bit, with nothing but 8-bit ops.

A layer writes each channel twice, once a quarter of a step too high and once as much too low, so that the two round
differently. The next dense layer reads their mean. The first layers gain most: they have few channels, and all that
follows amplifies their rounding.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..tflite.flatbuffer import Graph, quantization
from ..tflite.precision import WEIGHTED, layer_parts, multiply_adds, output_axis, work

_BY_CHANNEL = {
    *("ADD", "SUB", "MUL", "RELU", "RELU6", "LEAKY_RELU", "PRELU", "HARD_SWISH", "LOGISTIC", "TANH", "GELU", "ELU"),
    *("MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "QUANTIZE", "CONCATENATION"),
}


@dataclass
class Stretch:
    """Tensors that lie between dense layers, and whose channels only meet their like."""

    tensors: set[int] = field(default_factory=set)
    results: set[int] = field(default_factory=set)  # of the ops that write them
    cost: float = 0  # the share by which doubling them would add to the model's work


def find_stretches(graph: Graph) -> list[Stretch]:
    """Those of an integer model that can be doubled, in the order of their first layers."""
    producers, consumers, seen, found = graph.producers(), graph.consumers(), set[int](), []
    total = sum(work(graph, op) for op in graph.ops)
    for start in (op.outputs[0] for op in graph.ops if _is_dense(graph, op)):
        tensors, waiting, ops, is_closed = set[int](), [start], dict[int, Any](), start not in seen
        while waiting and start not in seen:
            tensors.add(tensor := waiting.pop())
            is_closed &= tensor in producers and tensor not in graph.main.outputs and graph.dtype(tensor) == "int8"
            for op in (*consumers[tensor], *([producers[tensor]] if tensor in producers else [])):
                ops[op.outputs[0]] = op
                if (tied := _tied(graph, op, tensor)) is None:
                    is_closed = False
                waiting += [other for other in tied or [] if other not in tensors]
        seen |= tensors
        if is_closed:
            cost = sum(work(graph, op) if r in tensors else multiply_adds(graph, op) for r, op in ops.items())
            found.append(Stretch(tensors, tensors & ops.keys(), cost / total))
    return found


def _is_dense(graph: Graph, op: Any) -> bool:
    if (name := graph.op_name(op)) not in WEIGHTED or name == "DEPTHWISE_CONV_2D":
        return False
    data, weights, _ = layer_parts(graph, op)
    is_whole = graph.shape(data)[-1] == graph.shape(weights)[-1]
    return is_whole and graph.is_constant(weights) and graph.dtype(weights) == graph.dtype(data) == "int8"


def _tied(graph: Graph, op: Any, tensor: int) -> list[int] | None:
    """The op's tensors that are doubled if this one is. None if it cannot be."""
    name, result = graph.op_name(op), op.outputs[0]
    if _is_dense(graph, op):
        return [] if tensor != result or layer_parts(graph, op)[2] >= 0 else None
    data = [t for t in op.inputs if t >= 0 and not graph.is_constant(t)]
    widths = {graph.shape(t)[-1] if graph.shape(t) else 1 for t in (*data, result)}
    numbers = [graph.constant(t) for t in op.inputs[1:] if t >= 0 and graph.is_constant(t)]
    rank = len(graph.shape(op.inputs[0]))
    if name == "DEPTHWISE_CONV_2D":
        is_possible = len(widths) == 1 and len(numbers) == 2
    elif name == "CONCATENATION":
        is_possible = len(data) == len(op.inputs)
    elif name == "STRIDED_SLICE":
        options = op.builtinOptions
        is_plain = not (options.shrinkAxisMask or options.newAxisMask or options.ellipsisMask)
        is_possible = is_plain and len(numbers) == 3 and len(numbers[2]) == rank and numbers[2][-1] == 1
    elif name == "MEAN":
        is_possible = len(numbers) == 1 and rank - 1 not in numbers[0] % rank
    else:
        is_possible = name in (*_BY_CHANNEL, "PAD") and len(widths) == 1
    return [*data, result] if is_possible else None


def doubled(graph: Graph, tensors: set[int]) -> Graph:
    """`tensors` are those of whole stretches."""
    graph = graph.copy()
    for op in graph.ops:
        name, writes = graph.op_name(op), op.outputs[0] in tensors
        if name in WEIGHTED:
            _double_layer(graph, op, layer_parts(graph, op)[0] in tensors and name != "DEPTHWISE_CONV_2D", writes)
        elif writes:
            for position, tensor in enumerate(op.inputs):
                if not graph.is_constant(tensor):
                    continue
                values = graph.constant(tensor)
                if name == "STRIDED_SLICE" and position < 3:
                    ends = np.append(values[:-1], 2 * values[-1].clip(-(2**29), 2**29))
                    op.inputs[position] = _changed(graph, tensor, ends)
                elif values.dtype == np.int8 and values.ndim and values.shape[-1] > 1:
                    op.inputs[position] = _changed(graph, tensor, values.repeat(2, -1))
    for tensor in tensors:
        *places, channels = graph.shape(tensor)
        graph.tensors[tensor].shape, graph.tensors[tensor].shapeSignature = [*places, 2 * channels], None
    return graph


def _double_layer(graph: Graph, op: Any, reads: bool, writes: bool) -> None:
    if not reads and not writes:
        return
    data, weights, bias = layer_parts(graph, op)
    steps, scales, axis = graph.constant(weights), graph.scales(weights), output_axis(graph, op)
    offsets = graph.constant(bias) * graph.scales(bias).astype(np.float64) if bias >= 0 else np.zeros(1)
    if reads:
        steps, scales = steps.repeat(2, -1), scales / 2
    if writes:
        steps, scales = steps.repeat(2, axis), scales.repeat(2 if scales.size > 1 else 1)
        # Half a step apart either way. The wider gap lets a nonlinear op that follows round differently too.
        gap = 0.25 if op.builtinOptions.fusedActivationFunction else 0.75
        offsets = (offsets[:, None] + np.array([-gap, gap]) * graph.scales(op.outputs[0])).ravel()
    changed = {weights: _changed(graph, weights, steps, quantization(scales, 0, axis * (scales.size > 1)))}
    if writes and graph.op_name(op) == "TRANSPOSE_CONV":
        changed[op.inputs[0]] = _changed(graph, op.inputs[0], graph.constant(op.inputs[0]) * [1, 1, 1, 2])
    if bias >= 0:
        grid = quantization(graph.scales(data) * scales, 0)
        changed[bias] = _changed(graph, bias, np.rint(offsets / grid.scale).clip(1 - 2**31, 2**31 - 1), grid)
    op.inputs = [changed.get(tensor, tensor) for tensor in op.inputs]


def _changed(graph: Graph, tensor: int, values: np.ndarray, grid: Any = None) -> int:
    name, grid = f"{graph.name(tensor)}_{len(graph.tensors)}", grid or graph.tensors[tensor].quantization
    graph.set_constant(twin := graph.add_tensor(name, values.shape, graph.dtype(tensor), grid), values)
    return twin
