"""Evens out how far a tensor's channels reach, so that the narrow ones get more than a few of its steps."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..tflite.flatbuffer import Graph
from ..tflite.precision import layer_parts, output_axis
from ..tflite.rewriting import Chain, apply
from .activations import IDENTITY, find_activations, self_gate
from .channels import FIXED, Channels, components
from .observer import Observer
from .ranges import observed_tensors
from .subset import Sample

_LARGEST_FACTOR = 32  # a channel that the samples hardly moved may yet fire
_RELU6 = schema.ActivationFunctionType.RELU6
Reaches = dict[int, np.ndarray]  # for each tensor, by sample and channel, the largest magnitude that counts


@dataclass(frozen=True)
class Strength:
    """The powers of a channel's full factor that it gets. Dense weights have to take on what activations lose."""

    depthwise: float
    dense: float
    is_cautious: bool = False  # about channels that rarely fire


def measure_reaches(graph: Graph, samples: list[Sample]) -> Reaches:
    tensors = [tensor for tensor in observed_tensors(graph) if graph.shape(tensor) and 0 not in graph.shape(tensor)]
    observer, activations = Observer(graph, tensors), find_activations(graph)
    peaks: dict[int, list[np.ndarray]] = {tensor: [] for tensor in tensors}
    for sample in samples:
        for tensor, values in observer.observe(sample):
            # NumPy reduces long rows several times as fast as short ones.
            rows = values.reshape(-1, np.prod(values.shape[-2:] if values.ndim > 3 else values.shape[-1:]))
            activation = activations.get(tensor, IDENTITY)
            reach = np.maximum(np.minimum(rows.max(0), activation.high), -np.maximum(rows.min(0), activation.low))
            peaks[tensor].append(reach.reshape(-1, values.shape[-1]).max(0))
    return {tensor: np.array(found) for tensor, found in peaks.items()}


def _likely_reach(peaks: np.ndarray) -> np.ndarray:
    """A channel that only a few samples moved will go further on others."""
    highest, usual = peaks.max(0), np.quantile(peaks, 0.75, axis=0)
    rarity = np.divide(highest, usual, out=np.full_like(highest, 1e3), where=usual > 0)
    return np.minimum(highest * rarity, highest.max())


def uneven_gates(graph: Graph, reaches: Reaches, least: float) -> set[int]:
    """Inputs of SiLUs and hard-swishes whose typical channel is this many times narrower than their widest."""
    consumers = graph.consumers()
    gated = [tensor for tensor in reaches if self_gate(graph, tensor, consumers)]
    return {tensor for tensor in gated if reaches[tensor].max() > least * np.median(reaches[tensor].max(0))}


def equalized(
    graph: Graph, reaches: Reaches, strength: Strength, in_float: Container[int], gates: Container[int]
) -> tuple[Graph, set[int]] | None:
    """The new model, and the MULs in it that belong with the ops `in_float`. None if there is nothing to even out."""
    channels = Channels(graph, in_float, gates)
    factors = _factors(graph, channels, reaches, strength)
    if factors.max() < 1.25:
        return None
    for op in channels.gates:  # the MUL's constant is rounded to 8 bits, so the factors are made to suit it
        numbers = channels.of(op.inputs[0])
        step = 1 / factors[numbers].min() / 255
        factors[numbers] = np.where(numbers == FIXED, 1, 1 / (np.ceil(1 / factors[numbers] / step - 1e-3) * step))
    return _Editor(graph.copy(), channels, factors).edited(in_float)


def _factors(graph: Graph, channels: Channels, reaches: Reaches, strength: Strength) -> np.ndarray:
    reach, room = np.zeros(channels.count), np.full(channels.count, float(_LARGEST_FACTOR))
    power, together, producers = (
        np.full(channels.count, float(strength.depthwise)),
        [np.zeros((2, 1), int)],
        graph.producers(),
    )
    for tensor, peaks in reaches.items():
        if (numbers := channels.of(tensor)).ndim > 1 or not numbers.any():
            continue
        likely = _likely_reach(peaks)
        found = likely if strength.is_cautious else peaks.max(0)
        numbers, op = np.broadcast_to(numbers, found.shape), producers[tensor]
        np.maximum.at(reach, numbers, np.where(numbers == FIXED, 0, found))
        together.append(np.stack([numbers, np.full_like(numbers, numbers.max())])[:, numbers != FIXED])
        if graph.op_name(op) == "RELU6" or getattr(op.builtinOptions, "fusedActivationFunction", None) == _RELU6:
            np.minimum.at(room, numbers, 6 / np.maximum(likely, 1e-9))
    for op in channels.sinks:
        if graph.op_name(op) != "DEPTHWISE_CONV_2D":
            power[channels.of(layer_parts(graph, op)[0])] = strength.dense
    groups, widest = components(np.concatenate(together, 1), channels.count), np.zeros(channels.count)
    np.maximum.at(widest, groups, reach)
    # A channel that never moved has no steps to gain.
    full = np.divide(widest[groups], reach, out=np.ones_like(reach), where=reach > 0)
    return np.minimum(np.minimum(full, _LARGEST_FACTOR**2) ** power, np.maximum(room, 1) ** power.clip(0.9))


