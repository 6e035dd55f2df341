"""Builds of onnx_int8. test_forms.py covers each op in float."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest

import edgebake
from edgebake.compiler.ir import ops
from edgebake.compiler.ir.builder import Builder
from edgebake.compiler.ir.graph import Graph
from edgebake.compiler.ir.op import Activation
from edgebake.compiler.ir.values import Quantization
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.onnx.writer.network import Dialect
from edgebake.compiler.onnx.writer.writing import to_onnx
from edgebake.compiler.tflite.running import Session
from edgebake.inference.runtimes.onnxruntime import OnnxRunner
from edgebake.records.contract import Contract
from tests.compiler.conversion.helpers import assert_passed, onnx_model
from tests.compiler.lowering.test_ops import net

RANDOM = np.random.default_rng(3)
SAMPLES = np.float32(RANDOM.normal(RANDOM.normal(size=(28, 1, 4, 1, 1)), size=(28, 1, 4, 9, 10)))
LAYERS = """
    a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, w, b) r = Relu(a) d = Conv<pads=[1,1,1,1], group=4>(r, depthwise, b1)
    s = Add(d, r) p = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r) m = GlobalAveragePool(s)
    e = Conv(m, pointwise, b2) ymap = Mul(p, e) f = Flatten(m) y = Gemm<transB=1>(f, dense, b3)"""
SINGLE_OPS = """
    y0 = Conv<dilations=[2,1], strides=[1,2], pads=[2,0,1,1]>(x, w, b)
    y1 = ConvTranspose<strides=[2,2], pads=[1,1,0,0]>(x, w, b1)
    y2 = ConvTranspose<strides=[4,4], output_padding=[1,1]>(x, w)
    y3 = Conv<group=4>(x, doubling) c = Conv(x, pointwise, b2) y4 = Clip(c, low, high)
    y5 = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(x) y6 = MaxPool<kernel_shape=[2,2], pads=[1,1,1,1]>(x)
    y7 = Resize<mode="linear">(x, , twice)
    y8 = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, , twice)
    y9 = PRelu(x, slope) y10 = HardSwish(x) y11 = LeakyRelu<alpha=0.2>(x) y12 = Tanh(x) y13 = Softmax<axis=1>(x)
    y14 = Sub(slope, x) y15 = Max(x, slope) y16 = ReduceMean<keepdims=0>(x, two) y17 = MatMul(x, mixing)
    t = Transpose<perm=[0,1,3,2]>(x) y18 = MatMul(x, t) y19 = Concat<axis=2>(x, c) y20 = DepthToSpace<blocksize=2>(x)
    y21 = Pad(x, pads, half) y22 = Pad<mode="reflect">(x, pads) y23 = Gather<axis=1>(x, picks)
    y24 = ArgMax<axis=1>(x)"""
WEIGHTS = {
    **dict.fromkeys(("b1", "b2", "b3"), (4,)),
    **{"w": (4, 4, 3, 3), "b": (4,), "depthwise": (4, 1, 3, 3), "doubling": (8, 1, 3, 3), "pointwise": (4, 4, 1, 1)},
    **{"dense": (4, 4), "slope": (4, 1, 1), "mixing": (10, 5), "low": np.float32(0), "high": np.float32(6)},
    **{"twice": np.float32([1, 1, 2, 2]), "pads": [0, 0, 1, 2, 0, 0, 2, 0], "picks": [3, 0, 0]},
}


@pytest.fixture
def built(build, tmp_path):
    def run(model, *overrides, samples=SAMPLES):
        onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "net.onnx")
        np.savez(tmp_path / "samples.npz", x=samples)
        paths = f"model.path={tmp_path / 'net.onnx'}", f"calibration.path={tmp_path / 'samples.npz'}"
        return build(
            "model=onnx",
            *paths,
            "calibration.count=24",
            "quant.search=false",
            "targets=[tflite_int8,onnx_int8]",
            *overrides,
        )

    return run


def made_of(body):
    return net(body, {"x": SAMPLES[0]}, **WEIGHTS)[0]


def op_counts(model):
    return Counter(node.op_type for node in model.graph.node)


def fused_ops(model, folder):
    """Counts the ops that ONNX Runtime really runs."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "fused.onnx")
    onnxruntime.InferenceSession(model, options)
    return op_counts(onnx.load(folder / "fused.onnx"))


def differences(result, samples=SAMPLES[:4]):
    """For each output, how far the ONNX file is from the TFLite one at most, in steps of that one's grid."""
    ours, theirs = (edgebake.load(result.out, target) for target in ("onnx_int8", "tflite_int8"))
    found, wanted = (map(np.float64, zip(*(model.run([x]) for x in samples), strict=True)) for model in (ours, theirs))
    pairs = zip(theirs.contract.outputs, found, wanted, strict=True)
    return {tensor.name: np.abs(a - b).max() / (tensor.scale or 1e-4) for tensor, a, b in pairs}


