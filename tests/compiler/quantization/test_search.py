"""What a build decides by itself: cuts, equalizing, and more than 8 bits."""

import numpy as np
import pytest

import edgebake
from edgebake.compiler.ir.summary import float_ops
from edgebake.compiler.tflite.reader import read
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe
from tests.compiler.quantization.conftest import worst_sqnr
from tests.conftest import write_crops

PICTURE = np.random.default_rng(0).random((1, 3, 32, 32), np.float32)


def chosen(result):
    assert not any("was left out" in warning for warning in result.warnings)
    return result.artifacts["tflite_int8"]["quantization"]


def test_a_model_that_is_fine_pays_for_no_search(int8):
    result = int8("Fine")

    assert [attempt["kept"] for attempt in chosen(result)["attempts"]] == [True]
    assert result.artifacts["tflite_int8"]["head"]["form"] == "original"


def test_uneven_channels_are_evened_out_unless_the_recipe_says_no(int8):
    result = int8("with_outliers")

    assert (result.ok, chosen(result)["equalize"]) == (True, True)
    uneven = int8("with_outliers", "quant.equalize=false")
    assert (uneven.status != "passed", chosen(uneven).get("equalize")) == (True, None)
    assert worst_sqnr(uneven) < worst_sqnr(result) - 10


def test_the_evaluation_set_has_no_say(int8, tmp_path):
    first, second = (
        int8("with_outliers"),
        int8("with_outliers", f"eval.path={write_crops(tmp_path / 'val', 12, seed=3)}"),
    )

    assert first.artifacts["tflite_int8"]["sha256"] == second.artifacts["tflite_int8"]["sha256"]


@pytest.mark.parametrize("io", ["int8", "uint8", "float32"])
def test_a_tail_that_would_fail_the_file_is_cut_off_and_run_by_load(int8, io):
    result = int8("BoxesAndScores", f"quant.io={io}", "targets=[tflite_int8,onnx]")
    artifact, model = result.artifacts["tflite_int8"], edgebake.load(result.out, "tflite_int8")
    (found,), (expected,) = model.run(PICTURE), edgebake.load(result.out, "onnx").run(PICTURE)
    graph = read(result.out / "model_int8.tflite")

    assert (result.ok, artifact["head"]["form"]) == (True, "raw")
    assert "would fail" in artifact["head"]["reason"]
    assert "model_int8_tail.tflite" in artifact["files"]
    assert not float_ops(graph)
    assert {value.dtype for value in graph.outputs} == {io}
    assert sorted(raw.shape[-1] for raw in model.run(PICTURE, decode=False)) == [2, 4]
    np.testing.assert_allclose(found[:, 4:], expected[:, 4:], atol=0.03)


def test_a_changed_tail_is_noticed(int8):
    result = int8("BoxesAndScores")
    tail = result.out / "model_int8_tail.tflite"
    tail.write_bytes(tail.read_bytes() + b"\0")

    with pytest.raises(edgebake.InputError, match=r"tail\.tflite is not the file that was built"):
        edgebake.load(result.out, "tflite_int8")


def test_the_recipe_decides_about_the_cut(int8):
    assert int8("BoxesAndScores", "head=original").status == "failed"
    assert "model_int8_tail.tflite" in int8("BoxesAndScores", "head=raw").artifacts["tflite_int8"]["files"]


def test_a_front_without_integer_kernels_is_cut_off_also_for_an_npu(int8):
    result = int8("Waves", "head=raw", "targets=[tflite_int8,edgetpu]", "edgetpu.compile=false")

    assert result.ok
    for target, stem in (("tflite_int8", "model_int8"), ("edgetpu", "model_npu")):
        assert {f"{stem}_front.tflite", f"{stem}_tail.tflite"} < result.artifacts[target]["files"].keys()
        assert worst_sqnr(result, target) > 35
    assert edgebake.verify(result.out).exit_status == 0


@pytest.mark.parametrize("overrides", [[], ["quant.allow_float=true"]])
def test_scores_and_class_numbers_in_one_table_keep_their_values(int8, overrides):
    result = int8("Ranked", *overrides, "targets=[tflite_int8,onnx]")
    (found,), (expected,) = (edgebake.load(result.out, target).run(PICTURE) for target in ("tflite_int8", "onnx"))

    np.testing.assert_array_equal(found[..., 1], np.rint(found[..., 1]))
    np.testing.assert_allclose(found[..., 0], expected[..., 0], atol=0.05)  # one scale would have steps of 0.15


