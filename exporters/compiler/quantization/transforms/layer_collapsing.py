"""Collapses linear blocks (Bhardwaj et al., 2022): two layers with no activation between them become one.

The tensor between them is then never rounded. A shortcut around the block goes into the weights as well, as in
structural re-parameterization (Ding et al., 2021). The one layer can have far more weights than the two, so the
ranking says where that pays. In a narrow block it is often the quicker form too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ....records.quantization import Precision, Step
from ...ir import ops
from ...ir.builder import Builder
from ...ir.graph import Graph
from ...ir.op import Op
from ...ir.values import Quantization, Value
from ..activations import only_reader
from ..costs import op_cost
from ..kernels import plain_layers
from ..precisions import ruled
from ..search.state import LazySensitivities, State
from .base import Phase, Transform

_NAME = "layer_collapsing"
_WORTH_TRYING = 0.1  # of the error's power


@dataclass(frozen=True)
class Block:
    """A layer, the pointwise layer that alone reads it, and perhaps the sum that adds the block's input to that."""

    first: ops.Layer
    second: ops.Layer
    shortcut: ops.Add | None

    @property
    def members(self) -> list[Op]:
        """Its ops, in order."""
        return [self.first, self.second, *filter(None, [self.shortcut])]

    def collapsed(self, graph: Graph) -> ops.Layer:
        """The one layer that computes the same. Its constants are new values of `graph`."""
        first, second, last = self.first, self.second, self.members[-1]
        mixing, inner = second.weights.constant.reshape(len(second.weights.constant), -1), first.weights.constant
        weights = inner * mixing[:, None, None] if first.output_axis else np.tensordot(mixing, inner, 1)
        if self.shortcut:
            middle = tuple(side // 2 for side in weights.shape[1:-1])
            weights[:, *middle] += np.eye(len(weights), dtype=np.float32)
        bias = np.zeros(len(weights), np.float32) + (second.bias.constant if second.bias else 0)
        bias += mixing @ first.bias.constant if first.bias else 0
        inputs = [first.x, graph.new_constant(weights, "float32"), graph.new_constant(bias, "float32")]
        layer = replace(second, inputs=inputs, outputs=[last.result])
        layer.activation = last.activation
        if isinstance(first, ops.Convolution) and isinstance(layer, ops.Convolution):
            layer.strides, layer.dilations = first.strides, first.dilations
            layer.pads, layer.is_same = first.pads, first.is_same
        return layer


def find_blocks(graph: Graph, allowed: set[Value]) -> list[Block]:
    """The blocks that can be collapsed, of ops whose results are `allowed`. No two of them share an op."""
    consumers, taken, found = graph.consumers(), set[Op](), []
    # Steps of a recurrence share their weights, and would each get a copy.
    layers = [op for op in plain_layers(graph) if op.result in allowed and len(consumers[op.weights]) == 1]

    def linear_reader(op: Op) -> Op | None:
        reader = only_reader(op.result, consumers, graph.outputs)
        return reader if reader and not op.activation and reader.result in allowed else None

    for first in (op for op in layers if op not in taken):
        if not isinstance(second := linear_reader(first), ops.Layer) or second not in layers:
            continue
        if not _can_follow(second, first):
            continue
        total = linear_reader(second)
        is_shortcut = isinstance(total, ops.Add) and {*total.inputs} == {first.x, second.result}
        shortcut = total if isinstance(total, ops.Add) and is_shortcut and _keeps_places(first, second) else None
        found.append(Block(first, second, shortcut))
        taken.add(second)
    return found


def _can_follow(second: ops.Layer, first: ops.Layer) -> bool:
    """Whether the second layer only mixes the channels at each place of the first one's result."""
    if isinstance(first, ops.FullyConnected) and isinstance(second, ops.FullyConnected):
        return first.x.shape[:-1] == first.result.shape[:-1]
    is_pointwise = isinstance(second, ops.Conv2D) and second.reach == second.strides == (1, 1)
    return is_pointwise and isinstance(first, ops.Convolution) and first.result.shape[:-1] == second.result.shape[:-1]


def _keeps_places(first: ops.Layer, second: ops.Layer) -> bool:
    """Whether the middle of each window is the place that the window writes."""
    if first.x.shape != second.result.shape:
        return False
    if not isinstance(first, ops.Convolution):
        return True
    halves = tuple((reach // 2,) * 2 for reach in first.reach)
    is_odd = all(side % 2 for side in first.weights.shape[1:3])
    return is_odd and first.strides == (1, 1) and tuple(map(tuple, first.effective_pads())) == halves


def _blocks(state: State, graph: Graph) -> list[Block]:
    integer = {result for result, precision in state.precisions.items() if precision == Precision.int8}
    return find_blocks(graph, integer - ruled(state.model.graph, state.context.settings.rules))


def _time_in_8_bits(op: Op) -> float:
    builder, kind = Builder(Graph()), Quantization("int8", 1)

    def twin(value: Value) -> Value:
        return builder.constant(np.zeros(value.shape), kind) if value.is_constant else builder.value(value.dims, kind)

    return op_cost(replace(op, inputs=list(map(twin, op.inputs)), outputs=[twin(op.result)]))


def _propose(state: State) -> Iterator[Step]:
    """One step, with the blocks that pay for their latency and their bytes."""
    context, scratch, offers = state.context, Graph(), dict[str, tuple[float, float]]()
    for block in _blocks(state, state.model.graph):
        layer, members = block.collapsed(scratch), block.members
        if context.is_bound_by_products and layer.multiply_adds() > sum(op.multiply_adds() for op in members):
            continue
        slower = _time_in_8_bits(layer) - sum(map(_time_in_8_bits, members))
        larger = layer.weights.size - block.first.weights.size - block.second.weights.size
        saved = sum(state.ranking.get(op.result, 0) for op in members[:-1])
        offers[block.first.result.name] = saved, slower + context.as_time(larger)
    names = [list(offers)[position] for position in sorted(state.worth_buying(offers.values()))] if offers else []
    if names and sum(offers[name][0] for name in names) > _WORTH_TRYING * sum(state.ranking.values()):
        yield Step(_NAME, tensors=tuple(names))


def _apply(state: State, step: Step) -> State:
    """A block is named by the tensor between its two layers."""
    blocks = _blocks(state, graph := state.model.observed_graph.copy())
    named, added = set(state.named(step.tensors, [block.first.result for block in blocks])), set[Value]()
    replacements = dict[Op, list[Op]]()
    for block in (block for block in blocks if block.first.result in named):
        *earlier, last = block.members
        replacements |= {op: [] for op in earlier} | {last: [layer := block.collapsed(graph)]}
        added.add(layer.weights)
    graph.ops = [new for op in graph.ops for new in replacements.get(op, [op])]
    ids = graph.values()
    # The tensors that are left have the values that they had, so only the new weights need the samples.
    model = state.rounded_model().with_graph(graph, state.context.round_weights(graph, added))
    known = state.sensitivities.known and {v: s for v, s in state.sensitivities.known.items() if v.id in ids}
    return replace(state, model=model, sensitivities=LazySensitivities(model, state.context, known))


TRANSFORM = Transform(_NAME, Phase.float_model, lambda _: None, _propose, _apply, runs=60, usually_helps=True)
