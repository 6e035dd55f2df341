"""Integer files at the edges of what LiteRT's kernels take: no operand raises, and no accumulator overflows."""

from dataclasses import replace

import numpy as np
import pytest

from edgebake.compiler.ir import ops
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.ir.summary import float_ops
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.passes.accumulators import overflows, refuse_overflow
from edgebake.compiler.quantization.search.faults import find_fault
from edgebake.compiler.quantization.search.loop import Search
from edgebake.compiler.quantization.transforms.layer_reconstruction import reconstruct_layers
from edgebake.records.errors import StageError
from edgebake.records.quantization import Precision, Rule
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, first_state, quantize, run, sqnr, with_copies

SHAPE = [1, 32, 32]
WIDE = [Rule(precision=Precision.int16)]
BITS = pytest.mark.parametrize("rules", [[], WIDE], ids=["int8", "int16"])
KERNELS = pytest.mark.parametrize("kernels", KERNEL_SETS)


def filled(sketch, value):
    return [[np.full(x.shape, value, "f") for x in sketch.inputs]]


@KERNELS
@pytest.mark.parametrize("shape", [SHAPE, [1, 32, 1]])
@pytest.mark.parametrize("signs", [[1], [-1], [1, -1]])
def test_a_quotient_is_right_even_near_zero_and_no_divisor_raises(kernels, shape, signs):
    sketch = Sketch(SHAPE, shape)
    sketch.op(ops.Div, sketch.inputs)
    random = sketch.random
    samples = [
        [x, (random.uniform(0.2, 1, shape) * random.choice(signs, shape)).astype("f")] for x, _ in sketch.samples()
    ]
    quantized = quantize(sketch.graph, samples)

    assert not float_ops(quantized)
    assert np.abs(run(quantized, samples, kernels) - run(sketch.graph, samples)).max() < 0.25  # of -5 to 5
    assert np.abs(run(quantized, filled(sketch, 0), kernels)).max() == 0


def test_a_reciprocal_keeps_its_fused_activation():
    sketch = Sketch(SHAPE)
    sketch.op(ops.Div, [2.0, sketch.x], {"activation": Activation.relu6})
    quantized = quantize(sketch.graph, samples := sketch.samples(low=0.1))

    assert sqnr(sketch.graph, quantized, samples) > 28
    assert run(quantized, filled(sketch, 0)) == pytest.approx(6, abs=0.1)


@BITS
@KERNELS
@pytest.mark.parametrize("kind", [ops.Sqrt, ops.Rsqrt, ops.Log])
def test_no_negative_operand_raises(kind, kernels, rules):
    sketch = Sketch([1, 64])
    half = sketch.slice(sketch.x, 1, 0, 32)  # it shares a scale with negatives
    sketch.op(kind, [half])
    samples = [[np.concatenate([x[:, :32], -x[:, 32:]], 1)] for (x,) in sketch.samples(low=0.2)]
    quantized = quantize(sketch.graph, samples, rules)

    assert sqnr(sketch.graph, quantized, samples, kernels) > 25
    assert np.isfinite(run(quantized, filled(sketch, -0.5), kernels)).all()


@pytest.mark.parametrize("kind", [ops.Gather, ops.GatherNd, ops.FloorMod, ops.FloorDiv, ops.Div, ops.Pow])
def test_no_integer_that_comes_from_rounded_values_raises(kind):
    sketch = Sketch([1, 4, 4, 1])
    layer = sketch.op(ops.Conv2D, [sketch.x, np.full((1, 1, 1, 1), 8.0), [0.0]])
    numbers = sketch.op(ops.Cast, [layer], dtype="int32")
    sketch.op(kind, [7 if issubclass(kind, ops.Binary) else np.arange(4), numbers])
    samples = [[(np.ceil(x * 3) / 8 + 0.06).astype("f")] for (x,) in sketch.samples(low=0.01)]
    quantized = quantize(sketch.graph, samples)
    stored = quantized.values()[layer.id]
    stored.retype(Quantization("int8", stored.quantized.scale * 4))  # as if calibration had seen more, of both signs

    assert (run(quantized, samples) == run(sketch.graph, samples)).all()
    for value in (-9, 0, 9):
        run(quantized, filled(sketch, value))


