"""Each op's ONNX form, against LiteRT's kernel for that op."""

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import DEFINITIONS, Activation
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.onnx.writer.network import Dialect
from edgebake.compiler.onnx.writer.writing import to_onnx
from edgebake.compiler.passes.padding import choose_padding
from edgebake.compiler.tflite.running import Session
from edgebake.records.errors import StageError

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


class Fixed:
    """A float constant. An array is an input of the graph, and a list or a number is an int32 constant."""

    def __init__(self, data):
        self.data = np.float32(data)


def counting(function):
    """A graph that takes a counter and a tensor."""
    graph = Graph()
    graph.inputs = [graph.new_value((), "int32"), graph.new_value(X.shape, "float32")]
    graph.outputs = function(Builder(graph), *graph.inputs)
    return graph


def example(kind, *operands, into=None, **attributes):
    return kind, operands, into, attributes


def kinds(names):
    return [getattr(ops, name) for name in names.split()]


X, Y, ROW = normal(1, 6, 4, 8) * 3, normal(1, 6, 4, 8), normal(8)
INTEGERS, BIAS, KERNEL = np.int32(X * 9), Fixed(normal(8)), Fixed(normal(8, 3, 3, 8))
BOXES = np.float32([[0, 0, 4, 4], [0, 1, 4, 4], [5, 5, 6, 6], [8, 8, 9, 9]])
UNEVEN, AROUND = ((2, 0), (1, 1)), [[0, 0], [1, 2], [2, 0], [0, 0]]
FUNCTIONS = "Abs Ceil Cos Elu Exp Floor Gelu HardSwish Logistic Neg Relu Relu0To1 Relu6 ReluN1To1 Round Sign Sin Square"
ORDERINGS = "Equal Greater GreaterEqual Less LessEqual Maximum Minimum NotEqual"
EXAMPLES = [
    *(example(kind, X) for kind in kinds(f"{FUNCTIONS} Tanh L2Normalization LogSoftmax")),
    *(example(kind, abs(X)) for kind in kinds("Log Rsqrt Sqrt")),
    *(example(kind, X, ROW) for kind in kinds("Add Div FloorDiv FloorMod Mul Prelu SquaredDifference Sub")),
    *(example(kind, X.round(), ROW.round()) for kind in kinds(ORDERINGS)),
    *(example(kind, INTEGERS, 3) for kind in kinds("BitwiseXor FloorDiv FloorMod RightShift")),
    *(example(kind, X > 0, Y > 0) for kind in kinds("LogicalAnd LogicalOr")),
    *(example(kind, X, [1, -1]) for kind in kinds("Mean ReduceMax ReduceMin ReduceProd Sum")),
    *(example(kind, X > 0, [2], keep_dims=True) for kind in kinds("ReduceAll ReduceAny")),
    *(example(kind, X, 1) for kind in kinds("ArgMax ArgMin ExpandDims")),
    *(example(kind, X[0], [2, 0, 2, 1, 1, 0], 3) for kind in ops.SegmentReduction.__subclasses__()),
    *(example(kind, X, window=(3, 2), strides=(2, 1), is_same=True) for kind in kinds("AveragePool2D MaxPool2D")),
    *(example(kind, X, block_size=2) for kind in kinds("DepthToSpace SpaceToDepth")),
    *(example(kind, X, Y, axis=-2) for kind in kinds("Concatenation Pack")),
    *(
        example(kind, X, [9, 7], **{option: True} if option else {})
        for kind in kinds("ResizeBilinear ResizeNearestNeighbor")
        for option in ("", "align_corners", "half_pixel_centers")
    ),
    *(example(ops.MirrorPad, X, AROUND, is_symmetric=is_symmetric) for is_symmetric in (False, True)),
    example(ops.AddN, X, Y, Y),
    example(ops.Atan2, X, Y),
    example(ops.BatchMatMul, X, Y, adj_y=True),
    example(ops.BatchToSpaceNd, normal(4, 3, 2, 5), [2, 2], [[1, 0], [0, 1]]),
    example(ops.BroadcastTo, ROW, [2, 3, 8]),
    example(ops.Cast, X, into="int32"),
    example(ops.Conv2D, X, KERNEL, BIAS, pads=UNEVEN, strides=(2, 1), activation=Activation.relu6),
    example(ops.Conv2D, X, Fixed(normal(8, 3, 3, 4)), BIAS, is_same=True, dilations=(2, 1)),
    example(ops.Cumsum, X, 1, exclusive=True, reverse=True),
    example(ops.DepthwiseConv2D, X, Fixed(normal(1, 3, 3, 16)), Fixed(normal(16)), pads=UNEVEN),
    example(ops.EmbeddingLookup, np.int32([3, 0]), Fixed(normal(4, 5))),
    example(ops.Fill, [2, 3], normal()),
    example(ops.FullyConnected, X, Fixed(normal(5, 8)), keep_num_dims=True),
    example(ops.FullyConnected, X, Fixed(normal(8, 32)), BIAS, activation=Activation.relu),
    example(ops.Gather, X, [[3, 0], [1, 1]], axis=2),
    example(ops.GatherNd, X, [[0, 5], [0, 2]]),
    example(ops.Gelu, X, approximate=True),
    example(ops.LeakyRelu, X, alpha=0.2),
    example(ops.LocalResponseNormalization, X, radius=2, bias=1, alpha=0.1, beta=0.75),
    example(ops.LogicalNot, X > 0),
    example(ops.NonMaxSuppressionV4, BOXES, np.float32([0.5, 0.9, 0.7, 0.1]), 3, Fixed(0.5), Fixed(0.2)),
    example(ops.OneHot, np.int32([[2, -1], [0, 1]]), 3, Fixed(5), Fixed(-1), axis=1),
    example(ops.Pad, X, AROUND),
    example(ops.PadV2, X, AROUND, Fixed(-2)),
    example(ops.Pow, abs(X), ROW),
    example(ops.Reshape, X, [12, -1]),
    example(ops.ReverseV2, X, [1, 2]),
    example(ops.Select, X[0, :, 0, 0] > 0, X[0], Y[0]),
    example(ops.SelectV2, ROW > 0, X, Y),
    example(ops.Slice, X, [0, 1, 0, 2], [1, -1, 2, 3]),
    example(ops.Softmax, X, beta=0.5),
    example(ops.SpaceToBatchNd, X, [2, 3], [[0, 0], [1, 1]]),
    example(ops.Split, 3, X, num_splits=2),
    example(ops.SplitV, X, [1, -1, 2], 1),
    example(ops.Squeeze, X),
    example(ops.StridedSlice, X, [0, -1, 3, 1], [1, 0, 0, 7], [1, 1, -2, 3], shrink_axis_mask=2, end_mask=4),
    example(ops.StridedSlice, X, [0, 0, 2], [0, 0, 5], [1, 1, 1], ellipsis_mask=1, new_axis_mask=2),
    example(ops.Tile, X, [2, 1, 3, 1]),
    example(ops.TopKV2, X, 3),
    example(ops.Transpose, X, [3, 1, 0, 2]),
    example(ops.TransposeConv, [1, 12, 8, 8], KERNEL, X, BIAS, strides=(2, 2), is_same=True),
    example(ops.TransposeConv, [1, 11, 7, 8], KERNEL, X, BIAS, strides=(2, 2), pads=UNEVEN),
    example(ops.Unpack, X, axis=-2),
    example(
        ops.While,
        np.array(1, np.int32),
        X,
        condition=counting(lambda b, turn, _: [b.add(ops.Less([turn, b.constant(4)]))]),
        body=counting(lambda b, turn, x: [b.add(ops.Add([turn, b.constant(1)])), b.add(ops.Sin([x]))]),
    ),
]
WITHOUT_EXAMPLE = dict.fromkeys((ops.Quantize, ops.Dequantize), "they come in pairs, which have a test of their own")


