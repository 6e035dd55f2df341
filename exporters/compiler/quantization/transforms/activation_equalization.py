"""Activation equalization (Meller et al., 2019): gives each channel the share of its tensor's steps that it deserves.

A layer's weights scale its channels, and the next layer's undo that. A SiLU or a hard-swish has to read its input as it
was, so equalizing one takes a MUL in front of its gate, which is added only where it pays for its latency.
"""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

import numpy as np

from ....records.quantization import Granularity, Precision, Step
from ...ir import ops
from ...ir.builder import Builder
from ...ir.graph import Graph
from ...ir.op import Op
from ...ir.values import Quantization, Value
from ..activations import self_gate
from ..costs import op_cost
from ..kernel_times import lookup_time
from ..search.state import LazySensitivities, State
from .base import Phase, Transform
from .channel_factors import FactorProblem
from .channel_groups import FIXED, ChannelGroups

_NAME = "activation_equalization"
_WORTH_TRYING = 0.05  # of the error's power. The prediction leaves clipping out, so the real gain is often larger


def _problem(state: State, graph: Graph, gated: list[Value]) -> tuple[ChannelGroups, FactorProblem]:
    groups = ChannelGroups(graph, _in_float(state), gated)
    integer = [op for op in graph.ops if state.precisions.get(op.result) == Precision.int8]
    rounded = {value for op in integer for value in (*op.inputs, *op.outputs)}
    per_channel = state.context.settings.granularity == Granularity.channel
    return groups, FactorProblem(graph, groups, state.sensitivities(), rounded, per_channel)


def _in_float(state: State) -> set[Value]:
    return {result for result, precision in state.precisions.items() if precision == Precision.float32}


def _propose(state: State) -> Iterator[Step]:
    """One step, with the gates that pay. None if the channels are even enough as they are."""
    graph, consumers = state.model.graph, state.model.graph.consumers()
    groups, problem = _problem(state, graph, [x for x in graph.producers() if self_gate(x, consumers)])
    members = [groups.of(op.x).ravel() for op in groups.gates]

    def solved(opened: Iterable[int]) -> np.ndarray:
        pinned = np.zeros(groups.count, bool)
        for position in set(range(len(members))).difference(opened):
            pinned[members[position]] = True
        return problem.powers(problem.solve(pinned))

    plain, best = problem.powers(np.ones(groups.count)), solved(())
    total, taken = max(sum(state.ranking.values()), plain.sum()), list[int]()
    if members:
        touched = _sharing_a_group(members, [groups.of(value).ravel() for value in problem.owners])
        gates = np.bincount(np.concatenate(touched), minlength=len(problem.owners))
        saved = (best - solved(range(len(members)))) / np.maximum(gates, 1)  # by each gate that touches a rounding
        offers = zip((saved[own].sum() for own in touched), map(_cost_of_gain, groups.gates), strict=True)
        taken = sorted(state.worth_buying(offers, total - plain.sum() + best.sum()))
        best = solved(taken) if taken else best
    if state.context.settings.equalize or plain.sum() - best.sum() > _WORTH_TRYING * total:
        yield Step(_NAME, tensors=tuple(groups.gates[position].x.name for position in taken))


def _sharing_a_group(numbers: list[np.ndarray], others: list[np.ndarray]) -> list[np.ndarray]:
    """For each array of groups' numbers, the positions of the `others` that have one of its groups."""
    having = defaultdict[int, set[int]](set)
    for position, other in enumerate(others):
        for group in other.tolist():
            having[group].add(position)
    return [np.array(sorted(set().union(*(having[group] for group in set(own.tolist())))), int) for own in numbers]


def _cost_of_gain(gate: Op) -> float:
    """With a gain, a gate and its product are no longer one table. A hard-swish's gate becomes one op with the gain."""
    builder, kind, x = Builder(Graph()), Quantization("int8", 1), gate.x
    scaled = builder.add(ops.Mul([builder.value(x.dims, kind), builder.constant(np.ones(x.shape[-1:]), kind)]))
    builder.add(ops.Mul([scaled, builder.value(x.dims, kind)]))
    return sum(map(op_cost, builder.ops)) - lookup_time(x) * (isinstance(gate, ops.Add) and x.rank == 4)


