"""Each transform, on a graph that has the trouble that it is for."""

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.op import Activation, Origin
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.quantization import regions
from edgebake.compiler.quantization.activations import self_gate
from edgebake.compiler.quantization.calibration import observe_and_round
from edgebake.compiler.quantization.plans import check_steps
from edgebake.compiler.quantization.rounding import weight_scales
from edgebake.compiler.quantization.samples import Sample
from edgebake.compiler.quantization.search.loop import apply
from edgebake.compiler.quantization.search.objective import OutputError
from edgebake.compiler.quantization.transforms import TRANSFORMS
from edgebake.compiler.quantization.transforms.channel_groups import components
from edgebake.compiler.quantization.transforms.layer_reconstruction import reconstruct_layers
from edgebake.compiler.quantization.transforms.range_refinement import refine_ranges
from edgebake.compiler.quantization.transforms.weight_equalization import equalize_weights
from edgebake.records.quantization import Rule, Step
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, calibrated, first_state, quantize, run, sqnr

RELU, UNEVEN = Activation.relu, np.array([1, 1, 1, 1, 1, 1, 1, 25])


def reading_evenly(sketch, x, gains):
    sketch.conv(x, 4)
    weights = sketch.graph.ops[-1].weights
    weights.data = (weights.constant / gains).astype("f")


def through_depthwise(sketch, x):
    sketch.conv(sketch.depthwise(sketch.conv(x, 8, UNEVEN, RELU), 1 / UNEVEN, RELU), 4)


def through_a_residual_sum(sketch, x):
    reading_evenly(sketch, sketch.op(ops.Add, [sketch.conv(x, 8, UNEVEN), sketch.conv(x, 8, UNEVEN)]), UNEVEN)


def through_a_concatenation(sketch, x):
    parts = [sketch.conv(x, 7, 1, RELU), sketch.conv(x, 1, 25, RELU)]
    reading_evenly(sketch, sketch.op(ops.Concatenation, parts, {"axis": 3}), UNEVEN)


def across_silu(sketch, x):
    y = sketch.conv(x, 8, UNEVEN)
    sketch.conv(sketch.depthwise(sketch.op(ops.Mul, [y, sketch.op(ops.Logistic, [y])]), 1 / UNEVEN), 4)


def across_hard_swish(sketch, x):
    sketch.conv(sketch.depthwise(sketch.op(ops.HardSwish, [sketch.conv(x, 8, UNEVEN)]), 1 / UNEVEN), 4)


def through_relu6(sketch, x):
    reading_evenly(sketch, sketch.conv(x, 8, UNEVEN / 40, Activation.relu6), UNEVEN)


def equalized(sketch, samples=None, **settings):
    """The states before and after, with a MUL at every gate."""
    before = first_state(sketch.graph, samples or sketch.samples(64), equalize=True, **settings)
    consumers = before.model.graph.consumers()
    gated = tuple(x.name for x in before.model.graph.producers() if self_gate(x, consumers))
    return before, apply(before, Step("activation_equalization", tensors=gated))


def factors_of_first_layer(before, after):
    old, new = (state.model.graph.ops[0].weights.constant for state in (before, after))
    return (new / old).reshape(len(old), -1)[:, 0]


@pytest.mark.parametrize(
    "draw",
    [through_depthwise, through_a_residual_sum, through_a_concatenation, across_silu, across_hard_swish, through_relu6],
)
def test_equalizing_keeps_the_float_results_and_lowers_the_error(draw):
    sketch = Sketch([1, 8, 8, 4])
    draw(sketch, sketch.x)
    (before, after), samples = equalized(sketch), sketch.samples()

    assert sqnr(sketch.graph, after.model.graph, samples) > 90
    assert sqnr(sketch.graph, after.graph, samples) > sqnr(sketch.graph, before.graph, samples) + 6


