"""Removes 8-bit products with one number, by changing what the integers after them stand for."""

import math

from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Activation, Op, Tie
from ..ir.values import Quantization, Value
from ..passes.base import graph_pass

_LINEAR = ops.Mean, ops.Sum, ops.Quantize


@graph_pass(exact=False)
def fold_gains(graph: Graph) -> bool:
    """Moves a gain into the scale of the next weights. No integer changes, unless the MUL had rounded again.

    Before: x ─ MUL by 1 / 6 ─ MAX_POOL_2D ─ CONV_2D
    After:  x ─ MAX_POOL_2D ─ CONV_2D, whose weights have a scale 6 times finer
    """
    count, producers, consumers = len(graph.ops), graph.producers(), graph.consumers()
    for op in [op for op in graph.ops if isinstance(op, ops.Mul) and _is_gain(op)]:
        x, result = op.x, op.result
        gain = float(op.y.quantized.dequantize(op.y.constant).item())
        wanted = result.quantized.with_scale(result.quantized.scale / gain)
        is_same = all(math.isclose(*ends, rel_tol=1e-5) for ends in zip(wanted.bounds, x.quantized.bounds, strict=True))
        is_free = isinstance(producers.get(x), ops.Add | ops.Sub | ops.Mul) and consumers[x] == [op]
        if not (is_same or (is_free and x not in graph.outputs)) or not (found := _reach(graph, op)):
            continue
        scaled, constants = found
        x.quantization = x.quantization if is_same else wanted
        for value in scaled - {result}:  # an op that ties scales needs them equal to the last bit
            is_tied = value.quantization == result.quantization
            value.quantization = x.quantization if is_tied else _times(value.quantized, 1 / gain)
        for reader, position, power in constants:
            constant = reader.inputs[position]
            reader.inputs[position] = graph.new_constant(constant.constant, _times(constant.quantized, gain**power))
        graph.ops.remove(op)
        graph.replace_uses({result: x})
        for layer in (reader for reader, _, _ in constants if isinstance(reader, ops.Layer)):
            kind = Quantization("int32", layer.x.quantized.scales * layer.weights.quantized.scales)
            layer.bias = layer.bias and graph.new_constant(layer.bias.constant, kind)  # kernels compare the two scales
        consumers = graph.consumers()
    return len(graph.ops) < count


def _is_gain(op: ops.Mul) -> bool:
    if op.activation or op.result.dtype != "int8" or not op.result.quantization or op.x.is_constant:
        return False
    is_number = op.y.is_constant and op.y.size == 1 and op.x.shape == op.result.shape
    return is_number and op.y.integers[0] > op.y.quantized.zero_point


def _times(kind: Quantization, factor: float) -> Quantization:
    return Quantization(kind.dtype, kind.scales * factor, kind.zero_points, kind.axis)


def _reach(graph: Graph, product: Op) -> tuple[set[Value], list[tuple[Op, int, int]]] | None:
    """What changes without the product, or None if some reader needs the gain.

    Those are the tensors that lack the gain, and the constants, by op and position, with the power of it that they get.
    """
    scaled, constants = {product.result}, list[tuple[Op, int, int]]()
    for op in (op for op in graph.ops[graph.ops.index(product) :] if not scaled.isdisjoint(op.inputs)):
        positions = [position for position, value in enumerate(op.inputs) if value.quantization]
        others = [position for position in positions if op.inputs[position] not in scaled]
        are_constant = all(op.inputs[position].is_constant for position in others)
        if not all(value.dtype == "int8" and value.quantization for value in op.outputs):
            return None
        is_layer = isinstance(op, ops.Layer) and op.weights.is_constant
        if (is_layer or isinstance(op, ops.Mul)) and others and are_constant:
            constants.append((op, others[0], 1))
            continue
        if isinstance(op, ops.Add | ops.Sub) and are_constant:
            constants += [(op, position, -1) for position in others]
        elif isinstance(op, ops.Mul):
            if not others:  # a square, which would need the gain twice
                return None
        elif others or not (isinstance(op, _LINEAR) or op.tie != Tie.free):
            return None
        if op.activation not in (Activation.none, Activation.relu):
            return None
        scaled.update(op.outputs)
    return (scaled, constants) if scaled.isdisjoint(graph.outputs) else None
