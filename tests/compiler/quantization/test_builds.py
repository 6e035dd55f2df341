import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import edgebake
from edgebake.compiler.ir import ops
from edgebake.compiler.ir.summary import float_ops
from edgebake.compiler.passes.dense import dense_as_convolution
from edgebake.compiler.tflite.reader import read
from edgebake.data.images import read_image
from edgebake.data.preprocessing import fit, to_input
from tests.compiler.quantization.conftest import network, worst_sqnr


def graph_of(result):
    return read(result.out / "model_int8.tflite")


def ran(result):
    return {stage.name for stage in result.stages if not stage.cached}


def test_every_method_makes_its_own_file_from_the_same_statistics(int8):
    digests, steps = set(), {}
    for method in ("minmax", "mse", "percentile", "kl"):
        # A search could set a file apart even if its ranges were another method's.
        result = int8("LongTailed", f"quant.method={method}", "quant.search=false")
        graph = graph_of(result)
        (product,) = (op.result for op in graph.ops if isinstance(op, ops.Mul))
        steps[method] = product.quantized.scale
        digests.add(result.artifacts["tflite_int8"]["sha256"])

        assert result.ok
        if method != "minmax":
            assert not ran(result) & {"export", "convert", "tflite_fp32", "calibrate", "round_weights"}
            assert steps[method] < steps["minmax"]  # it gives up the tail for finer steps

    assert len(digests) == len(set(steps.values())) == 4


def test_the_order_of_the_samples_changes_no_byte(int8, pictures, tmp_path):
    (tmp_path / "reversed").mkdir()
    for number, file in enumerate(sorted(pictures.iterdir(), reverse=True)):
        shutil.copy(file, tmp_path / "reversed" / f"{number:03}.png")
    first, second = int8("plain"), int8("plain", f"calibration.path={tmp_path / 'reversed'}")

    assert "survey" in ran(second)
    assert first.artifacts["tflite_int8"]["sha256"] == second.artifacts["tflite_int8"]["sha256"]


def test_ops_that_xnnpack_lacks_stay_only_for_kernels_that_have_them(int8):
    own = {"HARD_SWISH", "PRELU"}
    result = int8("slow_under_xnnpack", "quant.search=false", "targets=[tflite_int8,vela]")
    for_xnnpack, for_vela = graph_of(result), read(result.out / "model_vela_cpu.tflite")
    for_micro = int8("slow_under_xnnpack", "quant.search=false", "consumer=micro")

    assert result.ok
    assert for_micro.ok
    assert own.isdisjoint(op.name for op in for_xnnpack.ops)
    assert own <= {op.name for op in for_vela.ops} & {op.name for op in graph_of(for_micro).ops}
    assert not any(name.startswith(("calibrate", "survey")) for name in ran(for_micro))


@pytest.mark.parametrize("io", ["int8", "uint8", "float32"])
def test_input_and_output_types(int8, io):
    result = int8("plain", f"quant.io={io}")
    graph = graph_of(result)

    assert [value.dtype for value in (*graph.inputs, *graph.outputs)] == [io, io]
    assert worst_sqnr(result) == pytest.approx(worst_sqnr(int8("plain")), abs=1)


@pytest.mark.parametrize(("granularity", "is_per_channel"), [("channel", True), ("tensor", False)])
def test_weight_granularity(int8, granularity, is_per_channel):
    graph = graph_of(int8("plain", f"quant.granularity={granularity}"))

    assert {op.has_per_channel_weights for op in graph.ops if isinstance(op, ops.Layer)} == {is_per_channel}


def test_adaptive_rounding_lowers_the_error(int8):
    coarse = ["quant.granularity=tensor", "quant.search=false"]

    assert worst_sqnr(int8("plain", *coarse)) > worst_sqnr(int8("plain", *coarse, "quant.rounding=nearest"))


def test_equalization_rescues_per_tensor_weights(int8):
    assert int8("with_outliers", "quant.granularity=tensor", "quant.equalize=false").status == "failed"
    assert worst_sqnr(int8("with_outliers", "quant.granularity=tensor")) > 25


def test_a_folded_model_with_a_pinned_scale_takes_raw_pixels(int8, other_pictures):
    normalized = ["input.mean=[0.2,0.1,0.3]", "input.std=[0.7,0.9,0.8]", "targets=[tflite_int8,onnx]"]
    pinned = ["input.fold_normalization=true", f"quant.input_scale={1 / 255}", "quant.io=uint8"]
    result = int8("plain", *normalized, *pinned)
    model = edgebake.load(result.out, "tflite_int8")
    pixels = fit(read_image(other_pictures / "000.png"), model.contract.preprocessing)
    (stored,), output = model.runner.invoke([pixels[None]]).values(), model.contract.outputs[0]
    unfolded = int8("plain", *normalized, "targets=[onnx]")
    (expected,) = edgebake.load(unfolded.out, "onnx").run(to_input(pixels, model.contract.preprocessing))

    assert result.ok
    np.testing.assert_allclose(
        (stored.astype(float) - output.zero_point) * output.scale, expected, atol=4 * output.scale
    )


