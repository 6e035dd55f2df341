"""A build passes only on enough real samples that calibration did not use, and takes more while it is in doubt."""

import re
import shlex

import numpy as np
import onnx
import pytest
from PIL import Image

import edgebake
from edgebake.records.errors import InputError
from tests.compiler.conversion.helpers import onnx_model

HEADER = '<ir_version: 9, opset_import: ["" : 17]> g '
DENSE = "(float[1,16] x) => (float[1,10] y) { y = MatMul(x, w) }"
PICTURE = "(float[1,3,8,8] x) => (float[1,4,6,6] y) { y = Conv(x, k) }"
INT8 = ["targets=[tflite_int8]", "quant=fast"]


@pytest.fixture
def job(tmp_path):
    """Each keyword but the weights, `w` and `k`, is a set of arrays."""

    def write(text, w=(16, 10), k=(4, 3, 3, 3), **sets):
        onnx.save(onnx_model(HEADER + text, w=w, k=k), tmp_path / "net.onnx")
        for name, samples in sets.items():
            np.save(tmp_path / f"{name}.npy", np.float32(samples))
        paths = [f"{name}.path={tmp_path / name}.npy" for name in sets]
        return ["model=onnx", f"model.path={tmp_path / 'net.onnx'}", "onnx.slim=false", "targets=[onnx]", *paths]

    return write


def rows(count, *shape, seed=1):
    return np.random.default_rng(seed).normal(size=(count, *(shape or (16,))))


def verdict(result):
    (artifact,) = result.artifacts.values()
    return artifact["verification"]


def doubts(result):
    assert (result.status, result.exit_status) == ("unverified", 0)
    return " ".join(doubt["text"] for doubt in verdict(result)["doubts"])


def test_some_calibration_samples_are_always_held_out(build, job):
    result = build(*job(DENSE, calibration=rows(40)), "model.task=signal", *INT8)

    assert (result.status, result.manifest["calibration"]["samples"]) == ("passed", 24)
    assert (verdict(result)["samples"], verdict(result)["calibration_overlap"]) == (16, 0)


def test_samples_that_calibrated_do_not_count_under_another_name(build, job):
    copied = build(*job(DENSE, calibration=rows(40), eval=rows(40)), "model.task=signal", *INT8)
    assert "40 more were used for calibration" in doubts(copied)

    mixed = build(*job(DENSE, calibration=rows(40), eval=rows(60)), "model.task=signal", *INT8)
    assert (mixed.status, verdict(mixed)["samples"], verdict(mixed)["calibration_overlap"]) == ("passed", 20, 40)


@pytest.mark.parametrize(
    ("samples", "text"),
    [
        (rows(5), "Name at least 8 different ones"),
        (rows(1).repeat(30, 0), "29 are repeats"),
        (rows(1) + rows(30, seed=2) * 1e-6, "the same output for every sample"),
    ],
)
def test_few_or_like_samples_prove_nothing(build, job, samples, text):
    assert text in doubts(build(*job(DENSE, eval=samples)))


def test_frames_of_one_still_scene_prove_nothing(build, job, tmp_path):
    (tmp_path / "frames").mkdir()
    scene = np.random.default_rng(0).integers(20, 200, (8, 8, 3))
    for number, flicker in enumerate(np.random.default_rng(1).integers(0, 3, (20, 8, 8, 3))):
        Image.fromarray(np.uint8(scene + flicker)).save(tmp_path / f"frames/{number}.png")

    assert "all alike" in doubts(build(*job(PICTURE), "input=unit", f"eval.path={tmp_path / 'frames'}"))


def test_the_sample_photos_prove_nothing(build, job):
    assert "sample photos" in doubts(build(*job(PICTURE), "input=unit"))


