"""Each rule of backpropagation, against finite differences of the op in LiteRT."""

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.quantization.gradients import Backpropagation
from edgebake.compiler.tflite.running import Session
from tests.compiler.quantization.sketch import Sketch

PICTURE, ROW = [1, 5, 6, 4], [1, 1, 1, 4]
STEP = 2e-3


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def case(kind, inputs="x", shapes=(PICTURE,), **attributes):
    return pytest.param(kind, list(inputs), shapes, attributes, id=kind.__name__)


UNARY = (
    ops.Abs,
    ops.Cos,
    ops.Elu,
    ops.Exp,
    ops.Gelu,
    ops.HardSwish,
    ops.Logistic,
    ops.Neg,
    ops.Sin,
    ops.Square,
    ops.Tanh,
)
POSITIVE = ops.Log, ops.Rsqrt, ops.Sqrt
BINARY = ops.Add, ops.Sub, ops.Mul, ops.Div, ops.Maximum, ops.Minimum, ops.SquaredDifference
WINDOWS = [
    {"is_same": True},
    {"is_same": False},
    {"is_same": True, "strides": (2, 2)},
    {"is_same": False, "strides": (2, 3)},
]
CASES = [
    *map(case, (*UNARY, *POSITIVE, ops.Relu, ops.Relu6, ops.LogSoftmax, ops.L2Normalization)),
    case(ops.Softmax, beta=0.5),
    case(ops.LeakyRelu, alpha=0.2),
    case(ops.Prelu, ["x", normal(1, 1, 4)]),
    *(case(kind, "xy", (PICTURE, other)) for kind in BINARY for other in (PICTURE, ROW, [4])),
    case(ops.Mul, "xx"),
    case(ops.Sub, [normal(4), "x"], activation=Activation.relu_n1_to_1),
    case(ops.Pow, ["x", 1.5]),
    *(case(ops.Conv2D, ["x", normal(3, 3, 2, 4), normal(3)], **each) for each in WINDOWS),
    *(case(ops.Conv2D, ["x", normal(3, 1, 1, 4), normal(3)], **each) for each in WINDOWS),
    case(ops.Conv2D, ["x", normal(3, 2, 2, 4), normal(3)], is_same=True, dilations=(2, 3), activation=Activation.relu6),
    *(case(ops.Conv2D, ["x", normal(6, side, side, 2), normal(6)], is_same=True) for side in (1, 3)),
    *(case(ops.DepthwiseConv2D, ["x", normal(1, 3, 3, 4), normal(4)], **each) for each in WINDOWS),
    case(ops.DepthwiseConv2D, ["x", normal(1, 1, 1, 4), normal(4)]),
    case(ops.DepthwiseConv2D, ["x", normal(1, 3, 3, 8), normal(8)], is_same=True),
    case(ops.TransposeConv, [[1, 10, 12, 3], normal(3, 3, 4, 4), "x", normal(3)], strides=(2, 2), is_same=True),
    case(ops.TransposeConv, [[1, 11, 14, 3], normal(3, 3, 4, 4), "x", normal(3)], strides=(2, 2), is_same=False),
    case(ops.FullyConnected, ["x", normal(3, 4), normal(3)], ([5, 4],), activation=Activation.relu),
    case(ops.BatchMatMul, "xy", ([2, 3, 4], [2, 4, 5])),
    case(ops.BatchMatMul, "xy", ([2, 4, 3], [1, 5, 4]), adj_x=True, adj_y=True),
    *(
        case(kind, ["x", [1, 2]], keep_dims=keep)
        for kind in (ops.Mean, ops.Sum, ops.ReduceMax)
        for keep in (True, False)
    ),
    case(ops.ReduceMin, ["x", [-1]]),
    *(case(kind, window=(3, 2), **each) for kind in (ops.AveragePool2D, ops.MaxPool2D) for each in WINDOWS),
    case(ops.ResizeBilinear, ["x", [8, 9]], half_pixel_centers=True),
    case(ops.ResizeBilinear, ["x", [3, 11]], align_corners=True),
    case(ops.ResizeNearestNeighbor, ["x", [10, 9]]),
    case(ops.TopKV2, ["x", 2]),
    case(ops.Reshape, ["x", [6, 20]]),
    case(ops.Transpose, ["x", [0, 3, 1, 2]]),
    case(ops.Concatenation, ["x", normal(1, 5, 6, 2), "y", "x"], (PICTURE, [1, 5, 6, 1]), axis=-1),
    case(ops.SelectV2, [normal(*PICTURE) > 0, "x", "y"], (PICTURE, ROW)),
    case(ops.SelectV2, [normal(4) > 0.5, "x", "y"], (PICTURE, PICTURE)),
    case(ops.Pad, ["x", [[0, 0], [1, 2], [0, 1], [1, 0]]]),
    case(ops.PadV2, ["x", [[0, 0], [1, 2], [0, 1], [0, 0]], 3.0]),
    case(ops.MirrorPad, ["x", [[0, 0], [1, 2], [2, 1], [0, 0]]]),
    case(ops.Slice, ["x", [0, 1, 2, 0], [1, 3, 2, 4]]),
    case(ops.Gather, ["x", [3, 0, 3]], axis=2),
    case(ops.Tile, ["x", [1, 2, 1, 1]]),
    case(ops.DepthToSpace, block_size=2),
]


