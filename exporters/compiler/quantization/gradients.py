"""Backpropagation through a float graph, in NumPy. It needs only gradients of activations, never those of weights."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op, Tie
from ..ir.values import Value
from ..tflite.running import Session
from .kernels import operands

Tensors = Mapping[Value, np.ndarray]
_TINY = np.float32(1e-12)
# The slope of each function of one operand, from its input x and its result y.
_SLOPES: dict[type[Op], Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    ops.Abs: lambda x, y: np.sign(x),
    ops.Cos: lambda x, y: -np.sin(x),
    ops.Elu: lambda x, y: np.minimum(y + 1, 1),
    ops.Exp: lambda x, y: y,
    ops.Gelu: lambda x, y: (1 + np.tanh(0.851 * x)) / 2 + 0.399 * x * np.exp(-0.5 * x * x),
    ops.HardSwish: lambda x, y: np.where(np.abs(x) < 3, x / 3 + 0.5, x > 0).astype(np.float32),
    ops.Log: lambda x, y: 1 / np.maximum(x, _TINY),
    ops.Logistic: lambda x, y: y * (1 - y),
    ops.Neg: lambda x, y: -np.ones_like(x),
    ops.Rsqrt: lambda x, y: -0.5 * y**3,
    ops.Sin: lambda x, y: np.cos(x),
    ops.Sqrt: lambda x, y: 0.5 / np.maximum(y, np.sqrt(_TINY)),
    ops.Square: lambda x, y: 2 * x,
    ops.Tanh: lambda x, y: 1 - y * y,
}


class Backpropagation:
    """Takes a gradient at a graph's outputs back to every float activation.

    An op without a rule, such as a loop, passes on noise of its result's size. So nothing before it looks harmless.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._sources: dict[Op, list[np.ndarray]] = {}  # for each element that an op moves, where it comes from

    def run(self, known: Tensors, seeds: Tensors) -> Iterator[tuple[Value, np.ndarray]]:
        """Yields each activation with its gradient, the last first. `known` has every value of one forward run.

        The gradient is zero where a fused activation clamps, since no rounding happens there.
        """
        pending = dict(seeds)
        for op in reversed(self._graph.ops):
            if not any(value in pending for value in op.outputs):
                continue
            gradients = [pending.pop(v) if v in pending else np.zeros(v.shape, np.float32) for v in op.outputs]
            if clip := op if isinstance(op, ops.Clip) else ops.CLIPS.get(op.activation):
                (low, high), y = clip.bounds, known[op.result]
                gradients[0] = gradients[0] * (y > low if high == np.inf else (y > low) & (y < high))
            yield from zip(op.outputs, gradients, strict=True)
            with np.errstate(all="ignore"):
                found = list(self._through(op, gradients, known))
            for value, gradient in found:
                if not value.is_constant:
                    gradient = _summed_to(gradient, value.shape)
                    pending[value] = pending[value] + gradient if value in pending else gradient
        yield from pending.items()

    def _through(self, op: Op, gradients: list[np.ndarray], known: Tensors) -> Iterator[tuple[Value, np.ndarray]]:
        def array(value: Value) -> np.ndarray:
            return value.constant if value.is_constant else known[value]

        g, y = gradients[0], known[op.result]
        match op:
            case ops.Layer() if op.weights.is_constant:
                yield op.x, _through_layer(op, g)
            case ops.Clip() | ops.Reshape() | ops.Squeeze() | ops.ExpandDims():
                yield op.x, g.reshape(op.x.shape)
            case ops.Cast() | ops.Quantize() | ops.Dequantize() | ops.Round() | ops.Floor() | ops.Ceil():
                yield op.x, g  # straight through
            case _ if type(op) in _SLOPES:
                yield op.x, g * _SLOPES[type(op)](array(op.x), y)
            case ops.LeakyRelu() | ops.Prelu():
                slope = array(op.y) if isinstance(op, ops.Prelu) else np.float32(op.alpha)
                yield op.x, np.where(array(op.x) > 0, g, g * slope)
            case ops.Add() | ops.Sub() | ops.Mul() | ops.Div() | ops.Extremum() | ops.SquaredDifference():
                for position, value in enumerate(op.inputs):
                    if not value.is_constant:
                        yield value, _through_binary(op, position, g, array(op.x), array(op.y), y)
            case ops.Pow() if op.y.is_constant:
                yield op.x, np.nan_to_num(g * op.y.constant * array(op.x) ** (op.y.constant - 1), posinf=0, neginf=0)
            case ops.BatchMatMul():
                a, b = (
                    array(v).swapaxes(-1, -2) if adj else array(v) for v, adj in ((op.x, op.adj_x), (op.y, op.adj_y))
                )
                for value, adj, found in (
                    (op.x, op.adj_x, g @ b.swapaxes(-1, -2)),
                    (op.y, op.adj_y, a.swapaxes(-1, -2) @ g),
                ):
                    yield value, found.swapaxes(-1, -2) if adj else found
            case ops.Mean() | ops.Sum() | ops.ReduceMax() | ops.ReduceMin() if op.axes.is_constant:
                kept = [1 if axis in op.reduced_axes() else size for axis, size in enumerate(op.x.shape)]
                share = np.full(1, y.size / op.x.size if isinstance(op, ops.Mean) else 1, np.float32)
                if op.tie == Tie.picks:
                    share = (array(op.x) == y.reshape(kept)).astype(np.float32)
                    share /= np.maximum(share.sum(tuple(op.reduced_axes()), keepdims=True), 1)
                yield op.x, np.broadcast_to(g.reshape(kept) * share, op.x.shape)
            case ops.Softmax():
                yield op.x, y * (g - (g * y).sum(-1, keepdims=True)) * np.float32(op.beta)
            case ops.LogSoftmax():
                yield op.x, g - np.exp(y) * g.sum(-1, keepdims=True)
            case ops.L2Normalization():
                length = np.linalg.norm(array(op.x), axis=-1, keepdims=True)
                yield op.x, (g - y * (g * y).sum(-1, keepdims=True)) / np.maximum(length, 1e-6)
            case ops.Pool2D():
                yield op.x, _through_pool(op, g, array(op.x), y)
            case ops.Resize():
                rows, columns = (_resampling(op, axis) for axis in (1, 2))
                yield op.x, columns.T @ (rows.T @ g.reshape(*g.shape[:2], -1)).reshape(len(g), -1, *g.shape[2:])
            case ops.TopKV2():
                np.put_along_axis(found := np.zeros(op.x.shape, np.float32), known[op.outputs[1]], g, -1)
                yield op.x, found
            case ops.Transpose() if op.permutation.is_constant:
                yield op.x, g.transpose(np.argsort(op.permutation.constant % g.ndim))
            case ops.Concatenation():
                ends = np.cumsum([value.shape[op.axis] for value in op.inputs])
                yield from zip(op.inputs, np.split(g, ends[:-1], op.axis), strict=True)
            case ops.Select() | ops.SelectV2() if op.condition.rank in (0, g.ndim):
                yield from ((op.x, g * array(op.condition)), (op.y, g * ~array(op.condition)))
            case _ if op.tie in (Tie.picks, Tie.joins) and operands(op):
                yield from self._through_move(op, gradients, known)
            case _:
                power = sum(float(np.square(each).sum()) for each in gradients)
                for value in (value for value in operands(op) if value.size):
                    noise = np.random.default_rng(value.id).standard_normal(value.shape, np.float32)
                    yield value, noise * (power / value.size) ** 0.5

    def _through_move(self, op: Op, gradients: list[np.ndarray], known: Tensors) -> Iterator[tuple[Value, np.ndarray]]:
        """Runs the op on the numbers of its elements, counted from 1, to see where each result comes from."""
        data = list(dict.fromkeys(operands(op)))
        starts = np.cumsum([1, *(value.size for value in data)])
        indices = [value for value in op.inputs if value not in data and not value.is_constant]
        if not (found := self._sources.get(op)) or indices:
            part = self._graph.excerpt([op], [*data, *indices], op.outputs)
            for constant in (v for v in part.ops[0].inputs if v.is_constant and v.dtype == "float32"):
                constant.data = np.zeros_like(constant.constant)
            numbers = [
                np.arange(v.size, dtype=np.float32).reshape(v.shape) + a for v, a in zip(data, starts, strict=False)
            ]
            moved = Session(part, threads=1).run([*numbers, *(known[value] for value in indices)])
            found = self._sources[op] = [each.astype(np.int32).ravel().clip(0, starts[-1] - 1) for each in moved]
        pairs = zip(found, gradients, strict=True)
        total = np.array([np.bincount(sources, g.ravel(), starts[-1]) for sources, g in pairs], np.float32).sum(0)
        for value, start in zip(data, starts, strict=False):
            yield value, total[start : start + value.size].reshape(value.shape)