def test_each_integer_op_gives_what_litert_gives(built):
    result = built(made_of(SINGLE_OPS), "head=original")

    assert {name: steps for name, steps in differences(result).items() if not steps < 1.01} == {}


def test_the_file_stands_in_for_the_float_one_and_runs_on_integer_kernels(built, tmp_path):
    result = built(made_of(LAYERS), "targets=[onnx,tflite_int8,onnx_int8]")

    assert_passed(result)
    assert max(differences(result).values()) < 2.01
    model, in_float = (onnx.load(result.out / name) for name in ("model_int8.onnx", "model.onnx"))
    onnx.checker.check_model(model, full_check=True)
    assert (model.graph.input, model.graph.output) == (in_float.graph.input, in_float.graph.output)
    assert model.opset_import[0].version == 17
    assert not {"Transpose", "Pad", "Relu"} & op_counts(model).keys()
    fused = fused_ops(result.out / "model_int8.onnx", tmp_path)
    assert (fused["QLinearConv"], fused["QGemm"], fused["QuantizeLinear"], fused["DequantizeLinear"]) == (3, 1, 1, 2)


def test_a_sum_that_falls_between_two_steps_is_rounded_as_litert_rounds_it(built):
    model = net("s = Add(x, middle) y = Clip(s, low, high)", {"x": SAMPLES[0]}, middle=np.float32(3), **WEIGHTS)[0]

    result = built(model, f"quant.input_scale={6 / 255}", "quant.input_zero_point=128", "quant.method=minmax")

    assert result.artifacts["tflite_int8"]["contract"]["outputs"][0]["scale"] == pytest.approx(6 / 255)
    assert differences(result)["y"] == 0


def test_signed_activations_hold_the_same_values(built):
    files = [
        onnx.load(built(made_of(LAYERS), f"onnx_int8.activations={kind}").out / "model_int8.onnx")
        for kind in ("uint8", "int8")
    ]

    has_unsigned = [onnx.TensorProto.UINT8 in {t.data_type for t in file.graph.initializer} for file in files]
    assert has_unsigned == [True, False]
    np.testing.assert_equal(*(evaluate(file, [SAMPLES[0]]) for file in files))


def test_a_layer_that_is_kept_in_float_is_not_rounded(built):
    """One channel's weights are far smaller than the others', and ONNX Runtime would round them all on one grid."""
    uneven = np.float32(np.eye(4) * [1, 1, 1, 1000]).reshape(4, 4, 1, 1)
    model = net("a = Relu(x) c = Conv(a, uneven) y = Conv(c, w)", {"x": SAMPLES[0]}, uneven=uneven, w=(4, 4, 1, 1))[0]
    samples = SAMPLES * np.float32([1, 1, 1, 0]).reshape(4, 1, 1)

    result = built(model, "quant.rules=[{module:block.1,precision:float32}]", samples=samples)

    assert result.artifacts["onnx_int8"]["kept_in_float"] == 1
    assert differences(result, samples[:4])["y"] < 2.01


def test_sixteen_bits_take_opset_21(built):
    result = built(made_of(LAYERS), "quant.rules=[{op:'*CONV_2D',precision:int16},{op:ADD,precision:int16}]")

    assert_passed(result)
    model = onnx.load(result.out / "model_int8.onnx")
    assert model.opset_import[0].version == 21
    assert {onnx.TensorProto.INT16, onnx.TensorProto.UINT8} < {tensor.data_type for tensor in model.graph.initializer}
    assert max(differences(result).values()) < 2.01


def test_a_float_front_and_tail_are_joined_to_the_integers(built):
    result = built(made_of("s = Sin(x) c = Conv(s, pointwise, b) t = Tanh(c) y = Cos(t)"))

    assert_passed(result)
    assert len(result.artifacts["tflite_int8"]["files"]) == 3
    assert list(result.artifacts["onnx_int8"]["files"]) == ["model_int8.onnx"]
    counts = op_counts(onnx.load(result.out / "model_int8.onnx"))
    assert (counts["Sin"], counts["Conv"], counts["Cos"], counts["Transpose"]) == (1, 1, 1, 0)
    assert differences(result)["y"] < 1


def test_bytes_go_in_and_out_as_they_do_in_the_float_file(built):
    text = """<ir_version: 8, opset_import: ["" : 17]> net (uint8[1,6,20] x) => (int8[1,4,20] y) {
        f = Cast<to=1>(x) centred = Sub(f, middle) c = Conv(centred, w) y = QuantizeLinear(c, step, zero) }"""
    model = onnx_model(text, middle=np.float32(128), w=(4, 6, 1), step=np.float32(5), zero=np.int8(3))
    samples = np.random.default_rng(0).integers(0, 256, (28, 1, 6, 20), np.uint8)

    found = evaluate(onnx.load(built(model, samples=samples).out / "model_int8.onnx"), [samples[0]])["y"]

    assert found.dtype == np.int8
    np.testing.assert_allclose(np.float32(found), np.float32(evaluate(model, [samples[0]])["y"]), atol=1)


