"""Ways to damage a good INT8 file. Each picks its place and its size with the generator that it is given."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from edgebake.compiler.tflite.flatbuffer import Graph
from edgebake.compiler.tflite.precision import WEIGHTED

Change = Callable[[np.ndarray], np.ndarray]
_FACTORS = (0.25, 0.5, 0.75, 1.5, 2.0, 4.0)
_STEPS = (-128, -64, -32, -16, 16, 32, 64, 128)


def shuffled_weights(graph: Graph, random: Generator) -> None:
    weights = _layer(graph, random).inputs[1]
    values = graph.constant(weights)
    graph.set_constant(weights, random.permutation(values.ravel()).reshape(values.shape))


def transposed_kernel(graph: Graph, random: Generator) -> None:
    def is_square(op: Any) -> bool:
        shape = graph.shape(op.inputs[1])
        return len(shape) == 4 and shape[1] == shape[2] > 1

    weights = _layer(graph, random, is_square).inputs[1]
    graph.set_constant(weights, graph.constant(weights).swapaxes(1, 2))


def dropped_bias(graph: Graph, random: Generator) -> None:
    def has_bias(op: Any) -> bool:
        return len(op.inputs) == 3 and op.inputs[2] >= 0 and graph.is_constant(op.inputs[2])

    bias = _layer(graph, random, has_bias).inputs[2]
    graph.set_constant(bias, np.zeros_like(graph.constant(bias)))


def dead_filters(graph: Graph, random: Generator) -> None:
    op = _layer(graph, random)
    values = graph.constant(op.inputs[1]).copy()
    filters = np.moveaxis(values, -1 if graph.op_name(op) == "DEPTHWISE_CONV_2D" else 0, 0)
    filters[random.permutation(len(filters))[: max(len(filters) // 4, 1)]] = 0
    graph.set_constant(op.inputs[1], values)


def swapped_layer_inputs(graph: Graph, random: Generator) -> None:
    """In the first layer, this is RGB for BGR."""
    weights = _layer(graph, random, lambda op: graph.shape(op.inputs[1])[-1] > 1, first=random.random() < 0.5).inputs[1]
    graph.set_constant(weights, graph.constant(weights)[..., ::-1])


def wrong_weight_scale(graph: Graph, random: Generator) -> None:
    op, factor = _layer(graph, random), random.choice(_FACTORS)
    for tensor in op.inputs[1:]:  # the bias too, or the runtime refuses the file
        if tensor >= 0 and graph.is_constant(tensor) and len(graph.scales(tensor)):
            graph.tensors[tensor].quantization.scale = graph.scales(tensor) * np.float32(factor)


def swapped_channels(like: np.ndarray, step: float, random: Generator) -> Change:
    if like.shape[axis := _channel_axis(like)] < 2:
        raise LookupError("it has one channel")
    order = np.arange(like.shape[axis])
    first = _busy_channel(like, axis, random)
    second = first + 1 if first + 1 < len(order) else first - 1
    order[[first, second]] = order[[second, first]]
    return lambda values: values.take(order, axis)


def rotated_channels(like: np.ndarray, step: float, random: Generator) -> Change:
    return lambda values: np.roll(values, 1, _channel_axis(like))


def dead_channel(like: np.ndarray, step: float, random: Generator) -> Change:
    axis = _channel_axis(like)
    is_dead = np.arange(like.shape[axis]) == _busy_channel(like, axis, random)
    return lambda values: np.where(is_dead.reshape(-1, *[1] * (-axis - 1)), np.float32(0), values)


def wrong_output_scale(like: np.ndarray, step: float, random: Generator) -> Change:
    factor = np.float32(random.choice(_FACTORS))
    return lambda values: values * factor


def wrong_zero_point(like: np.ndarray, step: float, random: Generator) -> Change:
    offset = np.float32(step * random.choice(_STEPS))
    return lambda values: values + offset


def clipped_output(like: np.ndarray, step: float, random: Generator) -> Change:
    ceiling = np.float32(like.min() + np.ptp(like) * random.choice((0.25, 0.5, 0.75)))
    return lambda values: np.minimum(values, ceiling)


def transposed_output(like: np.ndarray, step: float, random: Generator) -> Change:
    """The same bytes, in another order of axes."""
    return lambda values: np.squeeze(values).T.reshape(values.shape)


def shifted_grid(like: np.ndarray, step: float, random: Generator) -> Change:
    axes = [axis for axis in range(1 - like.ndim, 0) if like.shape[axis] > 1 and axis != _channel_axis(like)]
    if not axes:
        raise LookupError("it has no grid")
    axis, cells = random.choice(axes), random.choice((1, 2, 4))
    return lambda values: np.roll(values, cells, axis)


OF_LAYERS = (shuffled_weights, transposed_kernel, dropped_bias, dead_filters, swapped_layer_inputs, wrong_weight_scale)
# These take one output's values on many samples, and its quantization step. Axes count from the end.
OF_OUTPUTS = (
    swapped_channels,
    rotated_channels,
    dead_channel,
    wrong_output_scale,
    wrong_zero_point,
    clipped_output,
    transposed_output,
    shifted_grid,
)


def _layer(graph: Graph, random: Generator, suits: Callable[[Any], bool] = bool, first: bool = False) -> Any:
    trained = [op for op in graph.ops if graph.op_name(op) in WEIGHTED and graph.is_constant(op.inputs[1])]
    if not (layers := [op for op in trained if graph.dtype(op.inputs[1]) == "int8" and suits(op)]):
        raise LookupError("it has no such layer")
    return layers[0 if first else random.integers(len(layers))]


def _channel_axis(like: np.ndarray) -> int:
    """The shortest that has a choice, but for the samples' axis."""
    axes = [axis for axis in range(1 - like.ndim, 0) if like.shape[axis] > 1]
    if like.ndim == 5 and like.shape[2] == 1:
        return -3  # a map with one channel
    return min(axes, key=lambda axis: like.shape[axis], default=-1)


def _busy_channel(like: np.ndarray, axis: int, random: Generator) -> int:
    """By its share of the output's energy, since damage to a class that never occurs costs nothing."""
    energy = np.square(np.moveaxis(like, axis, 0).reshape(like.shape[axis], -1), dtype=np.float64).sum(1)
    return int(random.choice(len(energy), p=energy / energy.sum()))
