"""Gives a few tensors a ninth bit, with nothing but 8-bit ops. It is a relative of outlier channel splitting.

A layer writes each channel twice, once a quarter of a step too high and once as much too low, so that the two round
differently. The next dense layer reads their mean. The ranking says which tensors gain most for the latency
that it adds.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ....records.quantization import Step
from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Channels, Op
from ...ir.values import Quantization, Value
from ..costs import op_cost
from ..search.state import State
from .base import Phase, Transform
from .channel_groups import keeps_channel_axis

# The share of the error's power that a doubling saves: 3/4 of the first rounding's, and half of those that follow.
_SAVED = 0.6
_MOST_DOUBLINGS = 2
_BY_CHANNEL = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Relu, ops.Relu6, ops.LeakyRelu, ops.Prelu, ops.HardSwish, ops.Logistic),
    *(ops.Tanh, ops.Gelu, ops.Elu, ops.Quantize, ops.Pad),
)


@dataclass
class Subgraph:
    """Tensors that lie between dense layers, and whose channels only meet their like."""

    first: Value
    values: set[Value]
    cost: float  # the latency that doubling them would add
    size: int  # and the bytes


def find_subgraphs(graph: Graph) -> list[Subgraph]:
    """The subgraphs of an integer model that can be doubled, in the order of their first layers."""
    producers, consumers, seen, found = graph.producers(), graph.consumers(), set[Value](), []
    for start in (op.result for op in graph.ops if _is_dense(op) and op.result not in seen):
        values, waiting, touched, is_closed = set[Value](), [start], set[Op](), True
        while waiting:
            values.add(value := waiting.pop())
            is_closed &= value in producers and value not in graph.outputs and value.dtype == "int8"
            for op in (*consumers[value], *([producers[value]] if value in producers else [])):
                touched.add(op)
                is_closed &= (tied := _tied(op, value)) is not None
                waiting += [other for other in tied or [] if other not in values]
        seen |= values
        if is_closed:
            size = sum(op.weights.size for op in touched if isinstance(op, ops.Layer))
            found.append(Subgraph(start, values, sum(sorted(map(op_cost, touched))), size))
    return found


def _is_dense(op: Op) -> bool:
    if not isinstance(op, ops.Layer) or isinstance(op, ops.DepthwiseConv2D) or not op.weights.is_constant:
        return False
    return op.x.shape[-1] == op.weights.shape[-1] and op.weights.dtype == op.x.dtype == "int8"


def _tied(op: Op, value: Value) -> list[Value] | None:
    """The op's tensors that are doubled if this one is. None if it cannot be."""
    if isinstance(op, ops.Layer) and _is_dense(op):
        return [] if value != op.result or op.bias else None
    data = [each for each in op.inputs if not each.is_constant]
    has_one_width = len({each.shape[-1] if each.rank else 1 for each in (*data, op.result)}) == 1
    match op:
        case ops.DepthwiseConv2D():
            is_possible = has_one_width and data == [op.x] and bool(op.bias)
        case ops.Concatenation():
            is_possible = data == op.inputs
        case ops.StridedSlice():
            is_plain = data == [op.x] and not (op.shrink_axis_mask or op.new_axis_mask or op.ellipsis_mask)
            is_possible = is_plain and op.strides.size == op.x.rank and op.strides.integers[-1] == 1
        case ops.Mean():
            is_possible = keeps_channel_axis(op)
        case _:
            is_possible = has_one_width and (isinstance(op, _BY_CHANNEL) or op.channels == Channels.pools)
    return [*data, op.result] if is_possible else None


