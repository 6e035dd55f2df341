"""Other people's trained ONNX files, with a decoder or with a state."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

import edgebake

pytestmark = pytest.mark.real_data
NANODET = Path(__file__).parents[2] / "docs/examples/nanodet.py"
NANODET_INPUT = ["input.resize=letterbox_top_left", "input.bgr=true", "input.divisor=1"]
NANODET_INPUT += ["input.mean=[103.53,116.28,123.675]", "input.std=[57.375,57.12,58.395]"]


@pytest.mark.parametrize(
    ("name", "words"),
    [("yolox_nano", ["model.decoder=yolox"]), ("nanodet_m", [f"model.decoder={NANODET}:decode", *NANODET_INPUT])],
)
def test_a_decoder_finds_the_labelled_objects(name, words, build, real_data):
    photos = real_data / "coco/val"
    data = [f"eval.path={photos}", f"eval.labels={real_data / 'coco/instances.json'}", "eval.count=12"]
    data.append(f"model.labels={real_data / 'coco/instances.json'}")

    result = build("model=onnx", f"model.path={real_data / 'models' / name}.onnx", *words, *data, "targets=[onnx]")

    assert result.artifacts["onnx"]["verification"]["metrics"]["box_ap"]["value"] > 0.15
    decoder = runpy.run_path(str(NANODET))["decode"] if name == "nanodet_m" else None
    found = edgebake.load(result.out, "onnx", decoder=decoder).predict(sorted(photos.iterdir())[:4])
    assert np.concatenate(found["pred_boxes"]).shape[0] >= 4


def test_a_voice_detector_keeps_its_decisions_for_30_seconds_on_its_own_int8_state(build, real_data, tmp_path):
    recording = np.load(real_data / "arrays/silero_vad.npz")["input"]
    np.savez(tmp_path / "start.npz", input=recording[:242], sr=16000)
    np.savez(tmp_path / "long.npz", input=(frames := np.concatenate([recording] * 2)), sr=16000)
    model = [f"model.path={real_data / 'models/silero_vad.onnx'}", "model.input_shapes=[[1,576],[2,1,128],[]]"]
    data = [f"calibration.path={tmp_path / 'start.npz'}", f"eval.path={tmp_path / 'long.npz'}"]

    result = build("model=onnx", *model, "model.state={state:stateN}", *data, "targets=[onnx,tflite_int8]")

    assert result.status == "passed", result.errors
    original, found = (
        np.array([p.item() > 0.5 for p, _ in edgebake.load(result.out, target).stream((x, 16000) for x in frames)])
        for target in ("onnx", "tflite_int8")
    )
    assert len(frames) * 0.032 > 30 and 0.3 < original.mean() < 0.7 and (original == found).mean() >= 0.97
    assert result.artifacts["tflite_int8"]["verification"]["drift"][0]["steps"] == len(frames)


def test_a_voice_detector_is_built_and_scored_from_wav_files_at_another_rate_in_stereo(build, real_data, tmp_path):
    speech = np.load(real_data / "arrays/silero_vad.npz")["input"][:, 0]
    for number, frames in enumerate(parts := np.split(speech, 4)):
        wave = resample_poly(frames[:, 64:].ravel(), 441, 160)
        soundfile.write(tmp_path / f"{number}.wav", wave[:, None] * [1.2, 0.8], 44100, "PCM_24")
    model = [f"model.path={real_data / 'models/silero_vad.onnx'}", "model.input_shapes=[[1,576],[2,1,128],[]]"]
    data = [f"calibration.path={tmp_path}", "input.sample_rate=16000", "input.hop=512"]

    result = build("model=onnx", *model, "model.state={state:stateN}", *data, "targets=[onnx,tflite_int8]")

    assert result.status == "passed", result.errors
    original, files = edgebake.load(result.out, "onnx"), sorted(tmp_path.glob("*.wav"))
    wanted = np.array([p.item() > 0.5 for frames in parts for p, _ in original.stream((x, 16000) for x in frames)])
    found = np.concatenate(edgebake.load(result.out, "tflite_int8").predict(files)["output_0"])[:, 0] > 0.5
    assert 0.3 < wanted.mean() < 0.7 and (wanted == found).mean() >= 0.97
