"""Integer files at the edges of what LiteRT's kernels take: no operand raises, and no accumulator overflows."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

from edgebake.compiler.quantization.correction import corrected
from edgebake.compiler.quantization.doubling import doubled, find_stretches
from edgebake.compiler.quantization.trying import Trials, output_error
from edgebake.compiler.tflite.accumulators import overflows, refuse_overflow
from edgebake.compiler.tflite.precision import float_ops
from edgebake.records.errors import StageError
from edgebake.records.quantization import Precision, Rule
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, quantize, run, sqnr, subject_of

SHAPE = [1, 32, 32]
WIDE = [Rule(precision=Precision.int16)]
BITS = pytest.mark.parametrize("rules", [[], WIDE], ids=["int8", "int16"])
KERNELS = pytest.mark.parametrize("kernels", KERNEL_SETS)


def filled(sketch, value):
    return [[np.full(sketch.graph.shape(tensor), value, "f") for tensor in sketch.inputs]]


@KERNELS
@pytest.mark.parametrize("shape", [SHAPE, [1, 32, 1]])
@pytest.mark.parametrize("signs", [[1], [-1], [1, -1]])
def test_a_quotient_is_right_even_near_zero_and_no_divisor_raises(kernels, shape, signs):
    sketch = Sketch(SHAPE, shape)
    sketch.op("DIV", sketch.inputs, s.DivOptionsT())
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
    sketch.op("DIV", [np.float32(2), *sketch.inputs], s.DivOptionsT(s.ActivationFunctionType.RELU6), [SHAPE])
    quantized = quantize(sketch.graph, samples := sketch.samples(low=0.1))

    assert sqnr(sketch.graph, quantized, samples) > 28
    assert run(quantized, filled(sketch, 0)) == pytest.approx(6, abs=0.1)


@BITS
@KERNELS
@pytest.mark.parametrize("name", ["SQRT", "RSQRT", "LOG"])
def test_no_negative_operand_raises(name, kernels, rules):
    sketch = Sketch([1, 64])
    half = sketch.op("SLICE", [*sketch.inputs, [0, 0], [1, 32]], None, [[1, 32]])  # it shares a grid with negatives
    sketch.op(name, [half])
    samples = [[np.concatenate([x[:, :32], -x[:, 32:]], 1)] for (x,) in sketch.samples(low=0.2)]
    quantized = quantize(sketch.graph, samples, rules)

    assert sqnr(sketch.graph, quantized, samples, kernels) > 25
    assert np.isfinite(run(quantized, filled(sketch, -0.5), kernels)).all()


@pytest.mark.parametrize("name", ["GATHER", "GATHER_ND", "FLOOR_MOD", "FLOOR_DIV", "DIV", "POW"])
def test_no_integer_that_comes_from_rounded_values_raises(name):
    sketch = Sketch([1, 4, 4, 1])
    layer = sketch.op("CONV_2D", [*sketch.inputs, np.full((1, 1, 1, 1), 8.0), [0.0]], s.Conv2DOptionsT(0, 1, 1))
    numbers = sketch.op("CAST", [layer], dtypes=["int32"])
    if name.startswith("GATHER"):
        shape, options = ([1, 4, 4, 1], s.GatherOptionsT()) if name == "GATHER" else ([1, 4, 4], None)
        sketch.op(name, [np.arange(4), numbers], options, [shape], ["int32"])
    else:
        sketch.op(name, [np.int32(7), numbers], s.DivOptionsT() if name == "DIV" else None, [[1, 4, 4, 1]], ["int32"])
    samples = [[(np.ceil(x * 3) / 8 + 0.06).astype("f")] for (x,) in sketch.samples(low=0.01)]
    quantized = quantize(sketch.graph, samples)
    quantized.tensors[layer].quantization.zeroPoint[:] = 0  # as if calibration had seen a wider range, of both signs
    quantized.tensors[layer].quantization.scale *= 4

    assert (run(quantized, samples) == run(sketch.graph, samples)).all()
    for value in (-9, 0, 9):
        run(quantized, filled(sketch, value))


def with_a_faint_channel(faint, bias):
    sketch = Sketch([1, 8, 8, 8])
    weights, biases = sketch.random.normal(size=(8, 3, 3, 8)) / 8, np.full(8, 0.1)
    weights[0], biases[0] = np.abs(weights[0]) * faint, bias
    layer = sketch.op("CONV_2D", [*sketch.inputs, weights, biases], s.Conv2DOptionsT(0, 1, 1, 1))
    sketch.conv(layer, 8)
    return sketch


@KERNELS
@pytest.mark.parametrize(("faint", "bias"), [(1e-9, 1), (1e-14, 1), (1e-5, 5), (1e-12, 0), (1, -1e6)])
def test_a_faint_channel_keeps_its_bias_through_every_edit(faint, bias, kernels):
    sketch = with_a_faint_channel(faint, bias)
    graph, samples = sketch.graph, sketch.samples()
    single = corrected(graph, quantize(graph, samples), samples)
    double = doubled(single, find_stretches(single)[0].tensors)
    wide = quantize(graph, samples, WIDE)

    for quantized in (single, double, wide):
        refuse_overflow(quantized)
        assert sqnr(graph, quantized, samples, kernels) > 30


@KERNELS
def test_a_very_wide_layer_holds_its_largest_sum(kernels):
    sketch = Sketch([1, 100_000])
    weights = sketch.random.uniform(0.9, 1, (2, 100_000))
    sketch.op("FULLY_CONNECTED", [*sketch.inputs, weights, [0.0, 0.0]], s.FullyConnectedOptionsT(), [[1, 2]])
    samples = filled(sketch, 0.2) + filled(sketch, 1)

    assert run(quantize(sketch.graph, samples), samples, kernels) == pytest.approx(run(sketch.graph, samples), rel=0.01)


@pytest.mark.parametrize("name", ["MEAN", "SUM"])
@pytest.mark.parametrize(("shape", "axes"), [([1, 400, 400, 2], [1, 2]), ([2, 160_001], [-1])])
def test_a_long_16_bit_sum_does_not_wrap_round(name, shape, axes):
    sketch = Sketch(shape)
    sketch.op(name, [*sketch.inputs, axes], s.ReducerOptionsT(), [[1, 2] if len(axes) > 1 else [2]])
    quantized = quantize(sketch.graph, samples := sketch.samples(2, low=0.8), WIDE)

    refuse_overflow(quantized)
    assert run(quantized, samples) == pytest.approx(run(sketch.graph, samples), rel=1e-3)


@KERNELS
def test_a_long_product_of_matrices_does_not_wrap_round(kernels):
    sketch = Sketch([1, 70_000, 2], [1, 70_000, 3])
    sketch.op("BATCH_MATMUL", sketch.inputs, s.BatchMatMulOptionsT(adjX=True), [[1, 2, 3]])
    quantized = quantize(sketch.graph, samples := sketch.samples(2, low=0.8))

    refuse_overflow(quantized)
    assert run(quantized, samples, kernels) == pytest.approx(run(sketch.graph, samples), rel=0.03)


def test_a_file_that_could_overflow_is_refused():
    sketch = with_a_faint_channel(1, 1)
    quantized = quantize(sketch.graph, sketch.samples())
    layer = quantized.ops[1]
    quantized.set_constant(layer.inputs[2], np.full(8, 2**31 - 1000))

    assert overflows(quantized, layer)
    with pytest.raises(StageError, match=r"CONV_2D at .* accumulator"):
        refuse_overflow(quantized)


def test_a_candidate_that_raises_is_passed_over():
    sketch = Sketch([1, 8])
    sketch.op("RSQRT", sketch.inputs)
    subject = subject_of(sketch.graph, samples := sketch.samples(low=0.2))
    good, raising = quantize(sketch.graph, samples), quantize(sketch.graph, samples)
    raising.ops[0].inputs[0] = raising.add_tensor("negative", [1, 8], "float32")
    raising.set_constant(raising.ops[0].inputs[0], np.full((1, 8), -1))
    raising.tensors[raising.ops[0].outputs[0]].quantization.zeroPoint[:] = 0
    trials = Trials(subject.graph, subject.contract, None, [])
    trials.error_of = output_error(subject.graph, subject.contract, samples)

    assert trials.measure("raising", raising) is None
    assert trials.fault(raising) == "runs"
    assert trials.measure("good", good) < 0.1
    assert [attempt.kept for attempt in trials.attempts] == [False, True]