def test_equalizing_turns_round_the_channels_that_reach_the_other_way():
    sketch = Sketch([1, 8, 8, 4])
    weights = np.abs(sketch.random.normal(size=(8, 1, 1, 4))) * np.reshape([1, -1] * 4, (-1, 1, 1, 1))
    sketch.conv(sketch.op(ops.Conv2D, ["x", weights, np.zeros(8)]), 4)
    before, after = equalized(sketch, sketch.samples(64, low=0))
    old, new = (state.graph.values()[state.model.graph.ops[0].result.id].quantized for state in (before, after))

    assert np.sign(factors_of_first_layer(before, after)).tolist() == [1, -1] * 4
    assert sqnr(sketch.graph, after.model.graph, sketch.samples()) > 90
    assert abs(old.zero_point) < 64 and new.zero_point == -128


def test_equalizing_leaves_alone_a_channel_that_a_relu6_clamps():
    sketch = Sketch([1, 8, 8, 4])
    reading_evenly(sketch, sketch.conv(sketch.x, 8, UNEVEN / 4, Activation.relu6), UNEVEN)
    before, after = equalized(sketch)
    factors = factors_of_first_layer(before, after)

    assert factors[-1] == 1 < factors[:-1].min()
    assert sqnr(sketch.graph, after.model.graph, sketch.samples()) > 90


def with_shared_weights(sketch):
    first = sketch.conv(sketch.x, 8, UNEVEN, RELU)
    _, weights, bias = sketch.graph.ops[-1].inputs
    second = sketch.op(ops.Conv2D, [sketch.op(ops.Tanh, ["x"]), weights, bias], {"activation": RELU})
    ends = []
    for each in (first, second):
        reading_evenly(sketch, each, UNEVEN)
        ends += sketch.graph.outputs
    sketch.graph.outputs = ends


def with_shared_weights_and_a_fixed_reader(sketch):
    with_shared_weights(sketch)
    sketch.graph.outputs += [sketch.graph.ops[0].result]


def with_squeeze_and_excitation(sketch):
    wide = sketch.conv(sketch.x, 8, UNEVEN, RELU)
    reading_evenly(sketch, sketch.op(ops.Mean, [wide, [1, 2]], {"keep_dims": True}), UNEVEN)
    gate = sketch.op(ops.Logistic, [sketch.conv(sketch.graph.outputs[0], 8)])
    reading_evenly(sketch, sketch.op(ops.Mul, [gate, wide]), UNEVEN)


def with_an_offset_a_pool_and_padding(sketch):
    shifted = sketch.op(ops.Sub, [sketch.random.normal(size=8) * UNEVEN, sketch.conv(sketch.x, 8, UNEVEN)])
    pooled = sketch.op(ops.MaxPool2D, [shifted], {"strides": (2, 2), "window": (2, 2)})
    reading_evenly(sketch, sketch.op(ops.Pad, [pooled, [[0, 0], [1, 1], [1, 1], [0, 0]]]), UNEVEN)


def with_float_borders(sketch):
    reading_evenly(sketch, sketch.op(ops.Abs, [sketch.conv(sketch.x, 8, UNEVEN)]), UNEVEN)


@pytest.mark.parametrize("granularity", ["channel", "tensor"])
@pytest.mark.parametrize(
    "draw",
    [
        with_shared_weights,
        with_shared_weights_and_a_fixed_reader,
        with_squeeze_and_excitation,
        with_an_offset_a_pool_and_padding,
        with_float_borders,
    ],
)
def test_equalizing_changes_no_float_result(draw, granularity):
    draw(sketch := Sketch([1, 8, 8, 4]))
    rules = [Rule(op="ABS")] * (draw is with_float_borders)
    before, after = equalized(sketch, rules=rules, granularity=granularity)
    is_changed = bool((factors_of_first_layer(before, after) != 1).any())

    assert sqnr(sketch.graph, after.model.graph, samples := sketch.samples()) > 90
    assert is_changed == (draw is not with_shared_weights_and_a_fixed_reader)
    assert sqnr(sketch.graph, after.graph, samples) > sqnr(sketch.graph, before.graph, samples) - 0.5


