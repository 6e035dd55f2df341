import numpy as np

from edgebake.compiler.ir import ops
from edgebake.compiler.passes.weights import store_weights_as_float16, store_weights_as_int8

from .sketch import Sketch, assert_same_results, forms


def test_float16_restores_a_shared_constant_once():
    s = Sketch()
    weights = s.noise(8, 8)
    graph = s.giving(s(ops.FullyConnected, s(ops.FullyConnected, s.input(2, 8), weights), weights))
    halved = graph.copy()
    assert store_weights_as_float16(halved) and not store_weights_as_float16(halved)
    assert forms(halved) == ["DEQUANTIZE", "FULLY_CONNECTED", "FULLY_CONNECTED"]
    assert_same_results(graph, halved, tolerance=2e-3)


def test_float16_leaves_what_would_become_infinite_or_zero():
    s = Sketch()
    x = s.input(2)
    graph = s.giving(*(s(ops.Mul, x, constant) for constant in ([1.0, -1e9], 1e-12, [0.5, -np.inf])))
    store_weights_as_float16(halved := graph.copy())
    assert forms(halved) == ["MUL", "MUL", "DEQUANTIZE", "MUL"]
    assert_same_results(graph, halved)


def test_int8_keeps_a_faint_channel_beside_a_strong_and_an_empty_one():
    s = Sketch()
    weights = s.random.normal(size=(4, 256)) * [[1e-4], [1], [0], [1e3]]
    y = s(ops.FullyConnected, s.input(16, 256), weights)
    graph = s.giving(*s.add_all(ops.Unpack([y], axis=1)))
    store_weights_as_int8(stored := graph.copy())
    assert stored.ops[0].is_dynamic_range
    assert_same_results(graph, stored, tolerance=0.03)


def test_int8_stores_shared_weights_once():
    s = Sketch()
    weights = s.noise(32, 32)
    graph = s.giving(s(ops.FullyConnected, s(ops.FullyConnected, s.input(2, 32), weights), weights))
    store_weights_as_int8(graph)
    assert graph.ops[0].weights == graph.ops[1].weights != weights


def test_int8_leaves_small_and_infinite_weights():
    s = Sketch()
    masks = s(ops.Gather, np.triu(np.full((32, 32), -np.inf)), s.input(2, dtype="int32"))
    assert not store_weights_as_int8(s.giving(s.dense(s.input(1, 31), 33), masks))
