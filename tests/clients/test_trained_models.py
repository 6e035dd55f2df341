"""Published models in the real clients. Nothing is built for a client that is missing."""

import json
import subprocess
from unittest import mock

import numpy as np
import pytest

import edgebake
from edgebake.inference.decoding.overlap import box_iou
from tests.clients.conftest import ask, client
from tests.clients.test_mediapipe import assert_agrees

pytestmark = pytest.mark.real_data
MODELS = {
    "pose": "model=ultralytics model.weights={data}/models/yolo11n-pose.pt input.size=[320,320]",
    "resnet": "model=timm model.name=resnet18.a1_in1k",
    "yolox": "model=onnx model.path={data}/models/yolox_nano.onnx model.decoder=yolox input=yolox",
    "selfie": "model=onnx model.path={data}/models/selfie_segmenter.onnx model.task=semantic input=unit",
}


@pytest.fixture
def trained(build, real_data):
    def built(name, *overrides):
        source = real_data / ("imagenet" if name == "resnet" else "coco")
        shown = real_data / "people/images" if name in ("pose", "selfie") else source / "val"
        job = [word.format(data=real_data) for word in MODELS[name].split()]
        job += [f"calibration.path={source / 'calibration'}", f"eval.path={shown}", "eval.count=24"]
        result = build(*job, "targets=[tflite_fp32,tflite_int8]", *overrides)
        assert result.errors == []
        return result, sorted(file for file in shown.rglob("*") if file.is_file())[:8]

    return built


def best_classes(folder, picture):
    """Those within one step of the best, since integer logits tie, under either of LiteRT's two sets of kernels.

    These round differently, so their logits lie up to 5 steps apart. tflite-runtime's kernels are like the plain ones.
    """
    best = set()
    for xnnpack in (True, False):
        model = edgebake.load(folder, "tflite_int8", xnnpack=xnnpack)
        (labels,), (scores,) = model.predict(picture, max_results=5).values()
        best.update(labels[np.log(scores[0] / scores) < 1.5 * model.contract.outputs[0].scale])
    return best


def decoded_here(command, model, picture, folder):
    """What `predict` finds in the picture if the command's runtime computes the outputs."""

    def run(inputs):
        np.save(folder / "input.npy", inputs[0])
        outputs = ask(*command, folder / "input.npy")
        return [np.array(outputs[f"output_{position}"], np.float32) for position in range(len(outputs))]

    with mock.patch.object(model, "run", run):
        return {key: each[0] for key, each in model.predict(picture).items()}


@pytest.mark.parametrize("name", ["pose", "resnet", "yolox"])
def test_infer_gives_the_results_of_predict(trained, name, tmp_path):
    python = client("tflite-runtime")
    result, pictures = trained(name)

    for target, artifact in result.artifacts.items():
        command, model = (
            [python, result.out / "infer.py", result.out / artifact["path"]],
            edgebake.load(result.out, target),
        )
        assert ask(*command, "--check")["status"] == "passed"
        assert sum((scores > 0.5).sum() for scores in model.predict(pictures)["pred_scores"]) > 2
        for picture in pictures:
            found, wanted = ask(*command, picture), {key: each[0] for key, each in model.predict(picture).items()}
            assert found.keys() == wanted.keys()
            if target == "tflite_fp32":
                for key, values in wanted.items():
                    np.testing.assert_allclose(np.ravel(found[key])[:20], values.ravel()[:20], atol=0.01)
                continue
            for key, values in decoded_here(command, model, picture, tmp_path).items():
                np.testing.assert_allclose(np.ravel(found[key]), values.ravel(), rtol=1e-6, atol=1e-6)
            if name == "resnet":
                assert found["pred_labels"][0] in best_classes(result.out, picture)
            else:
                # The two runtimes round differently, so suppression may keep another of an object's near-tied boxes.
                candidates = ask(*command, picture, "--iou=1")["pred_boxes"]
                overlap = box_iou(wanted["pred_boxes"][wanted["pred_scores"] > 0.5], candidates)
                assert (overlap.max(1, initial=0) > 0.8).all()


@pytest.mark.parametrize("name", ["oldest", "tensorflow-2.5"])
def test_an_old_runtime_gives_the_same_classes_or_refuses(trained, name):
    python = client(name)
    usual, pictures = trained("resnet")
    command = [python, "-I", usual.out / "infer.py", usual.out / "model_int8.tflite", pictures[0]]
    refusal = subprocess.run(command, capture_output=True, text=True)
    old, _ = trained("resnet", "tflite.oldest_runtime=2.5")

    found = [json.loads(subprocess.check_output([*command[:-1], picture]))["pred_labels"][0] for picture in pictures]

    assert (refusal.returncode, "tflite.oldest_runtime" in refusal.stderr) == (1, True)
    assert all(label in best_classes(old.out, picture) for label, picture in zip(found, pictures, strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_mediapipe_agrees_with_predict(trained, name, tmp_path):
    client("mediapipe")

    assert_agrees(*trained(name, "recipe=mediapipe"), tmp_path)