def double_channels(graph: Graph, values: set[Value], spacing: float = 1) -> Graph:
    """A copy of the graph in which these values, which are those of whole subgraphs, have each channel twice.

    To double them once more, halve the `spacing` of the two roundings.
    """
    graph = graph.copy()
    for op in graph.ops:
        writes = op.result in values
        if isinstance(op, ops.Layer) and (writes or op.x in values):
            _double_layer(graph, op, op.x in values and not isinstance(op, ops.DepthwiseConv2D), writes, spacing)
        elif writes and isinstance(op, ops.StridedSlice):
            ends = (np.append(v.constant[:-1], 2 * v.constant[-1].clip(-(2**29), 2**29)) for v in (op.begin, op.end))
            op.begin, op.end = (graph.new_constant(each, op.strides.dtype) for each in ends)
        elif writes:
            for position, value in enumerate(op.inputs):
                if value.is_constant and value.dtype == "int8" and value.rank and value.shape[-1] > 1:
                    op.inputs[position] = graph.new_constant(value.constant.repeat(2, -1), value.quantized)
        if writes:
            op.result.dims = *op.result.dims[:-1], 2 * op.result.dims[-1]
    return graph


def _double_layer(graph: Graph, op: ops.Layer, reads: bool, writes: bool, spacing: float) -> None:
    steps, scales, axis = op.weights.constant, op.weights.quantized.scales, op.output_axis
    offsets = op.bias.constant * op.bias.quantized.scales.astype(np.float64) if op.bias else np.zeros(1)
    if reads:
        steps, scales = steps.repeat(2, -1), scales / np.float32(2)
    if writes:
        steps, scales = steps.repeat(2, axis), scales.repeat(2 if scales.size > 1 else 1)
        # Half a step apart either way. The wider gap lets a nonlinear op that follows round differently too.
        gap = (0.25 if op.activation else 0.75) * spacing
        offsets = (offsets[:, None] + np.array([-gap, gap]) * op.result.quantized.scales).ravel()
    op.weights = graph.new_constant(steps, Quantization("int8", scales, 0, axis * (scales.size > 1)))
    if writes and isinstance(op, ops.TransposeConv):
        op.output_shape = graph.new_constant(op.output_shape.constant * [1, 1, 1, 2], op.output_shape.dtype)
    if op.bias:
        kind = Quantization("int32", op.x.quantized.scales * scales)
        op.bias = graph.new_constant(np.rint(offsets / kind.scales).clip(1 - 2**31, 2**31 - 1), kind)


def _propose(state: State) -> Iterator[Step]:
    """The subgraphs that pay by the ranking, and then only the better half of those."""
    offers = []
    for subgraph in find_subgraphs(state.graph):
        power = sum(sorted(state.ranking.get(value, 0) for value in subgraph.values))
        cost = subgraph.cost + state.context.as_time(subgraph.size)
        for earlier in range(_MOST_DOUBLINGS):
            offers.append((subgraph.first.name, power * _SAVED * (1 - _SAVED) ** earlier, cost * 2**earlier))
    taken = state.worth_buying(offer[1:] for offer in offers)
    if offers and not taken and state.context.settings.double_channels:
        taken = [max(range(len(offers)), key=lambda position: offers[position][1] / offers[position][2])]
    for count in (count for count in dict.fromkeys([len(taken), len(taken) // 2]) if count):
        yield Step("channel_doubling", tensors=tuple(offers[position][0] for position in taken[:count]))


def _apply(state: State, step: Step) -> State:
    """A subgraph is named by its first tensor, once for each doubling."""
    subgraphs = find_subgraphs(graph := state.graph)
    firsts = Counter(state.named(step.tensors, [each.first for each in subgraphs]))
    for earlier in range(min(max(firsts.values(), default=0), _MOST_DOUBLINGS)):
        values = {value for each in subgraphs if firsts[each.first] > earlier for value in each.values}
        graph = double_channels(graph, values, 2**-earlier)
    return replace(state, edited=graph)


TRANSFORM = Transform(
    "channel_doubling",
    Phase.integers,
    lambda settings: settings.double_channels,
    _propose,
    _apply,
    usually_helps=True,  # the ranking has predicted that it is worth its price, which a few samples cannot prove
)
