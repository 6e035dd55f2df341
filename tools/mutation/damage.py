"""Ways to damage a good INT8 file. Each picks its place and its size with the generator that it is given."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.values import Quantization

Change = Callable[[np.ndarray], np.ndarray]
_FACTORS = (0.25, 0.5, 0.75, 1.5, 2.0, 4.0)
_STEPS = (-128, -64, -32, -16, 16, 32, 64, 128)


def shuffled_weights(graph: Graph, random: Generator) -> None:
    weights = _layer(graph, random).weights
    weights.data = random.permutation(weights.constant.ravel()).reshape(weights.shape)


def transposed_kernel(graph: Graph, random: Generator) -> None:
    weights = _layer(
        graph, random, lambda op: op.weights.rank == 4 and op.weights.shape[1] == op.weights.shape[2] > 1
    ).weights
    weights.data = weights.constant.swapaxes(1, 2)


def dropped_bias(graph: Graph, random: Generator) -> None:
    bias = _layer(graph, random, lambda op: bool(op.bias and op.bias.is_constant)).bias
    assert bias
    bias.data = np.zeros_like(bias.constant)


def dead_filters(graph: Graph, random: Generator) -> None:
    op = _layer(graph, random)
    op.weights.data = op.weights.constant.copy()
    filters = np.moveaxis(op.weights.data, op.output_axis, 0)
    filters[random.permutation(len(filters))[: max(len(filters) // 4, 1)]] = 0


def swapped_layer_inputs(graph: Graph, random: Generator) -> None:
    """In the first layer, this is RGB for BGR."""
    weights = _layer(graph, random, lambda op: op.weights.shape[-1] > 1, first=random.random() < 0.5).weights
    weights.data = weights.constant[..., ::-1]


def wrong_weight_scale(graph: Graph, random: Generator) -> None:
    op, factor = _layer(graph, random), np.float32(random.choice(_FACTORS))
    for value in filter(None, (op.weights, op.bias)):  # the bias too, or the runtime refuses the file
        if own := value.quantization:
            value.retype(Quantization(own.dtype, own.scales * factor, own.zero_points, own.axis))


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


def _layer(
    graph: Graph, random: Generator, suits: Callable[[ops.Layer], bool] = bool, first: bool = False
) -> ops.Layer:
    trained = [op for op in graph.ops if isinstance(op, ops.Layer) and op.weights.is_constant]
    if not (layers := [op for op in trained if op.weights.dtype == "int8" and suits(op)]):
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
