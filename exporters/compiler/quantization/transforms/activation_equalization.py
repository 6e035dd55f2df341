"""Activation equalization (Meller et al., 2019): scales a tensor's narrow channels up, so that they get more steps."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

import numpy as np

from ...ir import ops
from ...ir.builder import Builder
from ...ir.graph import Graph
from ...ir.op import Activation, Op
from ...ir.values import Value
from ...tflite.running import Session
from ..activations import IDENTITY, find_responses, self_gate
from ..ranges import observed_values
from ..running import Arrays
from .channel_groups import FIXED, ChannelGroups, components

_LARGEST_FACTOR = 32  # a channel that the samples hardly moved may yet fire
Peaks = dict[Value, np.ndarray]  # by sample and channel, the largest magnitude that the tensor's reader responds to


@dataclass(frozen=True)
class Strength:
    """The powers of a channel's full factor that it gets. Dense weights have to take on what activations lose."""

    depthwise: float
    dense: float
    is_cautious: bool = False  # about channels that rarely fire


def measure_peaks(graph: Graph, samples: list[Arrays]) -> Peaks:
    """Runs the samples, and returns the peaks of all observed activations."""
    peaks = {value: list[np.ndarray]() for value in observed_values(graph) if value.rank and value.size}
    session, responses = Session(graph, list(peaks)), find_responses(graph)
    for sample in samples:
        for value, array in zip(peaks, session.each(sample), strict=True):
            # NumPy reduces long rows several times as fast as short ones.
            rows = array.reshape(-1, np.prod(array.shape[-2:] if array.ndim > 3 else array.shape[-1:]))
            response = responses.get(value, IDENTITY)
            peak = np.maximum(np.minimum(rows.max(0), response.high), -np.maximum(rows.min(0), response.low))
            peaks[value].append(peak.reshape(-1, array.shape[-1]).max(0))
    return {value: np.array(found) for value, found in peaks.items()}


def uneven_gates(graph: Graph, peaks: Peaks, least: float) -> set[Value]:
    """The inputs of SiLUs and hard-swishes whose typical channel is this many times narrower than their widest."""
    consumers = graph.consumers()
    return {x for x in peaks if self_gate(x, consumers) and peaks[x].max() > least * np.median(peaks[x].max(0))}


def equalize_activations(
    graph: Graph, peaks: Peaks, strength: Strength, in_float: Container[Value], gated: Iterable[Value]
) -> tuple[Graph, set[Value]] | None:
    """An equalized copy, and the MULs in it that belong with the ops `in_float`. None if the channels are even."""
    groups = ChannelGroups(graph := graph.copy(), in_float, gated)
    factors = _factors(graph, groups, peaks, strength)
    if factors.max() < 1.25:
        return None
    for op in groups.gates:  # the MUL's constant is rounded to 8 bits, so the factors are made to suit it
        numbers = groups.of(op.x)
        step = 1 / factors[numbers].min() / 255
        factors[numbers] = np.where(numbers == FIXED, 1, 1 / (np.ceil(1 / factors[numbers] / step - 1e-3) * step))
    return graph, _apply(graph, groups, factors.astype(np.float32), in_float)


def _likely_peak(peaks: np.ndarray) -> np.ndarray:
    """A channel that only a few samples moved will go further on others."""
    highest, usual = peaks.max(0), np.quantile(peaks, 0.75, axis=0)
    rarity = np.divide(highest, usual, out=np.full_like(highest, 1e3), where=usual > 0)
    return np.minimum(highest * rarity, highest.max())


def _factors(graph: Graph, groups: ChannelGroups, peaks: Peaks, strength: Strength) -> np.ndarray:
    """For each group, the factor that takes it towards the widest one with which it shares a tensor."""
    reach, room = np.zeros(groups.count), np.full(groups.count, float(_LARGEST_FACTOR))
    power = np.full(groups.count, float(strength.depthwise))
    together, producers = [np.zeros((2, 1), int)], graph.producers()
    for value, seen in peaks.items():
        if (numbers := groups.of(value)).ndim > 1 or not numbers.any():
            continue
        likely = _likely_peak(seen)
        found = likely if strength.is_cautious else seen.max(0)
        numbers, op = np.broadcast_to(numbers, found.shape), producers[value]
        np.maximum.at(reach, numbers, np.where(numbers == FIXED, 0, found))
        together.append(np.stack([numbers, np.full_like(numbers, numbers.max())])[:, numbers != FIXED])
        if isinstance(op, ops.Relu6) or op.activation == Activation.relu6:
            np.minimum.at(room, numbers, 6 / np.maximum(likely, 1e-9))
    for op in (op for op in groups.sinks if not isinstance(op, ops.DepthwiseConv2D)):
        power[groups.of(op.x)] = strength.dense
    labels, widest = components(np.concatenate(together, 1), groups.count), np.zeros(groups.count)
    np.maximum.at(widest, labels, reach)
    # A channel that never moved has no steps to gain.
    full = np.divide(widest[labels], reach, out=np.ones_like(reach), where=reach > 0)
    return np.minimum(np.minimum(full, _LARGEST_FACTOR**2) ** power, np.maximum(room, 1) ** power.clip(0.9))


def _apply(graph: Graph, groups: ChannelGroups, factors: np.ndarray, in_float: Container[Value]) -> set[Value]:
    """Edits the graph so that each group has its factor. Returns the MULs at the borders of the float ops."""

    def of(value: Value) -> np.ndarray:
        found = factors[groups.of(value)]
        return np.broadcast_to(found.reshape(-1, found.shape[-1])[0], value.shape[-1:])

    def scaled(constant: Value, by: np.ndarray) -> Value:
        return graph.new_constant(constant.constant * by, "float32")

    def multiply(x: Value, gain: np.ndarray, readers: list[Op], neighbour: Op, offset: int) -> Value:
        builder, position = Builder(graph, neighbour.origin, []), graph.ops.index(neighbour) + offset
        product = builder.add(ops.Mul([x, builder.constant(gain, "float32")]))
        graph.ops[position:position] = builder.ops
        for op in readers:
            op.inputs = [product if value == x else value for value in op.inputs]
        return product

    shared, added = dict[tuple[Value, bytes, bytes], Value](), set[Value]()
    for layer in dict.fromkeys([*groups.sources, *groups.sinks]):
        after, before = of(layer.result), of(layer.x) if layer in groups.sinks else np.ones(1, np.float32)
        if after.max() == before.max() == 1:
            continue
        if (key := (layer.weights, after.tobytes(), before.tobytes())) not in shared:
            shape = [-1 if axis == layer.output_axis else 1 for axis in range(layer.weights.rank)]
            shared[key] = scaled(layer.weights, after.reshape(shape) / before)
        layer.weights, layer.bias = shared[key], layer.bias and scaled(layer.bias, after)
    for op in (op for op in groups.offsets if of(op.result).max() > 1):
        op.inputs = [scaled(value, of(op.result)) if value.is_constant else value for value in op.inputs]
    for op in (op for op in groups.gates if np.ptp(of(op.x)) > 0 or of(op.x)[0] > 1):
        multiply(op.x, 1 / of(op.x), [op], op, 0)
    for value in (value for value in (*groups.entries, *groups.exits) if of(value).max() != 1):
        is_exit = value in groups.exits
        across = [op for op in graph.consumers()[value] if (op.result in in_float) == is_exit]
        added.add(multiply(value, 1 / of(value) if is_exit else of(value), across, graph.producers()[value], 1))
    return added