def graph_of(kind, operands, into, attributes):
    graph = Graph()
    builder, values = Builder(graph), []
    for operand in operands:
        if isinstance(operand, np.ndarray):
            graph.inputs.append(graph.new_value(operand.shape, operand.dtype.name, f"x{len(values)}"))
            values.append(graph.inputs[-1])
        else:
            values.append(builder.constant(*(operand.data, "float32") if isinstance(operand, Fixed) else (operand,)))
    op = kind(values, **attributes)
    graph.outputs = [builder.add(op, into)] if into else builder.add_all(op)
    return graph


def assert_as_in_litert(graph, inputs):
    found = evaluate(to_onnx(graph), inputs).values()
    choose_padding(graph)
    for ours, theirs in zip(found, Session(graph).run(inputs), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol=1e-5, atol=1e-5)


def test_every_definition_has_an_example_or_a_reason():
    assert set(DEFINITIONS.values()) - {kind for kind, *_ in EXAMPLES} == WITHOUT_EXAMPLE.keys()


@pytest.mark.parametrize("case", EXAMPLES, ids=lambda case: case[0].builtin)
def test_an_op_gives_what_litert_gives(case):
    assert_as_in_litert(graph_of(*case), [x for x in case[1] if isinstance(x, np.ndarray)])