def _summed_to(gradient: np.ndarray, shape: list[int]) -> np.ndarray:
    """Undoes broadcasting."""
    if list(gradient.shape) == shape:
        return gradient
    padded = [1] * (gradient.ndim - len(shape)) + shape
    return gradient.sum(tuple(axis for axis, size in enumerate(padded) if size == 1)).reshape(shape)


def _through_binary(op: Op, position: int, g: np.ndarray, a: np.ndarray, b: np.ndarray, y: np.ndarray) -> np.ndarray:
    own, other = (b, a) if position else (a, b)
    match op:
        case ops.Mul():
            return g * other
        case ops.Div():
            return -g * y / b if position else g / b
        case ops.Extremum():
            return g * (own == y)
        case ops.SquaredDifference():
            return 2 * g * (own - other)
    return -g if position and isinstance(op, ops.Sub) else g


def _taps(op: ops.Windowed, kernel: list[int], counts: list[int]) -> Iterator[tuple[int, int, tuple[slice, ...]]]:
    """For each tap of a kernel, the slice of the padded picture that it reads in so many windows."""
    dilations = op.dilations if isinstance(op, ops.Convolution) else (1, 1)
    for tap in np.ndindex(*kernel):
        along = zip(tap, dilations, op.strides, counts, strict=True)
        yield tap[0], tap[1], (slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in along))


