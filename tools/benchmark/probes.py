"""Graphs of one op each, in the shapes and types that the table of kernel times is fitted to."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import Op, Tie
from edgebake.compiler.ir.values import Quantization, Value

# An op with its operands and attributes. A tuple is an input's shape, an array a real constant, and the rest integers.
Case = tuple[type[Op], Sequence[object], Mapping[str, object]]
_PICTURES = (1, 2, 2, 16), (1, 48, 48, 4), (1, 48, 48, 16), (1, 24, 24, 72), (1, 12, 12, 256)
_UNARY = (
    *(ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1, ops.Abs, ops.Gelu, ops.Logistic, ops.Tanh, ops.HardSwish),
    *(ops.Elu, ops.Exp, ops.Log, ops.Sqrt, ops.Rsqrt, ops.Square, ops.Neg, ops.Floor, ops.Quantize, ops.Dequantize),
    *(ops.Softmax, ops.LogSoftmax, ops.L2Normalization, ops.Squeeze),
)
_BINARY = ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Maximum, ops.Minimum, ops.SquaredDifference, ops.Greater, ops.Less


def probes() -> Iterator[tuple[str, Graph]]:
    """Each case in each type for which LiteRT has a kernel, with that type."""
    for shape in _PICTURES:
        for kind, operands, attributes in (*_computations(shape), *_layers(shape), *_movements(shape)):
            for dtype in ("float32", "int8", "int16"):
                if dtype in kind.versions or (dtype == "float32" and kind not in (ops.Quantize, ops.Dequantize)):
                    yield dtype, _graph((kind, operands, attributes), dtype, 0)
            if kind is ops.BatchMatMul:
                yield "int8", _graph((kind, operands, attributes), "int8", -10)


def _real(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.1, 1, shape)


def _computations(x: tuple[int, ...]) -> Iterator[Case]:
    yield from ((kind, [x], {}) for kind in _UNARY)
    yield ops.LeakyRelu, [x], {"alpha": 0.1}
    yield ops.Prelu, [x, _real(x[-1])], {}
    for kind in _BINARY:
        yield kind, [x, x], {}
        yield kind, [x, _real(x[-1])], {}
    for reduction in (ops.Mean, ops.Sum, ops.ReduceMax, ops.ReduceMin):
        yield from ((reduction, [x, axes], {}) for axes in ([1, 2], [3]))
    yield ops.ArgMax, [x, 3], {}
    for pool in (ops.AveragePool2D, ops.MaxPool2D):
        yield pool, [x], {"window": (2, 2), "strides": (2, 2)}
        yield pool, [x], {"window": (3, 3), "is_same": True}
        yield pool, [x], {"window": x[1:3]}
    yield from ((kind, [x, [2 * x[1], 2 * x[2]]], {}) for kind in (ops.ResizeBilinear, ops.ResizeNearestNeighbor))


def _layers(x: tuple[int, ...]) -> Iterator[Case]:
    _, height, width, depth = x
    for side, outputs in ((1, depth), (1, 4 * depth), (3, 32)):
        yield ops.Conv2D, [x, _real(outputs, side, side, depth)], {"is_same": True}
    for side in (1, 3, 5, 7):
        yield ops.DepthwiseConv2D, [x, _real(1, side, side, depth)], {"is_same": True}
    yield ops.DepthwiseConv2D, [x, _real(1, 3, 3, 2 * depth)], {"is_same": True}
    for side, outputs in ((2, 2), (4, 16)):
        operands = [[1, 2 * height, 2 * width, outputs], _real(outputs, side, side, depth), x]
        yield ops.TransposeConv, operands, {"strides": (2, 2), "is_same": True}
    yield from ((ops.FullyConnected, [(rows, 2 * depth), _real(128, 2 * depth)], {}) for rows in (1, 4 * height))
    yield ops.BatchMatMul, [(4, 2 * height, depth), (4, 2 * width, depth)], {"adj_y": True}
    yield ops.BatchMatMul, [(4, 2 * height, 2 * width), (4, 2 * width, depth)], {}


def _movements(x: tuple[int, ...]) -> Iterator[Case]:
    _, height, _, depth = x
    border = [[0, 0], [1, 1], [1, 1], [0, 0]]
    yield from ((kind, [x, border], {}) for kind in (ops.Pad, ops.MirrorPad))
    yield ops.PadV2, [x, border, _real()], {}
    yield ops.Reshape, [x, [-1, depth]], {}
    yield from ((ops.Transpose, [x, order], {}) for order in ([0, 3, 1, 2], [0, 2, 1, 3]))
    yield ops.Tile, [x, [1, 1, 1, 2]], {}
    yield ops.BroadcastTo, [(1, 1, 1, depth), list(x)], {}
    yield from ((kind, [x], {"block_size": 2}) for kind in (ops.SpaceToDepth, ops.DepthToSpace))
    for axis in (1, 3):
        half = [size // 2 if each == axis else size for each, size in enumerate(x)]
        yield from ((ops.Concatenation, [x] * count, {"axis": axis}) for count in (2, 6))
        yield ops.Pack, [x, x], {"axis": axis + 1}
        yield ops.Unpack, [x], {"axis": axis}
        yield ops.Gather, [x, list(range(x[axis]))], {"axis": axis}
        yield ops.Split, [axis, x], {"num_splits": 2}
        yield ops.SplitV, [x, [1, x[axis] - 1], axis], {}
        yield ops.Slice, [x, [0] * 4, half], {}
        yield ops.StridedSlice, [x, [0] * 4, half, [1] * 4], {}
    yield ops.StridedSlice, [x, [0] * 4, list(x), [1, 2, 2, 1]], {}
    yield ops.TopKV2, [(1, height * depth), height], {}


def _graph(case: Case, dtype: str, zero_point: int) -> Graph:
    kind, operands, attributes = case
    builder, is_layer = Builder(Graph()), issubclass(kind, ops.Layer)
    activation = dtype if dtype == "float32" else Quantization(dtype, 0.02, zero_point)

    def value(operand: object) -> Value:
        if isinstance(operand, tuple):
            builder.graph.inputs.append(builder.value(operand, activation))
            return builder.graph.inputs[-1]
        if not isinstance(operand, np.ndarray):
            return builder.constant(np.array(operand))
        return builder.constant(
            operand * 100, Quantization("int8", 0.01) if is_layer and dtype != "float32" else activation
        )

    op = kind(list(map(value, operands)))
    vars(op).update(attributes)
    if isinstance(op, ops.Layer):
        bias = dtype if dtype == "float32" else Quantization("int32" if dtype == "int8" else "int64", 0.02 * 0.01)
        op.bias = builder.constant(np.zeros(op.weights.shape[op.output_axis]), bias)
    builder.graph.outputs = builder.add_all(op)
    if op.result.quantization and op.tie == Tie.free:
        own = Quantization.over(op.result_range) if op.result_range else Quantization(dtype, 0.03)
        op.result.retype(Quantization(dtype, 2**-15) if op.result_range and dtype == "int16" else own)
    return builder.graph