def test_without_samples_a_float_file_is_compared_on_noise(build, job, tmp_path):
    (tmp_path / "hook.py").write_text(
        "def rewrite(graph):\n    graph.tensors()['w'].values = graph.tensors()['w'].values * 2\n"
    )

    assert "only on noise" in doubts(build(*job(DENSE)))
    assert build(*job(DENSE), f"onnx.rewrites=[{tmp_path / 'hook.py'}:rewrite]").status == "failed"
    assert "only on noise" in doubts(build(*job("(float[1,16] x) => (float[1,16] y) { y = Log(x) }")))


def test_an_int8_file_is_checked_on_every_sample(build, job):
    samples = rows(200, seed=2)
    samples[7::10] *= 30
    result = build(*job(DENSE, calibration=rows(100), eval=samples), "model.task=signal", "verify.count=2", *INT8)

    assert (result.status, verdict(result)["samples"]) == ("failed", 200)


def test_an_undecided_check_takes_more_of_the_samples_that_are_left_over(build, job):
    words = ["model.task=classify", "calibration.count=100", "gate.keep=0.93", *INT8]
    few, many = (build(*job(DENSE, calibration=rows(count)), *words) for count in (132, 1000))

    assert "times as many evaluation samples (eval.path) to settle it" in doubts(few)
    assert many.status == "passed" and 32 < verdict(many)["samples"] < 900


def test_a_stream_is_calibrated_and_checked_to_its_end(build, job):
    text = """(float[1,16] x, float[1,10] h) => (float[1,10] y, float[1,10] next) {
        next = MatMul(x, w)  y = Add(next, h) }"""
    steps = rows(2400) * np.where(np.arange(2400) < 2100, 0.01, 1)[:, None]
    result = build(*job(text, calibration=steps), "model.state={h:next}", "calibration.count=100", *INT8)
    loud = steps[-20:].astype(np.float32)
    found = np.concatenate([state for _, state in edgebake.load(result.out, "tflite_int8").stream(loud)])

    assert (verdict(result)["drift"][0]["steps"], verdict(result)["samples"]) == (2400, 2300)
    assert np.abs(found).max() > 1


def test_pictures_need_a_known_scaling(build, job, pictures):
    for_pictures = [f"eval.path={pictures}"], ["input.fold_normalization=true"]
    for words in (*for_pictures, ["consumer=mediapipe", "targets=[tflite_fp32]"]):
        with pytest.raises(InputError, match=r"input=unit .*input=imagenet"):
            build(*job(PICTURE), *words)
    assert build(*job(PICTURE)).artifacts["onnx"]["contract"]["preprocessing"] is None


@pytest.mark.parametrize(
    ("preset", "low", "high", "fits"),
    [
        ("unit", 0, 1, True),
        ("unit", 0, 0.2, True),
        ("imagenet", -1.8, 2.2, True),
        ("unit", 0, 255, False),
        ("unit", -1, 1, False),
        ("imagenet", 0, 1, False),
        ("signed", 0, 1, False),
        ("pixels", 0, 1, False),
        ("caffe", -2.1, 2.6, False),
    ],
)
def test_arrays_must_not_contradict_the_scaling(build, job, preset, low, high, fits):
    words = [*job(PICTURE, eval=np.random.default_rng(0).uniform(low, high, (8, 3, 8, 8))), f"input={preset}"]
    if fits:
        assert build(*words).artifacts["onnx"]["contract"]["preprocessing"]
    else:
        with pytest.raises(InputError, match="Arrays go to the model unchanged"):
            build(*words)


def test_the_override_that_a_doubt_suggests_settles_it(build, job, tmp_path):
    samples = rows(100) * np.where(np.arange(16) == 0, 40, 1)
    text = """(float[1,16] x) => (float[1,2,5] "a:0") { m = MatMul(x, w)  "a:0" = Reshape(m, k) }"""
    words = [
        *job(text, w=np.float32(rows(16, 10) * (np.arange(16) > 0)[:, None]), k=[1, 2, 5], calibration=samples),
        *INT8,
    ]
    (override,) = shlex.split(re.search("'model.roles=.*?'", doubts(build(*words)))[0])

    assert build(*words, override.replace("ROLE", "logits")).status == "passed"
    assert build(*words, override.replace("ROLE", "points")).status == "failed"
