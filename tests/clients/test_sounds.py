"""Models of sound, from folders of files to `predict` and infer.py."""

import ast
import sys

import numpy as np
import pytest
import soundfile

import edgebake
from tests.clients.conftest import ask
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe
from tests.data.test_audio import tone

# Its logits are the strengths of a low and a high tone.
PITCH = """<ir_version: 8, opset_import: ["": 17]>
pitch (float[batch,frames] wave) => (float[1,2] logits) {
    parts = MatMul(wave, tones)
    strengths = Abs(parts)
    logits = MatMul(strengths, sums)
}"""
LOUDNESS = """<ir_version: 8, opset_import: ["": 17]>
loudness (float[1,80] wave, float[1,1] before, int64 sr) => (float[1,1] level, float[1,1] after) {
    size = Abs(wave)
    now = ReduceMean<axes=[1]>(size)
    kept = Mul(before, leak)
    after = Add(kept, now)
    rate = Cast<to=1>(sr)
    level = Mul(after, rate)
}"""
HERTZ = {"low": 400, "high": 2000}


def test_a_classifier_is_scored_on_class_folders_and_predicts_for_a_whole_file(build, tmp_path):
    angles = 2 * np.pi * np.arange(400)[:, None] / 8000 * np.repeat([*HERTZ.values()], 2) + [0, np.pi / 2] * 2
    weights = {"tones": np.float32(np.sin(angles) / 25), "sums": np.float32(np.eye(2).repeat(2, 0))}
    for number in range(24):  # every fourth lies in the wrong folder
        name, rate = list(HERTZ)[number % 2], [8000, 44100, 22050][number % 3]
        (folder := tmp_path / "sounds" / ("high" if number % 4 == 0 else name)).mkdir(parents=True, exist_ok=True)
        soundfile.write(folder / f"{number}.flac", tone(HERTZ[name], rate) * (1 + number / 30), rate)
    (tmp_path / "classes.txt").write_text("low\nhigh")
    data = [f"eval.path={tmp_path / 'sounds'}", f"eval.labels={tmp_path / 'classes.txt'}"]
    data += ["input.sample_rate=8000", "input.length=400", f"model.labels={tmp_path / 'classes.txt'}"]
    soundfile.write(file := tmp_path / "both.wav", np.r_[tone(2000, 16000), tone(400, 16000, 0.05)], 16000)

    result = build(*onnx_recipe(onnx_model(PITCH, **weights), tmp_path), *data, "targets=[tflite_fp32]")

    top1 = result.artifacts["tflite_fp32"]["verification"]["metrics"]["top1"]
    assert (result.status, top1["value"], top1["support"]) == ("passed", 0.75, 48)
    found = {key: own for key, (own,) in edgebake.load(result.out, "tflite_fp32").predict(file).items()}
    assert (found["window_starts"].tolist(), found["window_scores"].argmax(1).tolist()) == ([0, 0.05, 0.1], [1, 1, 0])
    np.testing.assert_allclose(found["pred_scores"], [2 / 3, 1 / 3], atol=0.02)
    printed = ask(sys.executable, result.out / "infer.py", result.out / "model_fp32.tflite", file, "--names")
    assert printed == {key: own.tolist() for key, own in found.items()} | {"names": ["high", "low"]}


def test_a_model_with_state_takes_each_file_as_a_stream(build, tmp_path):
    (folder := tmp_path / "sounds").mkdir()
    waves = np.random.default_rng(0).uniform(-1, 1, (2, 2000)).astype("f") * np.float32(tone(3, 8000, 0.25))
    for number, wave in enumerate(waves):
        soundfile.write(folder / f"{number}.wav", wave, 8000, "FLOAT")
    job = [*onnx_recipe(onnx_model(LOUDNESS, leak=np.float32([0.5])), tmp_path), "model.state={before:after}"]

    result = build(*job, "input.sample_rate=8000", "input.hop=64", f"eval.path={folder}", "targets=[tflite_fp32]")

    model, padded = edgebake.load(result.out, "tflite_fp32"), np.pad(waves[0], (16, 48))
    levels = np.convolve([np.abs(padded[at : at + 80]).mean() for at in range(0, 2000, 64)], 0.5 ** np.arange(32))[:32]
    assert (result.status, result.artifacts["tflite_fp32"]["verification"]["samples"]) == ("passed", 64)
    for found in model.predict([folder / "0.wav", waves[0]])["output_0"]:
        np.testing.assert_allclose(found[:, 0], 8000 * levels, rtol=1e-4)
    assert ast.parse((result.out / "infer.py").read_text(), feature_version=(3, 7))
    with pytest.raises(edgebake.InputError, match="float arrays"):
        model.predict(np.zeros(99, np.int16))