def test_a_plan_may_hold_whatever_a_transform_proposes():
    across_silu(sketch := Sketch([1, 8, 8, 4]), sketch.x)
    state = first_state(sketch.graph, sketch.samples(32), mixed=True, double_channels=True, equalize=True)
    steps = [step for transform in TRANSFORMS.values() for step in transform.propose(state)]

    assert len({step.transform for step in steps}) > len(TRANSFORMS) / 2
    for step in steps:
        check_steps([step], state.context.settings)


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_a_narrow_concatenation_does_not_clip_a_wide_tensor_through_a_pool(kernels):
    sketch = Sketch([1, 8, 8, 4])
    wide = sketch.conv(sketch.x, 4)
    pooled = sketch.op(ops.AveragePool2D, [wide], {"strides": (4, 8), "window": (4, 8)})
    joined = sketch.op(ops.Concatenation, [pooled, pooled], {"axis": 3})
    sketch.graph.outputs = [sketch.conv(wide, 4), joined]
    samples = sketch.samples()

    assert sqnr(sketch.graph, quantize(sketch.graph, samples), samples, kernels) > 33


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize("masked", [-1e4, -1e9, np.finfo("f").min, -np.inf])
def test_a_mask_leaves_the_scores_their_steps(masked, kernels):
    sketch = Sketch([1, 1, 6, 4])
    mask = np.triu(np.full((6, 6), masked), 1)
    sketch.op(ops.Softmax, [sketch.op(ops.Add, [sketch.conv(sketch.x, 6), mask])])
    samples = sketch.samples()
    quantized = quantize(sketch.graph, samples)

    assert sqnr(sketch.graph, quantized, samples, kernels) > 28
    assert not run(quantized, samples, kernels).reshape(-1, 6, 6)[:, mask < 0].any()


@pytest.mark.parametrize("adds_its_input", [False, True])
def test_layer_reconstruction_undoes_a_shift(adds_its_input):
    sketch = Sketch([1, 8, 8, 4])
    branch = sketch.conv(sketch.conv(sketch.x, 16, activation=RELU), 4)
    if adds_its_input:
        sketch.op(ops.Add, [sketch.x, branch])
    graph, samples = sketch.graph, sketch.samples(low=0.5)
    quantized = quantize(graph, samples)
    first = next(op for op in quantized.ops if isinstance(op, ops.Conv2D)).weights
    first.data = np.maximum(first.constant.astype(int) - 2, -127).astype(np.int8)

    def shift(model):
        return np.abs((run(model, samples) - run(graph, samples)).reshape(-1, 4).mean(0)).max()

    assert shift(reconstruct_layers(graph, quantized, samples)) < shift(quantized) / 5


def test_layer_reconstruction_ignores_errors_that_a_relu_removes():
    sketch = Sketch([1, 8, 8, 2])
    faint = sketch.op(ops.Conv2D, ["x", np.eye(2).reshape(2, 1, 1, 2), np.zeros(2)])
    sketch.op(ops.Conv2D, [faint, np.reshape([1.0, -4.0], (1, 1, 1, 2)), [0.0]], {"activation": RELU})
    graph, samples = sketch.graph, sketch.samples(32, low=0)
    for (x,) in samples:  # where the second channel is large, the ReLU is flat
        x[..., 1] = np.where(x[..., 1] > 0.7, 1 + 2 * x[..., 1], 0)
    quantized = quantize(graph, samples)
    clipped = quantized.values()[faint.id]
    clipped.quantization = clipped.quantized.with_scale(1 / 255)
    first, second = (op for op in quantized.ops if isinstance(op, ops.Conv2D))
    second.bias.quantization = Quantization("int32", second.weights.quantized.scales / 255)

    assert first.result is clipped and sqnr(graph, quantized, samples) > 35
    assert sqnr(graph, reconstruct_layers(graph, quantized, samples), samples) > 20  # by all errors it is below 0