def gradients_of(graph, sample, seeds):
    everything = [*graph.inputs, *graph.producers()]
    known = dict(zip(everything, Session(graph, everything).run(sample), strict=True))
    return dict(Backpropagation(graph).run(known, seeds))


@pytest.mark.parametrize(("kind", "inputs", "shapes", "attributes"), CASES)
def test_a_gradient_is_the_slope_that_litert_shows(kind, inputs, shapes, attributes):
    sketch = Sketch(*shapes)
    result, random = sketch.op(kind, inputs, attributes), sketch.random
    # Values that are far apart and far from the kinks, so that no difference straddles one.
    sample = [random.permutation(np.linspace(0.31, 7.3, x.size)).reshape(x.shape).astype("f") for x in sketch.inputs]
    sample = [x * (1 - 0.37 * n) - 3.93 * (kind not in (*POSITIVE, ops.Div, ops.Pow)) for n, x in enumerate(sample)]
    seed, session = random.normal(size=result.shape).astype("f"), Session(sketch.graph, threads=1)
    found = gradients_of(sketch.graph, sample, {result: seed})

    for position, x in enumerate(sketch.inputs):
        slopes = np.zeros(x.shape)
        for place in np.ndindex(*x.shape):
            ends = []
            for step in (STEP, -STEP):
                (moved := [each.copy() for each in sample])[position][place] += step
                ends.append(session.run(moved)[0].astype(float))
            slopes[place] = (seed * (ends[0] - ends[1])).sum() / (2 * STEP)
        np.testing.assert_allclose(found[x], slopes, atol=0.02 * np.abs(slopes).max())


def test_gradients_add_up_where_a_tensor_has_several_readers():
    sketch = Sketch([1, 6])
    result = sketch.op(ops.Add, [sketch.op(ops.Mul, ["x", sketch.op(ops.Tanh, ["x"])]), "x"])
    ((x,),) = sketch.samples(1)

    found = gradients_of(sketch.graph, [x], {result: np.ones((1, 6), "f")})[sketch.x]

    np.testing.assert_allclose(found, np.tanh(x) + x / np.cosh(x) ** 2 + 1, rtol=1e-4)


def test_an_op_without_a_rule_passes_on_noise_of_the_same_power():
    sketch = Sketch([1, 4000])
    result = sketch.op(ops.FloorMod, ["x", 0.3])

    found = gradients_of(sketch.graph, sketch.samples(1)[0], {result: np.full((1, 4000), 3, "f")})[sketch.x]

    assert np.square(found).mean() == pytest.approx(9, rel=0.1)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes"),
    [(ops.MaxPool2D, ["x"], {"window": (3, 3), "is_same": True}), (ops.ReduceMax, ["x", [1, 2]], {})],
)
def test_equal_values_share_the_gradient_of_their_maximum(kind, inputs, attributes):
    y = (sketch := Sketch([1, 5, 5, 2])).op(kind, inputs, attributes)

    found = gradients_of(sketch.graph, [np.ones(sketch.x.shape, "f")], {y: np.ones(y.shape, "f")})

    assert found[sketch.x].sum() == pytest.approx(y.size)
