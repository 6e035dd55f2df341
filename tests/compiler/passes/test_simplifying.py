import numpy as np

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.dims import Symbolic
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.passes.optimizing import optimize

from .sketch import Sketch, forms, noise_for, optimized


def test_constants_are_folded_unless_they_grow_large_or_are_compressed():
    s = Sketch()
    x = s.input(2, 1)
    halves = s.add_all(ops.Split([s.constant(1), s(ops.Exp, s.noise(2, 4))], num_splits=2))
    assert optimized(s.giving(s(ops.Add, x, s(ops.Mul, *halves)))) == ["ADD"]
    assert optimized(s.giving(s(ops.Maximum, x, s(ops.Tile, s.noise(2, 1), [1, 2**20])))) == ["TILE", "MAXIMUM"]
    for stored in (s.constant([1, 2], "float16"), s.constant([1, 2], Quantization("int8", 0.5))):
        assert optimized(s.giving(s(ops.Add, x, s(ops.Dequantize, stored)))) == ["DEQUANTIZE", "ADD"]


def test_dead_code_goes_and_equal_ops_and_constants_merge():
    s = Sketch()
    x = s.input(3)
    s(ops.Log, s(ops.Abs, x))
    first, second = (s(ops.Tanh, s(ops.Mul, x, [1.0, 2.0, 3.0])) for _ in range(2))
    graph = s.giving(s(ops.Add, first, second))
    assert optimized(graph) == ["MUL", "TANH", "ADD"]
    assert optimize(graph) and not optimize(graph)


def test_ops_that_differ_in_an_attribute_a_type_or_a_sign_of_zero_stay_apart():
    s = Sketch()
    x = s.input(3)
    pairs = (
        [s(ops.LeakyRelu, x, alpha=alpha) for alpha in (0.1, 0.2)],
        [s(ops.Cast, s(ops.Cast, x, into=dtype), into="float32") for dtype in ("int32", "bool")],
        [s(ops.Dequantize, s(ops.Quantize, x, into=Quantization("int8", scale))) for scale in (0.1, 0.7)],
        [s(ops.Div, x, zero) for zero in (0.0, -0.0)],
    )
    graph = s.giving(*(s(ops.Concatenation, *pair) for pair in pairs))
    assert optimized(graph) == forms(graph)


def test_opaque_ops_are_never_merged():
    s = Sketch()
    x = s.input(3)
    drawn = [s(ops.Opaque, x, code="Random", is_custom=True, into=s.value([3], "float32")) for _ in range(2)]
    optimize(graph := s.giving(s(ops.Sub, *drawn)))
    assert forms(graph) == ["Random", "Random", "SUB"]


def test_every_output_stays_a_computed_value_of_its_own():
    s = Sketch()
    x = s.input(3)
    y = s(ops.Tanh, x)
    graph = s.giving(s(ops.Mul, x, 1.0), y, s.reshape(y, [3]), s(ops.Tanh, x), s(ops.Exp, s.noise(2)))
    assert optimized(graph) == ["TANH", "MUL", "RESHAPE", "TANH", "EXP"]
    assert optimized(s.giving(s(ops.Add, y, 0.0))) == ["TANH"]


def test_identities_go_unless_they_widen_clamp_or_reverse():
    s = Sketch()
    x = s(ops.Tanh, s.input(2, 2))
    y = s(ops.Cast, s(ops.Sub, s(ops.Mul, 1.0, x), np.zeros((1, 2))), into="float32")
    y = s(ops.Pad, s(ops.Tile, s.slice(s.transpose(y, [0, 1]), 0, 0, 2), [1, 1]), np.zeros((2, 2), int))
    assert optimized(s.giving(s(ops.Concatenation, y))) == ["TANH"]
    for kept in (
        s(ops.Mul, x, np.ones((3, 1, 1))),
        s(ops.Add, x, 0.0, activation=Activation.relu),
        s(ops.Sub, 0.0, x),
        s.transpose(x, [1, 0]),
        s(ops.StridedSlice, x, [0], [0], [-1], begin_mask=1, end_mask=1),
    ):
        assert len(optimized(s.giving(kept))) == 2


def test_a_size_that_only_equals_its_example_is_not_taken_for_fixed():
    s = Sketch()
    x = s(ops.Tanh, s.input(Symbolic("batch", 1), 4))
    graph = s.giving(s(ops.Exp, s.slice(x, 0, 0, 1)), s(ops.Exp, s.transpose(x, [1, 0])))
    assert optimized(graph, noise_for(graph, 3)) == forms(graph)


def test_reshapes_and_transposes_merge():
    s = Sketch()
    x = s.input(2, 3, 4)
    there = s.transpose(x, [1, 2, 0])
    assert optimized(s.giving(s.transpose(there, [0, 2, 1]))) == ["TRANSPOSE"]
    assert optimized(s.giving(s(ops.Exp, s.transpose(there, [2, 0, 1])))) == ["EXP"]
    y = s(ops.Squeeze, s.transpose(s(ops.ExpandDims, s.reshape(x, [6, 4]), 0), [1, 2, 0]))
    assert optimized(s.giving(y)) == ["RESHAPE"]
    assert optimized(s.giving(s.reshape(s(ops.Cast, s.reshape(x, [24]), into="int32"), x.dims))) == ["CAST"]


def test_repeating_is_left_to_broadcasting_where_that_does_the_same():
    s = Sketch()
    x, column, pair = s.input(3, 4), s.input(3, 1), s.input(3, 2)
    tiled = s(ops.Tile, column, [1, 4])
    assert optimized(s.giving(s(ops.Div, x, tiled))) == ["DIV"]
    assert optimized(s.giving(s(ops.Add, tiled, tiled))) == ["TILE", "ADD"]
    assert optimized(s.giving(s(ops.Add, x, s(ops.Tile, pair, [1, 2])))) == ["TILE", "ADD"]


def test_the_body_of_a_loop_is_optimized():
    s, condition, body = Sketch(), Sketch(), Sketch()
    (count, _), (step, state) = ((each.input(dtype="int32"), each.input(1, 4)) for each in (condition, body))
    condition.giving(condition(ops.Less, count, 3))
    body.giving(body(ops.Add, step, 1), body(ops.Relu, body(ops.Add, body.dense(state), body.noise(4))))
    loop = ops.While([s.constant(0), s.input(1, 4)], condition=condition.graph, body=body.graph)
    graph = s.giving(s.add_all(loop)[1])
    assert optimized(graph) == ["WHILE"]
    optimize(graph)
    assert forms(body.graph) == ["ADD", "FULLY_CONNECTED+relu"]