def test_quantizing_and_dequantizing_round_as_in_litert():
    graph = graph_of(*example(ops.Quantize, X, into=Quantization("int8", 0.03, -5)))
    graph.outputs = [Builder(graph).add(ops.Dequantize(graph.outputs))]

    assert_as_in_litert(graph, [X])


def test_an_op_without_an_onnx_form_is_refused_by_name():
    graph = graph_of(*example(ops.Abs, X))
    graph.ops = [ops.Opaque(graph.inputs, outputs=graph.outputs, code="SVDF")]
    graph.outputs[0].name = "block.3/Add"

    with pytest.raises(StageError, match=r"The SVDF at block\.3/Add cannot be written as ONNX"):
        to_onnx(graph)


@pytest.mark.parametrize("approximate", [False, True])
def test_gelu_is_spelled_out_for_a_reader_of_older_opsets(approximate):
    graph = graph_of(*example(ops.Gelu, X, approximate=approximate))

    model = to_onnx(graph, dialect=Dialect(has_gelu=False))

    assert model.opset_import[0].version == 17
    np.testing.assert_allclose(*evaluate(model, [X]).values(), Session(graph).run([X])[0], atol=1e-5)


@pytest.mark.parametrize(
    ("shapes", "axis", "written"), [([(2, 5, 3), (2, 1, 3)], 1, 2), ([(1, 2, 9), (1, 3, 9)], 1, 1)]
)
def test_long_tables_can_be_joined_as_pictures(shapes, axis, written):
    parts = [normal(*shape) for shape in shapes]

    model = to_onnx(graph_of(*example(ops.Concatenation, *parts, axis=axis)), dialect=Dialect(joins_rows_in_4d=True))

    assert [node.attribute[0].i for node in model.graph.node if node.op_type == "Concat"] == [written]
    np.testing.assert_equal(*evaluate(model, parts).values(), np.concatenate(parts, axis))


def test_equal_integers_are_stored_once_for_each_scale():
    builder = Builder(graph := Graph())
    graph.inputs = [x := builder.value([1, 8], Quantization("int8", 0.1))]
    for scale in (0.01, 0.02, 0.02):
        x = builder.add(ops.Mul([x, builder.constant(100, Quantization("int8", scale))]))
    graph.outputs = [x]

    model = to_onnx(graph)

    stored = {tensor.name for tensor in model.graph.initializer}
    read = {tuple(node.input[:2]) for node in model.graph.node if node.input[0] in stored}
    assert len(read) == len({name for name, _ in read}) == 2