class _Editor:
    def __init__(self, graph: Graph, channels: Channels, factors: np.ndarray) -> None:
        self._graph, self._channels, self._factors = graph, channels, factors
        self._ops = {op.outputs[0]: op for op in graph.ops}

    def edited(self, in_float: Container[int]) -> tuple[Graph, set[int]]:
        graph, channels = self._graph, self._channels
        sources, sinks = ({op.outputs[0] for op in ops} for ops in (channels.sources, channels.sinks))
        scaled: dict[tuple[int, bytes, bytes], int] = {}
        for result in sorted(sources | sinks):
            self._scale_layer(self._ops[result], result in sinks, scaled)
        for op in (self._ops[op.outputs[0]] for op in channels.offsets):
            if (factors := self._of(op.outputs[0])).max() > 1:
                op.inputs = [self._scaled(t, factors) if graph.is_constant(t) else t for t in op.inputs]
        gates = {
            op.outputs[0]
            for op in channels.gates
            if np.ptp(self._of(op.inputs[0])) > 0 or self._of(op.inputs[0])[0] > 1
        }
        apply(graph, ["LOGISTIC", "ADD"], self._across_gate, only=lambda _, op: op.outputs[0] in gates)
        added = {self._convert(t, in_float, t in channels.exits) for t in (*channels.entries, *channels.exits)}
        return graph, added - {-1}

    def _of(self, tensor: int) -> np.ndarray:
        """For a tensor whose factors differ only by channel."""
        found = self._factors[self._channels.of(tensor)].astype(np.float32)
        return np.broadcast_to(found.reshape(-1, found.shape[-1])[0], self._graph.shape(tensor)[-1:])

    def _scaled(self, tensor: int, factors: np.ndarray) -> int:
        values = self._graph.constant(tensor) * factors
        twin = self._graph.add_tensor(f"{self._graph.name(tensor)}_{len(self._graph.tensors)}", values.shape, "float32")
        self._graph.set_constant(twin, values)
        return twin

    def _scale_layer(self, op: Any, is_sink: bool, scaled: dict[tuple[int, bytes, bytes], int]) -> None:
        graph = self._graph
        data, weights, bias = layer_parts(graph, op)
        after, before = self._of(op.outputs[0]), self._of(data) if is_sink else np.ones(1, np.float32)
        if after.max() == before.max() == 1:
            return
        if (key := (weights, after.tobytes(), before.tobytes())) not in scaled:
            shape = [-1 if axis == output_axis(graph, op) else 1 for axis in range(len(graph.shape(weights)))]
            scaled[key] = self._scaled(weights, after.reshape(shape) / before)
        changed = {weights: scaled[key]} | ({bias: self._scaled(bias, after)} if bias >= 0 else {})
        op.inputs = [changed.get(tensor, tensor) for tensor in op.inputs]

    def _across_gate(self, chain: Chain, op: Any) -> None:
        x = op.inputs[0]
        gain = chain.constant(1 / self._of(x), "float32")
        op.inputs[0] = chain.emit("MUL", [x, gain], [chain.like(x)], schema.MulOptionsT())
        chain.ops.append(op)

    def _convert(self, tensor: int, in_float: Container[int], is_exit: bool) -> int:
        """Gives the readers on the other side of the border a MUL, and returns its result."""
        graph, factors = self._graph, self._of(tensor)
        if factors.max() == 1:
            return -1
        chain = Chain(graph, producer := graph.producers()[tensor])
        gain = chain.constant(1 / factors if is_exit else factors, "float32")
        result = chain.emit("MUL", [tensor, gain], [chain.like(tensor)], schema.MulOptionsT())
        for op in graph.consumers()[tensor]:
            if (op.outputs[0] in in_float) == is_exit:
                op.inputs = [result if other == tensor else other for other in op.inputs]
        graph.ops.insert(graph.ops.index(producer) + 1, chain.ops[0])
        return result