def _equalize(state: State, step: Step) -> State:
    consumers = (graph := state.model.observed_graph.copy()).consumers()
    gated = state.named(step.tensors, [x for x in graph.producers() if self_gate(x, consumers)])
    groups, problem = _problem(state, graph, gated)
    factors = problem.solve(np.zeros(groups.count, bool))
    for op in groups.gates:  # the MUL's constant is rounded to 8 bits, so the factors are made to suit it
        numbers = groups.of(op.x)
        unit = 1 / factors[numbers].min() / 255
        factors[numbers] = np.where(numbers == FIXED, 1, 1 / (np.ceil(1 / factors[numbers] / unit - 1e-3) * unit))
    factors[groups.products[0]] = factors[groups.products[1:]].prod(0)
    sensitivities = {}
    for value, found in state.sensitivities().items():
        own = factors[groups.of(value)].astype(np.float32)
        sensitivities[value] = found.scaled(own) if own.ndim == 1 and len(own) in (1, len(found.gain)) else found
    added = scale_channels(graph, groups, factors.astype(np.float32), _in_float(state))
    producers, consumers = graph.producers(), graph.consumers()
    for product in (product for product in added if producers[product].x in groups.entries):
        if (x := producers[product].x) in sensitivities:  # now it is the product that is scaled and rounded
            sensitivities[product], sensitivities[x] = sensitivities[x], state.sensitivities()[x]
    # A MUL that was added next to float ops belongs where they do.
    early = {result for result in added if producers[producers[result].x].result in state.front}
    late = {result for result in added - early if all(op.result in state.tail for op in consumers[result])}
    model = replace(state.model, observed_graph=graph, original=state.model.reference)
    regions = state.front | early, state.tail | late, state.in_float | added - early - late
    return State(state.context, model, LazySensitivities(model, state.context, sensitivities), *regions)


TRANSFORM = Transform(
    _NAME,
    Phase.float_model,
    lambda settings: settings.equalize,
    _propose,
    _equalize,
    runs=160,
    usually_helps=True,
    makes_statistics_stale=True,
)


def scale_channels(graph: Graph, groups: ChannelGroups, factors: np.ndarray, in_float: Container[Value]) -> set[Value]:
    """Edits the graph so that each group has its factor. Returns the MULs at the borders of the float ops."""

    def of(value: Value) -> np.ndarray:
        found = factors[groups.of(value)]
        return np.broadcast_to(found.reshape(-1, found.shape[-1])[0], value.shape[-1:])

    def scaled(constant: Value, by: np.ndarray) -> Value:
        return graph.new_constant(constant.constant * by, "float32")

    def multiply(x: Value, gain: np.ndarray, readers: list[Op], neighbour: Op, offset: int) -> Value:
        builder, row = Builder(graph, neighbour.origin, []), in_place_of[neighbour]
        product = builder.add(ops.Mul([x, builder.constant(gain, "float32")]))
        row.insert(row.index(neighbour) + offset, builder.ops[0])
        consumers[x] = [*(op for op in consumers[x] if op not in readers), *builder.ops]
        for op in readers:
            op.inputs = [product if value == x else value for value in op.inputs]
        return product

    producers, consumers, in_place_of = graph.producers(), graph.consumers(), {op: [op] for op in graph.ops}
    shared, added = dict[tuple[Value, bytes, bytes], Value](), set[Value]()
    for layer in dict.fromkeys([*groups.sources, *groups.sinks]):
        after, before = of(layer.result), of(layer.x) if layer in groups.sinks else np.ones(1, np.float32)
        if (after == 1).all() and (before == 1).all():
            continue
        if (key := (layer.weights, after.tobytes(), before.tobytes())) not in shared:
            shape = [-1 if axis == layer.output_axis else 1 for axis in range(layer.weights.rank)]
            shared[key] = scaled(layer.weights, after.reshape(shape) / before)
        layer.weights, layer.bias = shared[key], layer.bias and scaled(layer.bias, after)
    for op in (op for op in groups.offsets if (of(op.result) != 1).any()):
        op.inputs = [scaled(value, of(op.result)) if value.is_constant else value for value in op.inputs]
    for op in (op for op in groups.gates if (of(op.x) != 1).any()):
        multiply(op.x, 1 / of(op.x), [op], op, 0)
    for value in (value for value in (*groups.entries, *groups.exits) if (of(value) != 1).any()):
        is_exit = value in groups.exits
        across = [op for op in consumers[value] if (op.result in in_float) == is_exit]
        added.add(multiply(value, 1 / of(value) if is_exit else of(value), across, producers[value], 1))
    graph.ops[:] = [op for row in in_place_of.values() for op in row]
    return added
