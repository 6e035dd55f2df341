"""A rectifier's input is computed once for each sign, and so rounded only once."""

from dataclasses import replace

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.quantization.quick_forms import speed_up
from edgebake.compiler.quantization.search.loop import apply
from edgebake.compiler.quantization.transforms import TRANSFORMS
from edgebake.compiler.quantization.transforms.channel_segments import find_segments, number_channels
from edgebake.compiler.quantization.transforms.sign_splitting import find_rectifiers
from edgebake.records.quantization import Step
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, first_state, sqnr

SLOPES = {"leaky": 0.02, "positive": np.linspace(0.005, 0.03, 8), "mixed": np.linspace(-0.03, 0.04, 8).round(2)}


def mostly_negative(sketch):
    """Half of its channels reach far below zero, and take up the steps of the others."""
    weights = sketch.random.normal(size=(8, 1, 1, 4))
    weights[::2] = -8 * np.abs(weights[::2])
    return sketch.op(ops.Conv2D, [sketch.x, weights, np.full(8, 0.3)])


def network(writer, slopes):
    y = mostly_negative(sketch := Sketch([1, 8, 8, 4]))
    if writer == "sum":  # of two terms that are exact in 8 bits, so that only the sum is rounded
        sketch = Sketch([1, 8, 8, 8], [1, 8, 8, 8])
        y = sketch.op(ops.Add, ["x", "y"])
    y = sketch.op(ops.Prelu, [y, slopes]) if np.ndim(slopes) else sketch.op(ops.LeakyRelu, [y], {"alpha": slopes})
    if writer == "layer":
        sketch.conv(y, 4)
        return sketch, lambda count: sketch.samples(count, low=0)
    levels = np.arange(-243, 13, dtype="f") / 25, np.arange(256, dtype="f") / 255
    return sketch, lambda count: [[sketch.random.choice(own, (1, 8, 8, 8)) for own in levels] for _ in range(count)]


def split(state):
    (rectifier,) = find_rectifiers(state.model.graph, state.graph)
    return apply(state, Step("sign_splitting", tensors=(rectifier.op.x.name,)))


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("granularity", ["channel", "tensor"])
@pytest.mark.parametrize("slopes", SLOPES)
@pytest.mark.parametrize("writer", ["layer", "sum"])
def test_splitting_lowers_the_error(writer, slopes, granularity, kernels):
    sketch, draw = network(writer, SLOPES[slopes])
    before = first_state(sketch.graph, draw(64), granularity=granularity, method="minmax")
    speed_up(after := split(before).graph, granularity == "channel")
    samples, least = draw(16), 3 if granularity == "channel" else 1  # one scale for all weights adds noise of its own

    assert not {"PRELU", "LEAKY_RELU"} & {op.name for op in after.ops}
    assert sqnr(sketch.graph, after, samples, kernels) > sqnr(sketch.graph, before.graph, samples, kernels) + least


@pytest.mark.parametrize("is_doubled", [False, True])
@pytest.mark.parametrize("slopes", SLOPES)
def test_both_signs_keep_opposite_weights_through_later_steps(slopes, is_doubled):
    sketch, draw = network("layer", SLOPES[slopes])
    state = before = split(first_state(sketch.graph, draw(64), rounding="nearest"))
    if is_doubled:
        (segment,) = find_segments(number_channels(state.graph))
        state = apply(state, Step("channel_doubling", tensors=(segment.name.name,)))
    after, samples = apply(state, Step("layer_reconstruction")).graph, draw(16)
    positive, negative, _ = (op for op in after.ops if isinstance(op, ops.Conv2D))

    assert np.array_equal(positive.weights.constant, -negative.weights.constant)
    assert sqnr(sketch.graph, after, samples) > sqnr(sketch.graph, before.graph, samples) - 0.3


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("bias", [-2, 0, 2])
def test_a_channel_with_faint_weights_changes_no_slope(bias, kernels):
    sketch, draw = network("layer", SLOPES["leaky"])
    layer = sketch.graph.ops[0]
    layer.weights.data[1] *= 1e-12
    layer.bias.data[1] = bias
    before, samples = first_state(sketch.graph, draw(64)), draw(16)

    assert sqnr(sketch.graph, split(before).graph, samples, kernels) > sqnr(sketch.graph, before.graph, samples) + 3


def test_an_input_that_another_op_reads_is_left_alone():
    y = mostly_negative(sketch := Sketch([1, 8, 8, 4]))
    sketch.op(ops.Add, [y, sketch.op(ops.LeakyRelu, [y], {"alpha": 0.1})])
    state = first_state(sketch.graph, sketch.samples(32))

    assert not find_rectifiers(state.model.graph, state.graph)


def test_it_is_proposed_where_it_pays_and_leaves_the_ranking():
    sketch, draw = network("layer", SLOPES["mixed"])
    sketch.conv(sketch.conv(sketch.graph.outputs[0], 128), 128, side=3)  # so that 8 bits save time to spend
    state = first_state(sketch.graph, draw(64))
    (step,) = TRANSFORMS["sign_splitting"].propose(state)
    x = state.model.graph.ops[0].result
    on_a_microcontroller = replace(state, context=replace(state.context, is_bound_by_products=True))

    assert step.tensors == (x.name,)
    assert not list(TRANSFORMS["sign_splitting"].propose(on_a_microcontroller))
    assert apply(state, step).ranking[x] < state.ranking[x] / 4
