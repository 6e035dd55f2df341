import math

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.dims import Symbolic
from edgebake.compiler.ir.op import Activation, Origin
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.passes.optimizing import optimize
from edgebake.compiler.quantization.given_scales import adopt_scales

from .sketch import Sketch, forms, noise_for, optimized

LAYERS = {
    "CONV_2D": lambda s, x: s(ops.Conv2D, x, s.noise(4, 3, 3, 1), s.noise(4)),
    "DEPTHWISE_CONV_2D": lambda s, x: s(ops.DepthwiseConv2D, x, s.noise(1, 3, 3, 4), s.noise(4)),
    "TRANSPOSE_CONV": lambda s, x: s(ops.TransposeConv, [1, 8, 8, 4], s.noise(4, 3, 3, 2), x),
    "FULLY_CONNECTED": Sketch.dense,
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_takes_in_the_gain_before_it_and_the_normalization_after_it(name):
    s = Sketch()
    y = LAYERS[name](s, s(ops.Mul, s.input(1, 6, 6, 2), 1 / 6))
    y = s(ops.Add, s.noise(4), s(ops.Div, s(ops.Mul, s(ops.Sub, y, s.noise(1, 1, 1, 4)), s.noise(4)), 3.0))
    assert optimized(s.giving(s(ops.Relu6, y))) == [f"{name}+relu6"]


def test_a_fused_layer_keeps_its_origin():
    s = Sketch()
    s.origin = Origin("stem.conv", "Conv")
    y = s.conv(s.input(1, 4, 4, 2))
    s.origin = Origin("stem.act", "Relu")
    optimize(graph := s.giving(s(ops.Tanh, s(ops.Relu, y))))
    assert (graph.ops[0].origin.module, graph.ops[0].activation) == ("stem.conv", Activation.relu)
    assert graph.ops[0].result.name.startswith("stem.conv/Conv")


@pytest.mark.parametrize(
    "after",
    [
        lambda s, y: [s(ops.Mul, y, s.noise(4, 1))],
        lambda s, y: [s(ops.Add, y, s.noise(2, 1, 1, 1, 4))],
        lambda s, y: [s(ops.Add, y, [0, 1, -math.inf, 2])],
        lambda s, y: [s(ops.Div, y, [0.0, 1, 2, 3])],
        lambda s, y: [s(ops.Mul, y, 3e38)],
        lambda s, y: [s(ops.Sub, s.noise(4), y)],
        lambda s, y: [s(ops.Relu, y), y],
        lambda s, y: [s(ops.Mul, y, 2.0), s(ops.Tanh, y)],
        lambda s, y: [s(ops.Relu, s(ops.Dequantize, s(ops.Quantize, y, into=Quantization("uint8", 0.1, 128))))],
    ],
)
def test_what_a_layer_cannot_take_in_stays(after):
    s = Sketch()
    graph = s.giving(*after(s, s.conv(s.input(1, 6, 6, 2))))
    assert optimized(graph) == forms(graph)


def test_one_channel_is_not_widened_and_nothing_passes_an_activation():
    s = Sketch()
    x = s.input(1, 6, 6, 2)
    assert optimized(s.giving(s(ops.Mul, s.conv(x, 1), s.noise(4)))) == ["CONV_2D", "MUL"]
    assert optimized(s.giving(s(ops.Add, s(ops.Relu, s.conv(x)), -1.0))) == ["CONV_2D+relu", "ADD"]


@pytest.mark.parametrize(("gains", "products", "copies"), [([2.0] * 4, 0, 1), ([2.0, 1.0, 3.0, 4.0], 2, 2)])
def test_shared_weights_are_copied_for_one_gain_only(gains, products, copies):
    s = Sketch()
    y, weights, bias = s.input(1, 4), s.noise(4, 4), s.noise(4)
    for gain in gains:
        y = s(ops.Tanh, s(ops.Mul, s(ops.Add, s(ops.FullyConnected, y, weights, bias), gain), gain))
    assert optimized(s.giving(y)).count("MUL") == products
    optimize(s.graph)
    assert len({op.weights for op in s.graph.ops if isinstance(op, ops.Layer)}) == copies


def test_a_shift_enters_only_a_layer_without_padding_and_only_if_it_is_small():
    s = Sketch()
    x = s.input(1, 6, 6, 2)
    y = s(ops.Add, s(ops.Mul, x, 2.0), 0.5)
    assert optimized(s.giving(s.conv(y))) == optimized(s.giving(s.conv(y, size=1, is_same=True))) == ["CONV_2D"]
    for padding in ({"is_same": True}, {"pads": ((1, 1), (1, 1))}):
        assert optimized(s.giving(s.conv(y, **padding))) == ["MUL", "ADD", "CONV_2D"]
    assert optimized(s.giving(s.conv(y), y)) == ["MUL", "ADD", "CONV_2D"]
    far = s.giving(s.conv(s(ops.Sub, x, 1e6)))
    assert optimized(far, [noise_for(far)[0] + 1e6]) == ["SUB", "CONV_2D"]


def test_dense_layers_take_in_a_layer_normalizations_gains_but_not_those_of_raw_features():
    s = Sketch()
    x = s.input(Symbolic("batch", 1), 3, 8)
    normalized = s(ops.Div, x, s(ops.Sqrt, s(ops.Mean, s(ops.Square, x), [2], keep_dims=True)))
    y = s(ops.Add, s(ops.Mul, normalized, s.noise(8)), s.noise(8))
    graph = s.giving(s.dense(y), s.dense(y))
    assert optimized(graph, noise_for(graph, 2)) == ["SQUARE", "MEAN", "RSQRT", "MUL", *["FULLY_CONNECTED"] * 2]
    assert optimized(s.giving(s.dense(s(ops.Mul, x, s.noise(8))))) == ["MUL", "FULLY_CONNECTED"]


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_reshaped_product_and_its_bias_are_one_dense_layer(is_transposed):
    s = Sketch()
    x = s.input(2, 3, 8)
    y = s(ops.BatchMatMul, s.reshape(x, [6, 8]), s.noise(8, 8), adj_y=is_transposed)
    assert optimized(s.giving(s(ops.Add, s.reshape(y, [2, 3, 8]), s.noise(8)))) == ["FULLY_CONNECTED"]
    assert optimized(s.giving(s.reshape(y, [3, 2, 8]))) == ["FULLY_CONNECTED", "RESHAPE"]
    assert optimized(s.giving(s.reshape(s.dense(s.reshape(x, [4, 12])), [2, 2, 4]))) == ["RESHAPE", "FULLY_CONNECTED"]
    assert optimized(s.giving(s(ops.BatchMatMul, x, s.noise(2, 8, 8), adj_y=is_transposed))) == ["BATCH_MATMUL"]


def test_a_layer_takes_in_what_follows_a_reshape_if_the_channels_stay_last():
    s = Sketch()
    y = s.conv(s.input(1, 1, 4, 2), size=1)
    assert optimized(s.giving(s(ops.Relu, s(ops.Mul, s.reshape(y, [1, 4, 4]), s.noise(4))))) == [
        "CONV_2D+relu",
        "RESHAPE",
    ]
    for shape, gains in (([4, 4], (4, 1)), ([2, 8], (8,)), ([8, 2], (2,))):
        assert optimized(s.giving(s(ops.Mul, s.reshape(y, shape), s.noise(*gains)))) == ["CONV_2D", "RESHAPE", "MUL"]


@pytest.mark.parametrize(
    ("clamps", "wanted"),
    [
        ([(ops.Maximum, 0.0)], ["ADD+relu"]),
        ([(ops.Maximum, 0.0), (ops.Minimum, 6.0)], ["ADD+relu6"]),
        ([(ops.Minimum, 6.0), (ops.Maximum, 0.0)], ["ADD+relu6"]),
        ([(ops.Minimum, 1.0), (ops.Maximum, -1.0)], ["ADD+relu_n1_to_1"]),
        ([(ops.Maximum, 0.0), (ops.Minimum, 1.0)], ["ADD+relu", "MINIMUM"]),
        ([(ops.Minimum, -1.0), (ops.Maximum, 1.0)], ["ADD", "MINIMUM", "MAXIMUM"]),
        ([(ops.Maximum, np.zeros((1, 1)))], ["ADD", "MAXIMUM"]),
    ],
)
def test_clamps_become_activations(clamps, wanted):
    s = Sketch()
    y = s(ops.Add, s.input(64), s.input(64))
    for kind, limit in clamps:
        y = s(kind, y, limit)
    assert optimized(s.giving(y)) == wanted


@pytest.mark.parametrize("zero_point", [0.0, 128.0])
def test_the_quantizer_still_finds_the_scale_of_an_output_in_bytes(zero_point):
    s = Sketch()
    steps = s(ops.Add, s(ops.Round, s(ops.Div, s.dense(s.input(1, 8)), 0.1)), zero_point)
    optimize(graph := s.giving(s(ops.Cast, s(ops.Minimum, s(ops.Maximum, steps, 0.0), 255.0), into="uint8")))
    assert adopt_scales(graph)[graph.ops[0].result] == (-zero_point, 255 - zero_point)


def test_integers_get_no_activation():
    s = Sketch()
    assert optimized(s.giving(s(ops.Maximum, s(ops.Add, s.input(8, dtype="int32"), 1), 0))) == ["ADD", "MAXIMUM"]


def test_a_hard_sigmoid_is_the_gate_that_the_quantizer_knows():
    s = Sketch()
    x = s.input(2, 8)
    optimize(graph := s.giving(s(ops.Mul, s(ops.Relu6, s(ops.Add, 3.0, s(ops.Mul, x, 1.0))), 1 / 6)))
    assert forms(graph) == ["ADD+relu6", "MUL"] and graph.ops[0].y.integers == [3]


def gate(s, x, shift=3.0):
    return s(ops.Minimum, s(ops.Maximum, s(ops.Add, x, shift), 0.0), 6.0)


def gelu(s, x, inside):
    return s(ops.Mul, s(ops.Mul, x, 0.5), s(ops.Add, 1.0, s(ops.Tanh, inside)))


def squares(s, x, axis=1):
    return s(ops.Sum, s(ops.Mul, x, x), [axis], keep_dims=True)


def cubic(s, x, cube, factor=0.044715):
    return s(ops.Mul, s(ops.Add, x, s(ops.Mul, factor, cube)), 0.7978846)


SPELLINGS = [
    ("HARD_SWISH", lambda s, x: s(ops.Div, s(ops.Mul, x, gate(s, x)), 6.0)),
    ("HARD_SWISH", lambda s, x: s(ops.Mul, s(ops.Mul, gate(s, x), 0.1666667), x)),
    ("HARD_SWISH", lambda s, x: s(ops.Mul, s(ops.Mul, x, 1 / 6), gate(s, x))),
    ("HARD_SWISH", lambda s, x: s(ops.Mul, x, s(ops.Mul, gate(s, s(ops.Mul, x, 1.0000002)), 1 / 6))),
    ("GELU", lambda s, x: gelu(s, x, cubic(s, x, s(ops.Pow, x, 3.0)))),
    ("GELU", lambda s, x: gelu(s, x, cubic(s, x, s(ops.Mul, s(ops.Mul, x, x), x)))),
    ("PRELU", lambda s, x: s(ops.Add, s(ops.Mul, s(ops.Minimum, x, 0.0), s.noise(8)), s(ops.Relu, x))),
    ("PRELU", lambda s, x: s(ops.Sub, s(ops.Relu, x), s(ops.Mul, s.noise(8), s(ops.Relu, s(ops.Neg, x))))),
    ("PRELU", lambda s, x: s(ops.Add, s(ops.Relu, x), s(ops.Mul, s.noise(8), s(ops.Relu, s(ops.Mul, x, -1.0))))),
    ("LEAKY_RELU", lambda s, x: s(ops.Maximum, s(ops.Mul, x, 0.1), x)),
    ("L2_NORMALIZATION", lambda s, x: s(ops.Div, x, s(ops.Sqrt, squares(s, x)))),
    ("L2_NORMALIZATION", lambda s, x: s(ops.Mul, x, s(ops.Rsqrt, s(ops.Maximum, squares(s, x), 1e-12)))),
]
LOOKALIKES = [
    lambda s, x: s(ops.Div, s(ops.Mul, x, gate(s, x)), 5.0),
    lambda s, x: s(ops.Div, s(ops.Mul, x, gate(s, x, 2.5)), 6.0),
    lambda s, x: s(ops.Div, s(ops.Mul, s(ops.Tanh, x), gate(s, x)), 6.0),
    lambda s, x: s(ops.Mul, s(ops.Mul, x, gate(s, x)), 1 / 6, activation=Activation.relu),
    lambda s, x: s(ops.Mul, s(ops.Mul, x, gate(s, x)), np.full((2, 1, 1), 1 / 6)),
    lambda s, x: gelu(s, x, cubic(s, x, s(ops.Pow, x, 3.0), 0.04)),
    lambda s, x: s(ops.Sub, s(ops.Mul, s(ops.Minimum, x, 0.0), s.noise(8)), s(ops.Relu, x)),
    lambda s, x: s(ops.Add, s(ops.Mul, s(ops.Minimum, x, 0.0), s.noise(2, 1, 8)), s(ops.Relu, x)),
    lambda s, x: s(ops.Maximum, s(ops.Mul, x, 2.0), x),
    lambda s, x: s(ops.Div, x, s(ops.Sqrt, squares(s, x, 0))),
    lambda s, x: s(ops.Mul, x, s(ops.Rsqrt, s(ops.Maximum, squares(s, x), 1e-3))),
]


@pytest.mark.parametrize(("name", "spell"), SPELLINGS)
def test_a_function_that_is_spelled_out_becomes_one_op(name, spell):
    s = Sketch()
    assert optimized(s.giving(s.dense(spell(s, s.dense(s.input(8, 2), 8))))) == [
        "FULLY_CONNECTED",
        name,
        "FULLY_CONNECTED",
    ]


@pytest.mark.parametrize("spell", LOOKALIKES)
def test_a_function_that_only_looks_alike_does_not(spell):
    s = Sketch()
    assert not {name for name, _ in SPELLINGS} & set(optimized(s.giving(spell(s, s.input(8, 8)))))