@pytest.mark.parametrize(("runs", "setting"), [(300, None), (1000, "weighted"), (3000, "augmented")])
def test_layer_reconstruction_is_as_thorough_as_the_budget_allows(runs, setting):
    through_depthwise(sketch := Sketch([1, 16, 16, 4]), sketch.x)
    state, samples = first_state(sketch.graph, sketch.samples(32, low=0.5), rounding="nearest"), sketch.samples(low=0.5)
    state.context.budget.left = runs
    (step,) = TRANSFORMS["layer_reconstruction"].propose(state)

    assert step.setting == setting
    assert sqnr(sketch.graph, apply(state, step).graph, samples) > sqnr(sketch.graph, state.graph, samples)


def test_equalizing_gives_a_faint_gate_its_own_steps():
    sketch = Sketch([1, 8, 8, 4])
    wide, faint = sketch.conv(sketch.x, 8, activation=RELU), np.array([0.02] * 7 + [1])
    squeezed = sketch.op(ops.Mean, [wide, [1, 2]], {"keep_dims": True})
    weights = sketch.random.normal(size=(8, 1, 1, 8)) * faint[:, None, None, None] / 4
    gate = sketch.op(ops.Conv2D, [squeezed, weights, 3 * faint], {"activation": Activation.relu6})
    reading_evenly(sketch, sketch.op(ops.Mul, [wide, gate]), faint)
    (before, after), samples = equalized(sketch), sketch.samples()
    old, new = (state.model.graph.producers()[gate].bias.constant for state in (before, after))

    assert (new / old)[:7].min() > 16 * (new / old)[7]
    assert sqnr(sketch.graph, after.model.graph, samples) > 90
    assert sqnr(sketch.graph, after.graph, samples) > sqnr(sketch.graph, before.graph, samples) + 10


@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_a_gain_and_an_offset_become_one_layer_with_exact_constants(kernels):
    sketch, gains = Sketch([1, 8, 8, 8]), np.array([0.013] * 7 + [9])
    scaled = sketch.op(ops.Mul, ["x", gains])
    sketch.op(ops.Add, [scaled, [0.02] * 7 + [-10.0]], {"activation": RELU})
    quantized = quantize(sketch.graph, samples := sketch.samples())

    assert [op.name for op in quantized.ops] == ["QUANTIZE", "DEPTHWISE_CONV_2D", "DEQUANTIZE"]
    assert sqnr(sketch.graph, quantized, samples, kernels) > 40


def test_pixels_that_would_all_be_ties_keep_their_levels():
    (sketch := Sketch([1, 16, 16, 1])).conv(sketch.x, 1)
    pixels = (np.arange(256, dtype="f").reshape(1, 16, 16, 1) - 127.5) / 128
    kind = quantize(sketch.graph, [[pixels]]).ops[0].result.quantized

    assert len(np.unique(kind.quantize(pixels))) == 255
    assert (kind.scale, kind.zero_point) == (pytest.approx(1 / 128, rel=1e-3), 0)


@pytest.mark.parametrize("kind", [ops.DepthwiseConv2D, ops.TransposeConv])
def test_adaptive_rounding_beats_nearest_on_smooth_inputs(kind):
    sketch = Sketch([1, 8, 8, 8])
    if kind is ops.TransposeConv:
        inputs = [[1, 16, 16, 4], sketch.random.normal(size=(4, 4, 4, 8)), sketch.x, np.zeros(4)]
        sketch.op(kind, inputs, {"strides": (2, 2), "is_same": True})
    else:
        sketch.depthwise(sketch.x)
    graph, weights = sketch.graph, sketch.graph.ops[0].weights
    samples = [[x / 10 + x[:, :1, :1]] for (x,) in sketch.samples(32)]
    scales = weight_scales(weights.constant, True, kind.output_axis)

    def with_steps(steps):
        (rounded := graph.copy()).ops[0].weights.data = steps * scales
        return sqnr(graph, rounded, samples)

    adaptive = observe_and_round(graph, [Sample(0, sample, False) for sample in samples], "channel")[1][weights, True]
    assert with_steps(adaptive) > with_steps(np.rint(weights.constant / scales)) + 1.5