def test_the_last_matching_rule_decides(int8):
    rules = "quant.rules=[{op:CONV_2D},{module:'conv[01]',precision:int8},{module:head}]"
    result = int8("plain", rules, "quant.equalize=false")  # which would add MULs beside the float ops
    graph = graph_of(result)

    assert {op.origin.module for op in float_ops(graph)} == {"conv2", "conv3", "head"}
    assert result.artifacts["tflite_int8"]["kept_in_float"] == 3


def test_a_rule_that_matches_nothing_is_an_error(int8):
    with pytest.raises(edgebake.InputError, match="Did you mean 'conv1'"):
        int8("plain", "quant.rules=[{module:cnv1}]")


def test_nothing_falls_back_to_float_silently(int8):
    refused, allowed = int8("Sine"), int8("Sine", "quant.allow_float=true")

    assert refused.exit_status == 1
    assert "no integer kernel for 1 SIN" in refused.errors[0]
    assert allowed.ok
    assert any("SIN" in warning for warning in allowed.warnings)


def test_int8_without_usable_data_converts_nothing(build, pictures, tmp_path):
    job = [*network("plain"), "targets=[tflite_int8]", f"cache={tmp_path / 'cache'}"]
    (tmp_path / "data").mkdir()
    with pytest.raises(edgebake.InputError, match=r"calibration\.path"):
        build(*job)
    with pytest.raises(edgebake.InputError, match="holds no images"):
        build(*job, f"calibration.path={tmp_path / 'data'}")
    Image.new("RGB", (40, 40)).save(tmp_path / "data" / "fine.png")
    (tmp_path / "data" / "torn.png").write_bytes((pictures / "000.png").read_bytes()[:900])
    with pytest.raises(edgebake.InputError, match=r"torn\.png"):
        build(*job, f"calibration.path={tmp_path / 'data'}")

    assert not list((tmp_path / "cache").rglob("*.onnx"))


PUBLIC_CONVERTER = """
import sys, numpy as np, tensorflow as tf
forms = {"int8": "TFLITE_BUILTINS_INT8", "int16x8": "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"}
for name, ops in forms.items():
    converter = tf.lite.TFLiteConverter.from_saved_model("out/model_saved_model")
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in np.load("samples.npy"))
    converter.target_spec.supported_ops = [getattr(tf.lite.OpsSet, ops)]
    open(name + ".tflite", "wb").write(converter.convert())
"""


def test_the_plainest_settings_quantize_as_tensorflows_converter_does(int8, pictures, tmp_path):
    plain = ["quant.method=minmax", "quant.consumer_ranges=false", "quant.rounding=nearest", "quant.io=float32"]
    result = int8("plain", *plain, "quant.search=false", "targets=[saved_model,tflite_int8,tflite_int16x8]")
    how = edgebake.load(result.out, "tflite_int8").contract.preprocessing
    samples = np.concatenate([to_input(fit(read_image(file), how), how) for file in pictures.iterdir()])
    np.save(tmp_path / "samples.npy", samples.transpose(0, 2, 3, 1))
    subprocess.run([sys.executable, "-c", PUBLIC_CONVERTER], cwd=tmp_path, check=True, capture_output=True)

    for form in ("int8", "int16x8"):
        ours, theirs = read(result.out / f"model_{form}.tflite"), read(tmp_path / f"{form}.tflite")
        convolved = {op.result for op in theirs.ops if isinstance(op, ops.Conv2D)}
        if form == "int16x8":
            dense_as_convolution(theirs)
        assert [op.name for op in ours.ops] == [op.name for op in theirs.ops]
        for mine, public in zip(ours.ops, theirs.ops, strict=True):
            headroom = 1.5 if form == "int16x8" else 1
            own, wanted = (
                op.result.quantized.scales if op.result.quantization else np.zeros(0) for op in (mine, public)
            )
            np.testing.assert_allclose(own / headroom, wanted, rtol=1e-4)
            if public.result in convolved:
                np.testing.assert_array_equal(mine.weights.constant, public.weights.constant)


@pytest.mark.parametrize("setting", ["quant.equalize=true", "quant.equalize=false", "quant=fast"])
def test_every_sample_sets_the_ranges_though_a_search_uses_only_some(uneven, tmp_path, setting):
    """A search uses 48 and a quarter of them, so it often misses the lowest or the highest value."""
    for seed in range(3):
        np.save(
            tmp_path / "calibration.npy", samples := np.random.default_rng(seed).normal(size=(300, 4, 8, 8)).astype("f")
        )

        (entry,) = graph_of(uneven(setting, "quant.method=minmax", "head=original")).inputs

        assert entry.quantized.scale == pytest.approx(np.ptp(samples) / 255, rel=1e-3)
