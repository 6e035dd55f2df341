"""Removes 8-bit products with one number, by changing what the integers after them stand for."""

import math
from collections.abc import Mapping

from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Activation, Op, Tie
from ..ir.values import Quantization, Value
from ..passes.base import graph_pass
from .bypassing import Bypasses

_LINEAR = ops.Mean, ops.Sum, ops.Quantize
_Constants = list[tuple[Op, int, int]]


@graph_pass(exact=False)
def fold_gains(graph: Graph) -> bool:
    """Moves a gain into the scale of the next weights. No integer changes, unless the MUL had rounded again.

    Before: x ─ MUL by 1 / 6 ─ MAX_POOL_2D ─ CONV_2D
    After:  x ─ MAX_POOL_2D ─ CONV_2D, whose weights have a scale 6 times finer
    """
    if not (products := [op for op in graph.ops if isinstance(op, ops.Mul) and _is_gain(op)]):
        return False
    count, producers, order = len(graph.ops), graph.producers(), {op: place for place, op in enumerate(graph.ops)}
    with Bypasses(graph) as edits:
        for op in products:
            gain = float(op.y.quantized.dequantize(op.y.constant).item())
            x, wanted = op.x, op.result.quantized.with_scale(op.result.quantized.scale / gain)
            ends = zip(wanted.bounds, x.quantized.bounds, strict=True)
            is_same = all(math.isclose(*pair, rel_tol=1e-5) for pair in ends)
            is_free = isinstance(producers.get(x), ops.Add | ops.Sub | ops.Mul) and edits.consumers[x] == [op]
            may_fold = is_same or (is_free and x not in graph.outputs)
            if may_fold and (found := _reach(graph, op, edits.consumers, order)):
                x.quantization = x.quantization if is_same else wanted
                edits.bypass(op)
                _move_gain(graph, op, gain, *found)
    return len(graph.ops) < count


def _move_gain(graph: Graph, product: Op, gain: float, scaled: set[Value], constants: _Constants) -> None:
    for value in scaled - {product.result}:  # an op that ties scales needs them equal to the last bit
        is_tied = value.quantization == product.result.quantization
        value.quantization = product.x.quantization if is_tied else _times(value.quantized, 1 / gain)
    for reader, position, power in constants:
        constant = reader.inputs[position]
        reader.inputs[position] = graph.new_constant(constant.constant, _times(constant.quantized, gain**power))
    for layer in (reader for reader, _, _ in constants if isinstance(reader, ops.Layer)):
        kind = Quantization("int32", layer.x.quantized.scales * layer.weights.quantized.scales)
        layer.bias = layer.bias and graph.new_constant(layer.bias.constant, kind)  # kernels compare the two scales


def _is_gain(op: ops.Mul) -> bool:
    if op.activation or op.result.dtype != "int8" or not op.result.quantization or op.x.is_constant:
        return False
    is_number = op.y.is_constant and op.y.size == 1 and op.x.shape == op.result.shape
    return is_number and op.y.integers[0] > op.y.quantized.zero_point


def _times(kind: Quantization, factor: float) -> Quantization:
    return Quantization(kind.dtype, kind.scales * factor, kind.zero_points, kind.axis)


def _reach(
    graph: Graph, product: Op, consumers: Mapping[Value, list[Op]], order: Mapping[Op, int]
) -> tuple[set[Value], _Constants] | None:
    """What changes without the product, or None if some reader needs the gain.

    Those are the tensors that lack the gain, and the constants, by op and position, with the power of it that they get.
    """
    scaled, constants, waiting = {product.result}, _Constants(), set(consumers[product.result])
    while waiting:
        waiting.remove(op := min(waiting, key=order.__getitem__))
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
        waiting.update(reader for value in op.outputs for reader in consumers[value])
    return (scaled, constants) if scaled.isdisjoint(graph.outputs) else None
