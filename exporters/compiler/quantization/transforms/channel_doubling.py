"""Gives the channels that matter most more than 8 bits, with nothing but 8-bit ops.

A layer writes such a channel two to four times, each copy with an offset of its own, so that they round differently.
The next dense layer reads their mean. It is a relative of outlier channel splitting (Zhao et al., 2019). The ranking
says which channels gain most for the latency that they add.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ....records.quantization import Step
from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Op
from ...ir.values import Quantization, Value
from ..costs import op_times
from ..kernel_times import LANES
from ..ranking import LEFT_BY_COPIES, Copies
from ..rounding import LARGEST
from ..search.state import State
from .base import Phase, Transform
from .channel_segments import Numbers, Segment, find_segments, is_dense, kept_channels, number_channels, number_count

_NAME = "channel_doubling"
_MOST_COPIES = 4
_BATCHES = 4  # about so many of them double a wide segment
_LEAST_SHARE = 0.1  # of a segment's mean: a channel that the few probes hardly moved may yet matter


def copy_channels(graph: Graph, copies: Copies) -> Graph:
    """A copy of the graph in which these tensors have each channel so many times. The counts must suit its segments."""
    graph = graph.copy()
    for op in (op for op in graph.ops if op.outputs):
        written = copies.get(op.result)
        if isinstance(op, ops.Layer):
            read = copies.get(op.x) if not isinstance(op, ops.DepthwiseConv2D) else None
            if read is not None:
                _read_means(graph, op, read)
            if written is not None:
                _write_copies(graph, op, written)
        elif isinstance(op, ops.StridedSlice) and op.x in copies and (kept := kept_channels(op)):
            ends = np.cumsum([0, *copies[op.x]])[[kept.start, kept.stop]]
            op.begin, op.end = (
                graph.new_constant([*value.constant[:-1], end], value.dtype)
                for value, end in zip((op.begin, op.end), ends, strict=True)
            )
        elif isinstance(op, ops.Pad) and written is not None:
            *others, (before, after) = op.paddings.constant
            added = [written[:before].sum(), written[len(written) - after :].sum()]
            op.paddings = graph.new_constant([*others, added], op.paddings.dtype)
        elif written is not None:
            for position, value in enumerate(op.inputs):
                if value.is_constant and value.dtype == "int8" and value.rank and value.shape[-1] > 1:
                    op.inputs[position] = graph.new_constant(value.constant.repeat(written, -1), value.quantized)
    for value in (value for op in graph.ops for value in op.outputs if value in copies):
        value.dims = *value.dims[:-1], int(copies[value].sum())
    return graph


def _ranks(counts: np.ndarray) -> np.ndarray:
    """For each copy, how many copies of its channel come before it."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def _read_means(graph: Graph, op: ops.Layer, counts: np.ndarray) -> None:
    """Shares each weight out among its channel's copies, in finer steps where 8 bits have room for those."""
    steps, kind, each = op.weights.constant.astype(np.int16), op.weights.quantized, counts.repeat(counts)
    peaks = (np.abs(steps).reshape(len(kind.scales), -1, len(counts)).max(1) / counts).max(1)
    finer = (LARGEST // np.maximum(peaks, 1)).clip(1, counts.max()).astype(np.int16)
    totals = (steps * finer.reshape(-1, *[1] * (steps.ndim - 1))).repeat(counts, -1)
    # Sign by sign, so that a layer and its negative twin stay each other's opposite.
    shares = np.sign(totals) * ((np.abs(totals) + _ranks(counts).astype(np.int16)) // each.astype(np.int16))
    op.weights = graph.new_constant(shares, Quantization("int8", kind.scales / finer))
    if op.bias:
        _set_bias(graph, op, op.bias.constant * op.bias.quantized.scales.astype(np.float64))


def _write_copies(graph: Graph, op: ops.Layer, counts: np.ndarray) -> None:
    """Spreads the copies evenly over a step. Wider gaps let a nonlinear op that follows round differently too."""
    kind, axis, each = op.weights.quantized, op.output_axis, counts.repeat(counts)
    scales = kind.scales.repeat(counts) if kind.is_per_channel else kind.scales
    steps = op.weights.constant.repeat(counts, axis)
    op.weights = graph.new_constant(steps, Quantization("int8", scales, 0, axis * (scales.size > 1)))
    gaps = (1 if op.activation else np.where(each % 3, 3, 2)) / each * op.result.quantized.scale
    if op.bias:
        real = op.bias.constant * op.bias.quantized.scales.astype(np.float64)
        _set_bias(graph, op, real.repeat(counts) + (_ranks(counts) - (each - 1) / 2) * gaps)
    if isinstance(op, ops.TransposeConv):
        op.output_shape = graph.new_constant([*op.output_shape.constant[:-1], counts.sum()], op.output_shape.dtype)


def _set_bias(graph: Graph, op: ops.Layer, real: np.ndarray) -> None:
    kind = Quantization("int32", op.x.quantized.scales * op.weights.quantized.scales)
    op.bias = graph.new_constant(np.rint(real / kind.scales).clip(1 - 2**31, 2**31 - 1), kind)


@dataclass(frozen=True)
class _Batch:
    """Some more copies in a segment: as many as fill the kernels' lanes."""

    segment: Segment
    channels: np.ndarray  # the number of each new copy's channel
    saved: float  # of the error's power


def _batches(state: State, numbers: Numbers) -> dict[Value, list[_Batch]]:
    """For each segment, its copies in the order of what they save."""
    powers, found = np.zeros(number_count(numbers)), {}
    stored = state.graph.values()
    for value, power in state.ranking.items():
        if value in numbers and power and stored[value.id].quantization:
            parts = state.sensitivities()[value].noises(stored[value.id].quantized.scale)
            parts = parts if len(parts) == len(numbers[value]) and parts.any() else np.ones(len(numbers[value]))
            np.add.at(powers, numbers[value], power * parts / parts.sum())
    for segment in find_segments(numbers):
        own, width = powers[segment.channels], len(segment.channels)
        own = (own + _LEAST_SHARE * own.mean()) / (1 + _LEAST_SHARE)
        saves = np.outer(-np.diff(np.arange(1.0, _MOST_COPIES + 1) ** LEFT_BY_COPIES), own).ravel()
        order, size = np.argsort(-saves, kind="stable"), LANES * math.ceil(width / LANES / _BATCHES)
        picks = np.split(order, range(-width % LANES or size, len(order), size))
        found[segment.name] = [_Batch(segment, segment.channels[each % width], saves[each].sum()) for each in picks]
    return found


class _Costs:
    """The latency that a batch adds, with its bytes as the latency that is as bad."""

    def __init__(self, state: State) -> None:
        self._state, self._times = state, op_times(state.graph)
        self._producers, self._consumers = state.graph.producers(), state.graph.consumers()

    def in_turn(self, batches: list[_Batch]) -> list[float]:
        """The cost of each batch once the earlier ones have been added."""
        added, found = defaultdict[Value, float](float), []
        for batch in batches:
            shares = batch.segment.shares
            readers = (op for value in shares for op in self._consumers[value] if is_dense(op))
            touched = list(dict.fromkeys([*(self._producers[value] for value in shares), *readers]))
            before = sum(self._of(op, added) for op in touched)
            for value, share in shares.items():
                added[value] += share * len(batch.channels)
            found.append(sum(self._of(op, added) for op in touched) - before)
        return found

    def _of(self, op: Op, added: dict[Value, float]) -> float:
        width, wider = op.result.shape[-1], op.result.shape[-1] + added[op.result]
        if not isinstance(op, ops.Layer):
            return self._times[op] * wider / width
        deeper = 1 + added[op.x] / op.x.shape[-1] if is_dense(op) else 1
        time = self._times[op] * math.ceil(wider / LANES) / math.ceil(width / LANES)
        return deeper * (time + self._state.context.as_time(op.weights.size * wider / width))


def _near_the_peak(graph: Graph) -> set[Value]:
    """The tensors whose copies could enlarge a microcontroller's arena, which has to hold the largest op's tensors."""
    tensors = [[value for value in (*op.inputs, *op.outputs) if not value.is_constant] for op in graph.ops]
    sizes = [sum(value.size for value in own) for own in tensors]
    peak = max(sizes, default=0)
    return {value for own, size in zip(tensors, sizes, strict=True) if size * _MOST_COPIES > peak for value in own}


def _propose(state: State) -> Iterator[Step]:
    """The batches that pay by the ranking, and then only the better half of those."""
    costs, by_segment = _Costs(state), _batches(state, number_channels(state.graph)).values()
    offers = [pair for own in by_segment for pair in zip(own, costs.in_turn(own), strict=True)]
    if state.context.is_bound_by_products and not state.context.settings.double_channels:
        crowded = _near_the_peak(state.graph)
        offers = [(batch, cost) for batch, cost in offers if crowded.isdisjoint(batch.segment.shares)]
    taken = [offers[position][0] for position in state.worth_buying((batch.saved, cost) for batch, cost in offers)]
    # A layer between two segments costs more if both grow.
    again = zip((batch.saved for batch in taken), costs.in_turn(taken), strict=True)
    taken = [taken[position] for position in state.worth_buying(again)]
    if offers and not taken and state.context.settings.double_channels:
        taken = [max(offers, key=lambda offer: offer[0].saved / max(offer[1], 1))[0]]
    for count in (count for count in dict.fromkeys([len(taken), len(taken) // 2]) if count):
        yield Step(_NAME, tensors=tuple(batch.segment.name.name for batch in taken[:count]))


def _apply(state: State, step: Step) -> State:
    """A step names a segment once for each of its batches."""
    batches = _batches(state, numbers := number_channels(state.graph))
    counts = np.ones(number_count(numbers), int)
    for name, times in Counter(state.named(step.tensors, list(batches))).items():
        for batch in batches[name][:times]:
            np.add.at(counts, batch.channels, 1)
    copies = {value: counts[own] for value, own in numbers.items() if (counts[own] > 1).any()}
    return replace(state, edited=copy_channels(state.graph, copies), copies=copies)


TRANSFORM = Transform(
    _NAME,
    Phase.integers,
    lambda settings: settings.double_channels,
    _propose,
    _apply,
    usually_helps=True,  # the ranking has predicted that it is worth its price, which a few samples cannot prove
    completed_by="layer_reconstruction",  # the copies of a weight are rounded apart only there
)
