import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import edgebake
from edgebake.compiler.onnx.evaluating import evaluate
from edgebake.compiler.tflite.reader import read
from tests.compiler.conversion.helpers import assert_passed, onnx_model, onnx_recipe

HEADER = '<ir_version: 8, opset_import: ["" : 17]> net '
RANDOM = np.random.default_rng(5)


def built(build, folder, model, samples, role="calibration"):
    """The INT8 file's graph, and its largest error on the last samples, which it was not calibrated on."""
    onnx.save(model, folder / "net.onnx")
    np.savez(folder / "samples.npz", x=samples[:-4])
    paths = f"model.path={folder / 'net.onnx'}", f"{role}.path={folder / 'samples.npz'}"
    result = build("model=onnx", *paths, "calibration.count=16", "targets=[tflite_int8]")
    assert_passed(result)
    assert bool(result.manifest["calibration"]) == (role == "calibration")
    ours = edgebake.load(result.out, "tflite_int8")
    error = max(np.abs(ours.run([x])[0] - evaluate(model, [x])["y"].astype(float)).max() for x in samples[-4:])
    return read(result.out / "model_int8.tflite"), error


@pytest.mark.parametrize(("form", "role"), [("QDQ", "calibration"), ("QDQ", "eval"), ("QOperator", "eval")])
def test_a_quantized_model_keeps_its_scales_and_integer_weights(build, tmp_path, form, role):
    body = """(float[1,5,8,8] x) => (float[1,6] y) {
        c = Conv<pads=[1,1,1,1]>(x, w, b) r = Relu(c) s = Add(r, x) p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(s)
        f = Flatten(p) y = Gemm<transB=1>(f, dense, shift) }"""
    onnx.save(onnx_model(HEADER + body, w=(5, 5, 3, 3), b=(5,), dense=(6, 80), shift=(6,)), tmp_path / "float.onnx")
    samples = RANDOM.standard_normal((24, 1, 5, 8, 8), np.float32)
    feeds = iter([{"x": 1.3 * x} for x in samples])  # so that our own calibration would choose other scales
    reader = type("Reader", (), {"get_next": lambda _: next(feeds, None)})()
    options = {"quant_format": quantization.QuantFormat[form], "per_channel": True}
    quantization.quantize_static(tmp_path / "float.onnx", tmp_path / "given.onnx", reader, **options)
    model = onnx.load(tmp_path / "given.onnx")
    given = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}

    graph, error = built(build, tmp_path, model, samples, role)

    ops = {op.name: op for op in graph.ops}
    np.testing.assert_array_equal(ops["CONV_2D"].weights.constant, given["w_quantized"].transpose(0, 2, 3, 1))
    for op, name in (("ADD", "s"), ("FULLY_CONNECTED", "y")):
        assert ops[op].result.quantized.scale == pytest.approx(given[f"{name}_scale"].item(), rel=1e-6)
    assert error < 1.01 * given["y_scale"]


def quantized_input(rest):
    start = "q = QuantizeLinear(x, step, zero) d = DequantizeLinear(q, step, zero)"
    numbers = {"step": np.float32(1 / 32), "zero": np.int8(0), "gain": np.float32([[-2], [3]]), "w": (2, 2, 1)}
    return onnx_model(HEADER + f"(float[1,2,50] x) => (float[1,2,50] y) {{ {start} {rest} }}", **numbers)


def test_without_samples_a_range_follows_from_the_scales_before_it(build, tmp_path):
    model = quantized_input("s = Sigmoid(d) g = Mul(d, s) m = Mul(g, gain) y = Relu(m)")

    graph, error = built(build, tmp_path, model, np.float32(RANDOM.uniform(-4, 4, (12, 1, 2, 50))), "eval")

    step = graph.outputs[0].quantized.scale
    assert 255 * step == pytest.approx(12, rel=0.02)
    assert error < 3 * step


def test_a_layer_that_the_model_leaves_in_float_needs_samples(build, tmp_path):
    with pytest.raises(
        edgebake.InputError, match=r"no 8-bit scale for the CONV_2D at block\.2/Conv.*calibration\.path"
    ):
        build(*onnx_recipe(quantized_input("y = Conv(d, w)"), tmp_path), "targets=[tflite_int8]")


def test_a_scale_of_seven_bits_is_kept_with_its_limit(build, tmp_path):
    """PyTorch's quantization-aware training for x86 clips the integers at 127."""
    body = """(float[1,2,50] x) => (float[1,3,50] y) {
        q = QuantizeLinear(x, step, zero) k = Clip(q, , top) d = DequantizeLinear(k, step, zero) c = Conv(d, w)
        r = QuantizeLinear(c, step, zero) l = Clip(r, , top) y = DequantizeLinear(l, step, zero) }"""
    weights = np.float32([[[127], [-90]], [[30], [127]], [[-127], [5]]]) / 128
    model = onnx_model(HEADER + body, step=np.float32(0.03), zero=np.uint8(60), top=np.uint8(127), w=weights)

    graph, error = built(build, tmp_path, model, np.float32(RANDOM.uniform(-4, 4, (12, 1, 2, 50))), "eval")

    assert [value.quantized.scale for value in (*graph.inputs, *graph.outputs)] == pytest.approx([0.03] * 2)
    assert error < 0.031


def test_bytes_go_in_and_out_of_an_integer_file_as_they_are(build, tmp_path):
    body = """(uint8[1,6,20] x) => (int8[1,4,20] y) {
        f = Cast<to=1>(x) centred = Sub(f, middle) c = Conv(centred, w) y = QuantizeLinear(c, step, zero) }"""
    weights = RANDOM.integers(-127, 128, (4, 6, 1)).astype(np.float32)
    weights[:, 0] = 127
    model = onnx_model(HEADER + body, middle=np.float32(128), w=weights, step=np.float32(300), zero=np.int8(3))

    graph, error = built(build, tmp_path, model, RANDOM.integers(0, 256, (24, 1, 6, 20), np.uint8))

    assert "CAST" not in [op.name for op in graph.ops]
    assert [value.quantized.scale for value in (*graph.inputs, *graph.outputs)] == [1, 1]
    assert error <= 1


def test_a_byte_input_goes_through_the_whole_search(build, tmp_path):
    body = "(uint8[1,6,20] x) => (float[1,4,20] y) { f = Cast<to=1>(x) c = Conv(f, v) r = Relu(c) y = Conv(r, w) }"
    v, w = (RANDOM.normal(size=(4, width, 1)).astype(np.float32) for width in (6, 4))
    onnx.save(onnx_model(HEADER + body, v=v, w=w), tmp_path / "net.onnx")
    np.save(tmp_path / "x.npy", RANDOM.integers(0, 256, (24, 1, 6, 20), np.uint8))
    job = ["model=onnx", f"model.path={tmp_path / 'net.onnx'}", f"calibration.path={tmp_path / 'x.npy'}"]

    result = build(*job, "targets=[tflite_int8]", "quant=mixed", "quant.correct_bias=true", "quant.refine=true")

    assert result.ok
    assert result.artifacts["tflite_int8"]["quantization"]["correct_bias"]
    assert edgebake.explain(result.out)["layers"]