def test_equalizing_weights_keeps_the_float_results_and_evens_out_the_channels():
    sketch = Sketch([1, 8, 8, 4])
    through_depthwise(sketch, sketch.x)
    equalize_weights(even := sketch.graph.copy())

    def unevenness(graph):
        sizes = np.abs(graph.ops[0].weights.constant).max((1, 2, 3))
        return sizes.max() / np.median(sizes)

    assert sqnr(sketch.graph, even, sketch.samples()) > 90
    assert unevenness(even) < unevenness(sketch.graph) / 5


def test_refining_lowers_the_error_on_flat_pictures_and_leaves_its_input_alone():
    sketch = Sketch([1, 8, 8, 4])
    sketch.conv(sketch.conv(sketch.conv(sketch.x, 4), 4), 4)
    graph, samples = sketch.graph, sketch.samples()
    quantized, flat = quantize(graph, samples), [[np.full((1, 8, 8, 4), level, "f")] for level in (0.1, 0.45)]
    error_of = OutputError.against(graph, calibrated(graph, samples).contract, flat)
    before = error_of(quantized)

    assert error_of(refine_ranges(quantized, error_of, graph.producers())) < 0.8 * before
    assert error_of(quantized) == before


def test_components_follow_long_chains_in_any_order():
    chain = np.random.default_rng(0).permutation(np.arange(2, 500))
    labels = components(np.array([[0, *chain[:-1]], [500, *chain[1:]]]), 501)

    assert labels.tolist() == [0, 1, *[2] * 498, 0]


def test_added_ops_have_the_origin_of_the_op_that_they_serve():
    sketch = Sketch([1, 8, 8, 4], [1, 8, 8, 4])
    sketch.origin = Origin("gate", "HardSwish")
    gated = sketch.op(ops.HardSwish, ["x"])
    sketch.origin = Origin("ratio", "Div")
    sketch.op(ops.Div, [gated, "y"])

    found = [(op.name, op.origin.module) for op in quantize(sketch.graph, sketch.samples(low=0.2)).ops]

    assert [pair for pair in found if pair != ("QUANTIZE", "")] == [
        *((name, "gate") for name in ("ADD", "MUL", "MUL")),
        *((name, "ratio") for name in ("RSQRT", "MUL", "MUL", "DEQUANTIZE")),
    ]


def test_the_regions_around_the_trained_layers():
    sketch = Sketch([1, 8, 8, 4])
    logarithm = sketch.op(ops.Log, [sketch.x])
    gate = sketch.op(ops.Logistic, [sketch.conv(logarithm, 4)])
    size = sketch.op(ops.Exp, [sketch.conv(gate, 4)])

    assert (regions.front(sketch.graph), regions.tail(sketch.graph)) == ({logarithm}, {size})


@pytest.mark.parametrize("lowest", [0, -1])
def test_a_bank_of_filters_on_a_spectrum_belongs_to_the_front(lowest):
    sketch = Sketch([1, 8, 8, 4])
    spectrum = sketch.conv(sketch.x, 4)
    power = sketch.op(ops.Mul, [spectrum, spectrum])
    bands = sketch.op(ops.Conv2D, [power, sketch.random.uniform(lowest, 1, (4, 1, 1, 4)), np.zeros(4)])
    sketch.conv(logarithm := sketch.op(ops.Log, [bands]), 4)

    assert regions.front(sketch.graph) == {spectrum, power} | ({bands, logarithm} if lowest == 0 else set())
