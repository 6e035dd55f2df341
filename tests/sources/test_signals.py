import numpy as np
import onnx
import pytest

import edgebake
from tests.compiler.conversion.helpers import assert_passed, onnx_model

NET = """<ir_version: 8, opset_import: ["" : 17]> net (float[batch,2,16000] mix) => (float[batch,2,16000] voice) {
    frames = Conv<strides=[8], pads=[4,4]>(mix, analysis) gate = Sigmoid(frames) kept = Mul(frames, gate)
    voice = ConvTranspose<strides=[8], pads=[4,4]>(kept, synthesis) }"""
CLIPS = """
import itertools, numpy as np
def endless():
    for seed in itertools.count():
        yield np.random.default_rng(seed).uniform(-0.3, 0.3, (2, 16000))
def few():
    return [{"mix": clip[None]} for clip in itertools.islice(endless(), 2)]
def mono():
    yield np.zeros(16000)
def empty():
    return []
def broken():
    yield 1 / 0
"""


@pytest.fixture
def recipe(tmp_path):
    model = onnx_model(NET, analysis=(8, 2, 16), synthesis=(8, 2, 16))
    onnx.helper.set_model_props(model, {"sample_rate": "16000"})
    onnx.save(model, tmp_path / "net.onnx")
    (tmp_path / "clips.py").write_text(CLIPS)
    return ["recipe=audio", f"model.path={tmp_path / 'net.onnx'}", "calibration.count=6"]


def test_a_waveform_model_is_calibrated_by_a_function_and_scored_in_db(build, recipe, tmp_path):
    result = build(*recipe, f"calibration.function={tmp_path}/clips.py:endless")

    assert_passed(result)
    verdict = result.artifacts["tflite_int16x8"]["verification"]
    assert (verdict["samples"], verdict["calibration_overlap"]) == (16, 0)
    assert 20 < verdict["metrics"]["agreement_sdr_db"]["value"] < 90
    for target in result.artifacts:
        model = edgebake.load(result.out, target)
        assert model.metadata["sample_rate"] == "16000"
        assert model.run(np.zeros((1, 2, 16000)))[0].shape == (1, 2, 16000)


def test_of_a_function_that_runs_out_some_samples_are_held_out(build, recipe, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = build(*recipe, "calibration.function=clips:few", "targets=[onnx]")

    assert result.artifacts["onnx"]["verification"]["samples"] == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mono", r"\[16000\].*\[1, 2, 16000\]|\[1, 2, 16000\].*\[16000\]"),
        ("empty", "gave no samples"),
        ("broken", "line 13"),
    ],
)
def test_a_bad_function_is_explained(build, recipe, tmp_path, name, message):
    with pytest.raises(edgebake.InputError, match=message):
        build(*recipe, f"calibration.function={tmp_path}/clips.py:{name}")
