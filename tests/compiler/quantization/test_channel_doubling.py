"""Channels are copied one by one, through every op that lies between two dense layers."""

from dataclasses import replace

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.quantization.search.loop import apply
from edgebake.compiler.quantization.transforms import TRANSFORMS
from edgebake.compiler.quantization.transforms.channel_segments import find_segments, number_channels
from edgebake.records.quantization import Step
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, first_state, quantize, sqnr, with_copies

RELU = Activation.relu


def channels(sketch, x, start, stop):
    return sketch.op(ops.StridedSlice, [x, [0, 0, 0, start], [*x.shape[:3], stop], [1] * 4])


def depthwise(sketch):
    return sketch.depthwise(sketch.conv(sketch.x, 8, activation=RELU), activation=RELU)


def squeeze_and_excitation(sketch):
    wide = sketch.conv(sketch.x, 8, activation=RELU)
    squeezed = sketch.conv(sketch.op(ops.Mean, [wide, [1, 2]], {"keep_dims": True}), 4, activation=RELU)
    return sketch.op(ops.Mul, [wide, sketch.op(ops.Logistic, [sketch.conv(squeezed, 8, 0.2)])])


def split_and_joined(sketch):
    both = sketch.conv(sketch.x, 8, activation=RELU)
    first, second = channels(sketch, both, 0, 3), channels(sketch, both, -5, 8)
    total = sketch.op(ops.Add, [second, sketch.conv(second, 5, 0.4)])
    return sketch.op(ops.Concatenation, [first, total, second], {"axis": 3})


def padded_shortcut(sketch):
    narrow = sketch.conv(sketch.x, 4)
    padded = sketch.op(ops.Pad, [narrow, [[0, 0], [0, 0], [0, 0], [1, 3]]])
    total = sketch.op(ops.Add, [padded, sketch.conv(narrow, 8, 0.5)])
    return sketch.op(ops.Prelu, [total, np.linspace(-0.5, 0.5, 8)])


def spatial_gate(sketch):
    return sketch.op(ops.Mul, [sketch.conv(sketch.x, 8), sketch.op(ops.Logistic, [sketch.conv(sketch.x, 1)])])


def with_a_branch_that_cannot_be_copied(sketch):
    return sketch.op(ops.Concatenation, [sketch.op(ops.Tanh, ["x"]), sketch.conv(sketch.x, 6)], {"axis": 3})


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize(
    ("draw", "widths"),
    [
        (depthwise, [8]),
        (squeeze_and_excitation, [8, 4]),
        (split_and_joined, [3, 5]),
        (padded_shortcut, [4, 4]),
        (spatial_gate, [8]),
        (with_a_branch_that_cannot_be_copied, [6]),
    ],
)
def test_any_number_of_copies_computes_the_same_with_no_more_noise(draw, widths, kernels):
    sketch = Sketch([1, 8, 8, 4])
    sketch.conv(draw(sketch), 4)
    graph, samples = sketch.graph, sketch.samples()
    quantized = quantize(graph, samples)
    copied = with_copies(quantized, [3, 1, 4, 2])

    assert [len(segment.channels) for segment in find_segments(number_channels(quantized))] == widths
    assert sum(op.result.size for op in copied.ops) > sum(op.result.size for op in quantized.ops)
    assert sqnr(graph, copied, samples, kernels) > sqnr(graph, quantized, samples, kernels) - 0.2


def with_a_few_channels_that_matter(width):
    """Four faint channels carry the result, and the others only take up steps."""
    sketch, gains = Sketch([1, 8, 8, 4]), np.where(np.arange(width) % (width // 4) == 1, 1, 25)
    sketch.conv(sketch.conv(sketch.x, width, gains, RELU), 4)
    sketch.graph.ops[-1].weights.data = sketch.graph.ops[-1].weights.constant * (gains == 1)
    return sketch, gains == 1


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize(("count", "gain"), [(2, 4), (3, 6), (4, 7)])
def test_each_copy_makes_the_steps_finer(count, gain, kernels):
    sketch, _ = with_a_few_channels_that_matter(8)
    quantized = quantize(graph := sketch.graph, samples := sketch.samples())

    assert sqnr(graph, with_copies(quantized, [count]), samples, kernels) > sqnr(graph, quantized, samples) + gain


@pytest.mark.parametrize("granularity", ["channel", "tensor"])
def test_the_copies_go_to_the_channels_that_matter(granularity):
    sketch, matters = with_a_few_channels_that_matter(64)
    state = first_state(sketch.graph, sketch.samples(64), granularity=granularity)
    wide = state.model.graph.ops[0].result
    copied = apply(state, Step("channel_doubling", tensors=(wide.name,)))
    fitted, samples = apply(copied, Step("layer_reconstruction")), sketch.samples()

    assert copied.copies[wide].sum() == 64 + 16
    assert copied.copies[wide][matters].tolist() == [4] * 4
    for better in (copied, fitted):
        assert sqnr(sketch.graph, better.graph, samples) > sqnr(sketch.graph, state.graph, samples) + 3


def test_on_a_microcontroller_the_largest_tensors_get_no_copies_unasked():
    sketch, _ = with_a_few_channels_that_matter(64)
    state = first_state(sketch.graph, sketch.samples(32))

    def proposed(**changes):
        context = replace(state.context, float_latency=10 * state.latency, **changes)
        return list(TRANSFORMS["channel_doubling"].propose(replace(state, context=context)))

    assert proposed() and not proposed(is_bound_by_products=True)
    assert proposed(is_bound_by_products=True, settings=replace(state.context.settings, double_channels=True))


def test_it_buys_copies_only_with_time_that_8_bits_have_saved():
    sketch, _ = with_a_few_channels_that_matter(64)
    state = first_state(sketch.graph, sketch.samples(32))

    def proposed(float_latency):
        with_time = replace(state, context=replace(state.context, float_latency=float_latency))
        return list(TRANSFORMS["channel_doubling"].propose(with_time))

    assert proposed(2 * state.latency)[0].tensors[0] == state.model.graph.ops[0].result.name
    assert not proposed(state.latency / 2)