def with_a_faint_channel(faint, bias):
    sketch = Sketch([1, 8, 8, 8])
    weights, biases = sketch.random.normal(size=(8, 3, 3, 8)) / 8, np.full(8, 0.1)
    weights[0], biases[0] = np.abs(weights[0]) * faint, bias
    layer = sketch.op(ops.Conv2D, [sketch.x, weights, biases], {"is_same": True, "activation": Activation.relu})
    sketch.conv(layer, 8)
    return sketch


@KERNELS
@pytest.mark.parametrize(("faint", "bias"), [(1e-9, 1), (1e-14, 1), (1e-5, 5), (1e-12, 0), (1, -1e6)])
def test_a_faint_channel_keeps_its_bias_through_every_edit(faint, bias, kernels):
    sketch = with_a_faint_channel(faint, bias)
    graph, samples = sketch.graph, sketch.samples()
    single = reconstruct_layers(graph, quantize(graph, samples), samples)
    double = with_copies(single, [4])
    wide = quantize(graph, samples, WIDE)

    for quantized in (single, double, wide):
        refuse_overflow(quantized)
        assert sqnr(graph, quantized, samples, kernels) > 30


@KERNELS
def test_a_very_wide_layer_holds_its_largest_sum(kernels):
    sketch = Sketch([1, 100_000])
    weights = sketch.random.uniform(0.9, 1, (2, 100_000))
    sketch.op(ops.FullyConnected, [sketch.x, weights, [0.0, 0.0]])
    samples = filled(sketch, 0.2) + filled(sketch, 1)

    assert run(quantize(sketch.graph, samples), samples, kernels) == pytest.approx(run(sketch.graph, samples), rel=0.01)


@pytest.mark.parametrize("kind", [ops.Mean, ops.Sum])
@pytest.mark.parametrize(("shape", "axes"), [([1, 400, 400, 2], [1, 2]), ([2, 160_001], [-1])])
def test_a_long_16_bit_sum_does_not_wrap_round(kind, shape, axes):
    sketch = Sketch(shape)
    sketch.op(kind, [sketch.x, axes])
    quantized = quantize(sketch.graph, samples := sketch.samples(2, low=0.8), WIDE)

    refuse_overflow(quantized)
    assert run(quantized, samples) == pytest.approx(run(sketch.graph, samples), rel=1e-3)


@KERNELS
def test_a_long_product_of_matrices_does_not_wrap_round(kernels):
    sketch = Sketch([1, 70_000, 2], [1, 70_000, 3])
    sketch.op(ops.BatchMatMul, sketch.inputs, {"adj_x": True})
    quantized = quantize(sketch.graph, samples := sketch.samples(2, low=0.8))

    refuse_overflow(quantized)
    assert run(quantized, samples, kernels) == pytest.approx(run(sketch.graph, samples), rel=0.03)


def test_a_file_that_could_overflow_is_refused():
    sketch = with_a_faint_channel(1, 1)
    quantized = quantize(sketch.graph, sketch.samples())
    layer = quantized.ops[1]
    layer.bias.data = np.full(8, 2**31 - 1000, np.int32)

    assert overflows(layer)
    with pytest.raises(StageError, match=r"CONV_2D at .* accumulator"):
        refuse_overflow(quantized)


def test_a_candidate_that_raises_is_passed_over():
    sketch = Sketch([1, 8])
    sketch.op(ops.Rsqrt, sketch.inputs)
    good = first_state(sketch.graph, samples := sketch.samples(low=0.2))
    raising = quantize(sketch.graph, samples)
    raising.ops[0].x = raising.new_constant(np.full((1, 8), -1), "float32")
    raising.ops[0].result.retype(Quantization("int8", raising.ops[0].result.quantized.scale))
    search, bad = Search(good.context, []), replace(good, edited=raising)

    assert not search.prefers("raising", bad, good, 0, usually_helps=True)
    assert search.prefers("good", good, bad, 0)
    assert find_fault(raising, good.context.test) == "runs"
    assert search.error(good) < 0.1
    assert [attempt.kept for attempt in search.attempts] == [False, True]
