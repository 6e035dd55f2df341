"""Which channels of an integer model can be computed more than once, and in which tensors they then have to be.

A channel that a dense layer writes lives on through sums, activations, pools and concatenations, until other dense
layers read it. It has one number in all those tensors.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Channels, Op
from ...ir.values import Value
from .channel_groups import FIXED, components, keeps_channel_axis

_BY_CHANNEL = (
    *(ops.Add, ops.Sub, ops.Mul, ops.Relu, ops.Relu6, ops.LeakyRelu, ops.Prelu, ops.HardSwish, ops.Logistic),
    *(ops.Tanh, ops.Gelu, ops.Elu, ops.Quantize),
)
Numbers = dict[Value, np.ndarray]  # for each tensor, the number of each of its channels


@dataclass(frozen=True)
class Segment:
    """Channels that travel together. They are named by the first of the narrowest tensors that have them."""

    name: Value
    channels: np.ndarray
    shares: dict[Value, float]  # for each tensor that has them, its channels for each of theirs. That is 1 as a rule


def number_channels(graph: Graph) -> Numbers:
    """Numbers the channels of all activations. Those that cannot have copies get the number FIXED."""
    numbers, count = Numbers(), FIXED + 1
    for value in (value for value in (*graph.inputs, *graph.producers()) if value.rank):
        numbers[value], count = np.arange(count, count + value.shape[-1]), count + value.shape[-1]
    fixed = [*graph.inputs, *graph.outputs, *(value for value in numbers if value.dtype != "int8")]
    pairs = [np.zeros((2, 1), np.int64)]
    for op in graph.ops:
        if op.outputs and op.result in numbers and (found := list(_ties(op, numbers))):
            pairs += [np.stack(np.broadcast_arrays(*pair)) for pair in found]
        else:
            fixed += [*op.inputs, *op.outputs]
    pairs += [np.stack([numbers[value], numbers[value] * FIXED]) for value in fixed if value in numbers]
    labels = components(np.concatenate(pairs, 1), count)
    return {value: labels[own] for value, own in numbers.items()}


def number_count(numbers: Numbers) -> int:
    """How many different numbers there are, with FIXED."""
    return int(max((own.max(initial=FIXED) for own in numbers.values()), default=FIXED)) + 1


def _ties(op: Op, numbers: Numbers) -> Iterator[tuple[np.ndarray, np.ndarray | int]]:
    """Pairs of channels that are the same. There are none if the op cannot take copies."""
    data, result = [value for value in op.inputs if not value.is_constant], numbers[op.result]
    if not all(value in numbers for value in data):
        return
    is_unary = data == op.inputs[:1]
    match op:
        case ops.Layer() if is_dense(op) and data == [op.x]:
            yield result, result if op.bias else FIXED  # the bias sets the copies apart
        case ops.DepthwiseConv2D() if is_unary and op.bias and op.depth_multiplier == 1:
            yield result, numbers[op.x]
        case ops.Concatenation() if data == op.inputs and op.axis % op.result.rank == op.result.rank - 1:
            yield result, np.concatenate([numbers[value] for value in data])
        case ops.Concatenation() if data == op.inputs:
            yield from ((result, numbers[value]) for value in data)
        case ops.StridedSlice() if is_unary and (kept := kept_channels(op)):
            yield result, numbers[op.x][kept]
        case ops.Pad() if is_unary:
            before = op.paddings.constant[-1, 0]
            yield result[before : before + op.x.shape[-1]], numbers[op.x]
        case ops.Mean() if is_unary and keeps_channel_axis(op):
            yield result, numbers[op.x]
        case _ if isinstance(op, _BY_CHANNEL) or (is_unary and op.channels == Channels.pools):
            for own in (numbers[value] for value in data):  # an operand with one channel is broadcast to all
                yield own, result if len(own) == len(result) else FIXED
            if all(len(numbers[value]) != len(result) for value in data):
                yield result, FIXED


def is_dense(op: Op) -> bool:
    """Whether the op is an 8-bit layer in which each channel of the result reads all channels of the input."""
    if not isinstance(op, ops.Layer) or isinstance(op, ops.DepthwiseConv2D) or not op.weights.is_constant:
        return False
    return op.x.shape[-1] == op.weights.shape[-1] and op.weights.dtype == op.x.dtype == "int8"


def kept_channels(op: ops.StridedSlice) -> range | None:
    """The run of channels that a slice keeps. None if it skips channels, or changes the axes."""
    if op.shrink_axis_mask or op.new_axis_mask or op.ellipsis_mask or op.offset or op.strides.size != op.x.rank:
        return None
    last = op.index()[-1]
    return range(op.x.shape[-1])[last] if isinstance(last, slice) and last.step == 1 else None


def find_segments(numbers: Numbers) -> list[Segment]:
    """The segments of the channels that can have copies, in the order of the tensors that name them."""
    order, values = list(numbers), sorted(numbers, key=lambda value: len(numbers[value]))
    owners = np.full(number_count(numbers), -1)
    for position, value in reversed(list(enumerate(values))):
        owners[numbers[value]] = position
    owners[FIXED], counts = -1, defaultdict[int, dict[Value, int]](dict)
    for value in order:
        for owner, count in zip(*np.unique(owners[numbers[value]], return_counts=True), strict=True):
            counts[int(owner)][value] = int(count)
    counts.pop(-1, None)
    found = {}
    for owner, own in counts.items():
        candidates = np.unique(numbers[name := values[owner]])
        channels = candidates[owners[candidates] == owner]
        found[name] = Segment(name, channels, {value: count / len(channels) for value, count in own.items()})
    return [found[value] for value in order if value in found]