def _padded(op: ops.Windowed, shape: list[int]) -> tuple[np.ndarray, tuple[slice, ...]]:
    """Zeros for a picture of this shape with room for the op's padding, and the slice that is the picture."""
    (top, _), (left, _) = op.effective_pads()
    room = [
        shape[0],
        *(size + reach + stride for size, reach, stride in zip(shape[1:3], op.reach, op.strides, strict=True)),
    ]
    return np.zeros([*room, shape[3]], np.float32), np.s_[:, top : top + shape[1], left : left + shape[2]]


def _through_layer(op: ops.Layer, g: np.ndarray) -> np.ndarray:
    weights, rows = op.weights.constant, g.reshape(-1, g.shape[-1])
    if not isinstance(op, ops.Windowed) or (
        op.reach == op.strides == (1, 1) and weights.shape[3] == op.x.shape[3] and not op.output_axis
    ):
        return (rows @ weights.reshape(len(weights), -1)).reshape(op.x.shape)
    if isinstance(op, ops.TransposeConv):
        padded, inside = _padded(op, op.result.shape)
        padded[inside] = g
        taps = _taps(op, op.weights.shape[1:3], op.x.shape[1:3])
        return np.sum([padded[window] @ weights[:, row, column] for row, column, window in taps], 0)
    padded, inside = _padded(op, op.x.shape)
    groups = op.x.shape[3] if op.output_axis else op.x.shape[3] // weights.shape[3]
    for row, column, window in _taps(op, op.weights.shape[1:3], op.result.shape[1:3]):
        tap = weights[:, row, column]
        if op.output_axis:
            found = g * tap[0] if groups == g.shape[3] else (g * tap[0]).reshape(*g.shape[:3], groups, -1).sum(-1)
        else:
            found = rows.reshape(len(rows), groups, -1).swapaxes(0, 1) @ tap.reshape(groups, -1, tap.shape[1])
            found = found.swapaxes(0, 1).reshape(*g.shape[:3], -1)
        padded[window] += found
    return padded[inside]


def _through_pool(op: ops.Pool2D, g: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    (padded, inside), picture = _padded(op, op.x.shape), _padded(op, op.x.shape)[0]
    windows = [window for *_, window in _taps(op, list(op.window), op.result.shape[1:3])]
    if isinstance(op, ops.MaxPool2D):
        picture[...], picture[inside] = -np.inf, x
        counted = [picture[window] == y for window in windows]  # in a flat area all are the largest, and share it
    else:
        picture[inside] = 1
        counted = [picture[window] for window in windows]
    g = g / np.maximum(sum(each.astype(np.float32) for each in counted), 1)
    for window, each in zip(windows, counted, strict=True):
        padded[window] += g * each
    return padded[inside]


def _resampling(op: ops.Resize, axis: int) -> np.ndarray:
    """The matrix that takes one axis of the input to that of the result. The op itself works it out."""
    before, after, part = op.x.shape[axis], op.result.shape[axis], Graph()
    part.inputs, part.outputs = ([part.new_value([1, size, 1, before], "float32")] for size in (before, after))
    part.ops = [replace(op, inputs=[*part.inputs, part.new_constant([after, 1], "int32")], outputs=part.outputs)]
    return Session(part, threads=1).run([np.eye(before, dtype=np.float32)[None, :, None]])[0][0, :, 0]