@pytest.mark.parametrize("shares_weights", [False, True])
def test_a_processor_that_saturates_gets_exact_kernels(built, monkeypatch, shares_weights):
    result = built(made_of("a = Conv(x, w) r = Relu(a) y = Conv(r, w)" if shares_weights else LAYERS))
    path, contract = result.out / "model_int8.onnx", Contract.from_dict(result.artifacts["onnx_int8"]["contract"])
    monkeypatch.setattr("edgebake.inference.runtimes.onnxruntime.saturates", lambda: True)

    OnnxRunner(path, contract, session_options={"optimized_model_filepath": str(fused := result.out / "fused.onnx")})

    graph = onnx.load(fused).graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    weights = {types[node.input[3]] for node in graph.node if node.op_type == "QLinearConv"}
    assert weights == (set() if shares_weights else {onnx.TensorProto.UINT8})


@pytest.mark.parametrize("activation", [Activation.relu, Activation.relu6])
def test_a_layer_whose_scale_does_not_clip_still_runs_on_integer_kernels(tmp_path, activation):
    """A ReLU's result has negative integers where it shares its scale, as with the other parts of a concatenation."""
    graph = Graph()
    builder, x = Builder(graph), graph.new_value((1, 5, 5, 4), Quantization("int8", 0.03), "x")
    weights = builder.constant(RANDOM.integers(-127, 128, (4, 1, 1, 4)), Quantization("int8", 0.02))
    layer = ops.Conv2D([x, weights, builder.constant([0] * 4, Quantization("int32", 0.0006))], activation=activation)
    graph.inputs, graph.outputs = [x], [builder.add(layer, Quantization("int8", 0.09))]
    steps = RANDOM.integers(-128, 128, x.shape, np.int8)

    assert fused_ops(to_onnx(graph).SerializeToString(), tmp_path)["QLinearConv"] == 1
    (found,) = evaluate(to_onnx(graph), [np.float32(steps * 0.03)]).values()
    np.testing.assert_allclose(found / 0.09, Session(graph).run([steps])[0], atol=1.01)
    assert found.min() == 0


def test_the_parts_of_a_concatenation_are_rounded_once():
    graph = Graph()
    graph.inputs = [graph.new_value((1, 4), Quantization("int8", scale), f"x{scale}") for scale in (0.1, 0.25)]
    builder, (fine, coarse) = Builder(graph), graph.inputs
    parts = [builder.add(ops.Quantize([fine]), coarse.quantization), coarse]
    graph.outputs = [builder.add(ops.Concatenation(parts, axis=1))]

    model = to_onnx(graph)

    assert op_counts(model)["QuantizeLinear"] == 3
    (found,) = evaluate(model, [np.float32([[0.1, 0.14, 0.9, 20]])] * 2).values()
    np.testing.assert_allclose(found, [[0, 0, 1, 12.75, 0, 0.25, 1, 20]])


def centred_layer():
    """A convolution and a product with a constant, in which every zero point is 0."""
    graph, scales = Graph(), np.linspace(0.005, 0.01, 8)
    builder, x = Builder(graph), graph.new_value((1, 6, 6, 8), Quantization("int8", 0.05), "x")
    weights = builder.constant(RANDOM.integers(-127, 128, (8, 1, 1, 8)), Quantization("int8", scales, [0] * 8, 0))
    bias = builder.constant(RANDOM.integers(-999, 999, 8), Quantization("int32", scales * 0.05, [0] * 8, 0))
    layer = builder.add(ops.Conv2D([x, weights, bias]), Quantization("int8", 0.1137))
    factors = builder.constant(RANDOM.integers(-127, 128, 8), Quantization("int8", 0.0071))
    graph.inputs, graph.outputs = [x], [builder.add(ops.Mul([layer, factors]), Quantization("int8", 0.1013))]
    return graph, np.float32(RANDOM.integers(-50, 50, x.shape) * 0.05)


def test_an_asymmetric_file_computes_the_same_with_no_zero_point_in_the_middle():
    graph, x = centred_layer()

    model = to_onnx(graph, dialect=Dialect(is_asymmetric=True))

    stored = [onnx.numpy_helper.to_array(t) for t in model.graph.initializer if "zero_point" in t.name]
    assert {(str(own.dtype), own.flat[0]) for own in stored} == {("uint8", 127), ("int8", -1), ("int32", 0)}
    np.testing.assert_equal(evaluate(model, [x]), evaluate(to_onnx(graph), [x]))
