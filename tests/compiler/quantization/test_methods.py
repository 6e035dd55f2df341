"""Each method, on a graph that has the trouble that it is for."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

from edgebake.compiler.quantization import regions
from edgebake.compiler.quantization.calibration import observe_first
from edgebake.compiler.quantization.correction import corrected
from edgebake.compiler.quantization.doubling import doubled, find_stretches
from edgebake.compiler.quantization.equalization import Strength, equalized, measure_reaches, uneven_gates
from edgebake.compiler.quantization.preparing import prepared
from edgebake.compiler.quantization.rounding import weight_scales
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, quantize, run, sqnr

RELU, UNEVEN = s.ActivationFunctionType.RELU, np.array([1, 1, 1, 1, 1, 1, 1, 25])


def reading_evenly(sketch, x, gains):
    sketch.conv(x, 4)
    weights = sketch.graph.ops[-1].inputs[1]
    sketch.graph.set_constant(weights, sketch.graph.constant(weights) / gains)


def through_depthwise(sketch, x):
    sketch.conv(sketch.depthwise(sketch.conv(x, 8, UNEVEN, RELU), 1 / UNEVEN, RELU), 4)


def through_a_residual_sum(sketch, x):
    reading_evenly(
        sketch, sketch.op("ADD", [sketch.conv(x, 8, UNEVEN), sketch.conv(x, 8, UNEVEN)], s.AddOptionsT()), UNEVEN
    )


def through_a_concatenation(sketch, x):
    parts = [sketch.conv(x, 7, 1, RELU), sketch.conv(x, 1, 25, RELU)]
    reading_evenly(sketch, sketch.op("CONCATENATION", parts, s.ConcatenationOptionsT(3), [[1, 8, 8, 8]]), UNEVEN)


def across_silu(sketch, x):
    y = sketch.conv(x, 8, UNEVEN)
    sketch.conv(sketch.depthwise(sketch.op("MUL", [y, sketch.op("LOGISTIC", [y])], s.MulOptionsT()), 1 / UNEVEN), 4)


def across_hard_swish(sketch, x):
    sketch.conv(sketch.depthwise(sketch.op("HARD_SWISH", [sketch.conv(x, 8, UNEVEN)]), 1 / UNEVEN), 4)


@pytest.mark.parametrize(
    "draw", [through_depthwise, through_a_residual_sum, through_a_concatenation, across_silu, across_hard_swish]
)
def test_equalizing_keeps_the_float_results_and_lowers_the_error(draw):
    sketch = Sketch([1, 8, 8, 4])
    draw(sketch, 0)
    graph, samples = prepared(sketch.graph), sketch.samples()
    reaches = measure_reaches(graph, samples)
    even, _ = equalized(graph, reaches, Strength(1, 0.5), (), uneven_gates(graph, reaches, 3))

    assert sqnr(graph, even, samples) > 90
    assert sqnr(graph, quantize(even, samples), samples) > sqnr(graph, quantize(graph, samples), samples) + 6


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_a_narrow_concatenation_does_not_clip_a_wide_tensor_through_a_pool(kernels):
    sketch = Sketch([1, 8, 8, 4])
    wide = sketch.conv(0, 4)
    pooled = sketch.op("AVERAGE_POOL_2D", [wide], s.Pool2DOptionsT(1, 8, 4, 8, 4), [[1, 2, 1, 4]])
    joined = sketch.op("CONCATENATION", [pooled, pooled], s.ConcatenationOptionsT(3), [[1, 2, 1, 8]])
    sketch.graph.main.outputs = [sketch.conv(wide, 4), joined]
    samples = sketch.samples()

    assert sqnr(sketch.graph, quantize(sketch.graph, samples), samples, kernels) > 33


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("masked", [-1e4, -1e9, np.finfo("f").min, -np.inf])
def test_a_mask_leaves_the_scores_their_steps(masked, kernels):
    sketch = Sketch([1, 1, 6, 4])
    mask = np.triu(np.full((6, 6), masked), 1)
    sketch.op("SOFTMAX", [sketch.op("ADD", [sketch.conv(0, 6), mask], s.AddOptionsT())], s.SoftmaxOptionsT(1.0))
    samples = sketch.samples()
    quantized = quantize(sketch.graph, samples)

    assert sqnr(sketch.graph, quantized, samples, kernels) > 28
    assert not run(quantized, samples, kernels).reshape(-1, 6, 6)[:, mask < 0].any()


def test_bias_correction_undoes_a_shift():
    sketch = Sketch([1, 8, 8, 4])
    sketch.conv(sketch.conv(0, 16, activation=RELU), 4)
    graph, samples = sketch.graph, sketch.samples(low=0.5)
    quantized = quantize(graph, samples)
    first = next(op for op in quantized.ops if quantized.op_name(op) == "CONV_2D").inputs[1]
    quantized.set_constant(first, np.maximum(quantized.constant(first).astype(int) - 2, -127))

    def shift(model):
        return np.abs((run(model, samples) - run(graph, samples)).reshape(-1, 4).mean(0)).max()

    assert shift(corrected(graph, quantized, samples)) < shift(quantized) / 5


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_doubled_channels_round_half_as_coarsely(kernels):
    sketch = Sketch([1, 8, 8, 4])
    reading_evenly(sketch, sketch.conv(0, 8, UNEVEN, RELU), UNEVEN**9)  # the wide channel only takes up steps
    graph, samples = sketch.graph, sketch.samples()
    quantized = quantize(graph, samples)
    (stretch,) = find_stretches(quantized)

    assert sqnr(graph, doubled(quantized, stretch.tensors), samples, kernels) > sqnr(graph, quantized, samples) + 3


@pytest.mark.parametrize("kind", ["DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"])
def test_adaptive_rounding_beats_nearest_on_smooth_inputs(kind):
    sketch = Sketch([1, 8, 8, 8])
    if kind == "TRANSPOSE_CONV":
        inputs = [[1, 16, 16, 4], sketch.random.normal(size=(4, 4, 4, 8)), 0, np.zeros(4)]
        sketch.op(kind, inputs, s.TransposeConvOptionsT(0, 2, 2), [[1, 16, 16, 4]])
    else:
        sketch.depthwise(0)
    graph, weights = sketch.graph, sketch.graph.ops[0].inputs[1]
    samples = [[x / 10 + x[:, :1, :1]] for (x,) in sketch.samples(32)]
    scales = weight_scales(graph.constant(weights), True, 3 * (kind != "TRANSPOSE_CONV"))

    def with_steps(steps):
        (rounded := graph.copy()).set_constant(weights, steps * scales)
        return sqnr(graph, rounded, samples)

    adaptive = observe_first(graph, [(0, sample, False) for sample in samples], True)[1][weights, True]
    assert with_steps(adaptive) > with_steps(np.rint(graph.constant(weights) / scales)) + 1.5


def test_the_regions_around_the_trained_layers():
    sketch = Sketch([1, 8, 8, 4])
    logarithm = sketch.op("LOG", [0])
    gate = sketch.op("LOGISTIC", [sketch.conv(logarithm, 4)])
    size = sketch.op("EXP", [sketch.conv(gate, 4)])

    assert (regions.front(sketch.graph), regions.tail(sketch.graph)) == ({logarithm}, {size})
