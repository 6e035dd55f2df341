"""Collapsing linear blocks."""

from dataclasses import replace

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.quantization.search.loop import Search, apply
from edgebake.compiler.quantization.transforms.layer_collapsing import TRANSFORM, find_blocks
from edgebake.records.quantization import Rule, Step
from tests.compiler.quantization.sketch import Sketch, first_state, run, sqnr


def separable(sketch, **attributes):
    weights, bias = sketch.random.normal(size=(1, 3, 3, 8)), sketch.random.normal(size=8)
    return sketch.conv(sketch.op(ops.DepthwiseConv2D, ["x", weights, bias], {"is_same": True} | attributes), 8)


def residual(sketch, **attributes):
    sketch.op(ops.Add, [separable(sketch, **attributes), "x"], {"activation": Activation.relu})


def dense(sketch):
    x = sketch.x
    for shape in ((5, 8), (8, 5)):
        x = sketch.op(ops.FullyConnected, [x, sketch.random.normal(size=shape)], {"keep_num_dims": True})
    sketch.op(ops.Add, ["x", x])


def shortcut_around_a_window_without_a_middle(sketch):
    sketch.op(ops.Add, [sketch.conv(sketch.conv(sketch.x, 4, side=2), 8), "x"])


def read_twice(sketch):
    sketch.op(ops.Add, [sketch.conv(inner := sketch.depthwise(sketch.x), 8), inner])


BLOCKS = {
    "separable": (separable, 1),
    "strided": (lambda sketch: separable(sketch, strides=(2, 2)), 1),
    "residual": (residual, 1),
    "dilated residual": (lambda sketch: residual(sketch, dilations=(2, 2)), 1),
    "projection": (lambda sketch: sketch.conv(sketch.conv(sketch.x, 4, side=3), 6, activation=Activation.relu6), 1),
    "dense": (dense, 1),
    "even window": (shortcut_around_a_window_without_a_middle, 2),
    "activation between": (lambda sketch: separable(sketch, activation=Activation.relu), 2),
    "padded second layer": (lambda sketch: sketch.conv(sketch.conv(sketch.x, 4), 4, side=3), 2),
    "read twice": (read_twice, 3),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_the_float_model_keeps_its_outputs_with_fewer_ops(name):
    build, count = BLOCKS[name]
    build(sketch := Sketch([1, 6, 7, 8]))
    before, samples = first_state(sketch.graph, sketch.samples(32)), sketch.samples()
    blocks = find_blocks(before.model.graph, set(before.precisions))

    after = apply(before, Step("layer_collapsing", tensors=tuple(block.first.result.name for block in blocks)))

    assert len(after.model.graph.ops) == count
    np.testing.assert_allclose(run(after.model.graph, samples), run(sketch.graph, samples), atol=1e-4)
    assert sqnr(sketch.graph, after.graph, samples) > 25


def cancelling(**settings):
    """The tensor in the block has a large offset, which the next layer takes away."""
    sketch = Sketch([1, 16, 16, 8])
    sketch.conv(sketch.conv(separable(sketch), 64, side=3), 8, side=3)  # so that the block is a small part of the bytes
    first, second, *_ = sketch.graph.ops
    first.bias.data = np.full(8, 100, "f")
    second.bias.data = -100 * second.weights.constant.sum((1, 2, 3))
    return sketch, first_state(sketch.graph, sketch.samples(64), **settings)


def test_the_search_collapses_a_block_whose_inner_tensor_costs_most():
    sketch, before = cancelling()

    after, samples = Search(before.context, []).run_one(before, TRANSFORM), sketch.samples()

    assert sqnr(sketch.graph, after.graph, samples) > sqnr(sketch.graph, before.graph, samples) + 10


def test_a_microcontroller_gets_no_more_products():
    _, state = cancelling()

    assert list(TRANSFORM.propose(state))
    assert not list(TRANSFORM.propose(replace(state, context=replace(state.context, is_bound_by_products=True))))


def test_an_op_that_a_rule_names_stays():
    _, state = cancelling(rules=[Rule(op="DEPTHWISE_CONV_2D", precision="int8")])

    assert not list(TRANSFORM.propose(state))