def test_a_rule_gives_a_layer_16_bits(int8):
    rules = "quant.rules=[{module:'conv[12]',precision:int16}]"
    result = int8("with_outliers", "quant.search=false", rules)
    graph = read(result.out / "model_int8.tflite")
    layers = [op for op in graph.ops if op.name == "CONV_2D"]

    assert [op.origin.module for op in layers if op.result.dtype == "int16"] == ["conv1", "conv2"]
    assert not float_ops(graph)
    assert worst_sqnr(result) > worst_sqnr(int8("with_outliers", "quant.search=false")) + 3


def test_mixed_takes_what_loses_most_to_float_and_stays_mostly_integer(int8):
    plain, mixed = (int8("with_early_outliers", "quant.equalize=false", *more) for more in ([], ["quant=mixed"]))

    assert "conv0" in chosen(mixed)["mixed"]
    assert worst_sqnr(mixed) > worst_sqnr(plain) + 10
    assert mixed.artifacts["tflite_int8"]["integer_share"] > 0.5
    with pytest.raises(edgebake.InputError, match=r"quant\.mixed puts float ops"):
        int8("plain", "quant=mixed", "targets=[edgetpu]")


def test_a_normalization_that_would_fail_the_file_stays_in_float_and_says_so(int8):
    result = int8("Normalizing")

    assert (result.ok, chosen(result)["mixed"]) == (True, ["norm"])
    assert result.artifacts["tflite_int8"]["integer_share"] == 1
    assert any("stay in float, at norm." in warning for warning in result.warnings)
    assert int8("Normalizing", "quant.search=false").status == "failed"


def test_an_op_that_is_added_inside_the_tail_is_cut_off_with_it(build, tmp_path):
    """An index that rounding could move is clamped, after the tail has been chosen."""
    text = """<ir_version: 8, opset_import: ["" : 17]> g (float[2,8] x) => (float[2,3] best, float[2,3] y) {
        a = MatMul(x, w)  s = Sigmoid(a)  best, at = TopK(s, three)  half = Div(at, two)
        y = GatherElements<axis=1>(a, half) }"""
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(40, 2, 8)))
    model = onnx_recipe(onnx_model(text, w=(8, 12), three=[3], two=[2]), tmp_path)
    result = build(*model, f"calibration.path={tmp_path / 'x.npy'}", "head=raw", "quant=fast", "targets=[tflite_int8]")

    assert [tensor["name"] for tensor in result.artifacts["tflite_int8"]["contract"]["body"]["inputs"]] == ["x"]


def test_a_spectrum_of_convolutions_is_found_and_cut_off_whatever_its_input_is_called(build, tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 17]> g (float[1,1,512] "sound:0") => (float[1,8,61] y) {
        smooth = Conv("sound:0", first)  re = Conv<strides=[8]>(smooth, cosines)  im = Conv<strides=[8]>(smooth, sines)
        re2 = Mul(re, re)  im2 = Mul(im, im)  power = Add(re2, im2)  safe = Add(power, tiny)  level = Log(safe)
        a = Conv(level, wide)  b = Relu(a)  c = Conv(b, square)  d = Relu(c)  y = Conv(d, last) }"""
    angles, random = np.outer(np.arange(1, 9), np.arange(32))[:, None] * np.pi / 16, np.random.default_rng(0)
    filters = {"first": [[[0.9]]], "cosines": np.cos(angles), "sines": np.sin(angles), "tiny": 1e-12}
    weights = {"wide": (96, 8, 1), "square": (96, 96, 1), "last": (8, 96, 1)}
    model = onnx_model(text, **{name: np.float32(values) for name, values in filters.items()}, **weights)
    loudness = 10 ** random.uniform(-4, 0, (96, 1, 1))  # 80 dB, which no 8-bit sound holds
    np.save(tmp_path / "x.npy", random.normal(size=(96, 1, 512)) * loudness)

    result = build(*onnx_recipe(model, tmp_path), f"calibration.path={tmp_path / 'x.npy'}", "targets=[tflite_int8]")

    assert (result.errors, result.ok) == ([], True)
    assert worst_sqnr(result) > 20
    assert not float_ops(read(result.out / "model_int8.tflite"))
    assert "LOG" in [op.name for op in read(result.out / "model_int8_front.tflite").ops]
