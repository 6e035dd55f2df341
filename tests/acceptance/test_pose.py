"""The reference job: YOLO11n-pose at 320x320, calibrated on 100 COCO images."""

import pytest

from tests.targets.consumers.through_ultralytics import assert_same_objects, predict_with_ultralytics
from tests.targets.devices.standin import put_on_path

pytestmark = pytest.mark.real_data
FLOAT = ["onnx", "saved_model", "pb", "tflite_fp32"]


@pytest.fixture
def pose(build, real_data):
    job = ["model=ultralytics", f"model.weights={real_data / 'models/yolo11n-pose.pt'}", "input.size=[320,320]"]
    job += [f"calibration.path={real_data / 'coco/calibration'}", f"eval.path={real_data / 'coco/val'}"]
    return lambda *overrides: build(*job, f"eval.labels={real_data / 'coco/person_keypoints.json'}", *overrides)


def test_every_target_verifies(pose):
    result = pose(
        f"targets={[*FLOAT, 'tflite_fp16', 'tflite_dynamic', 'tflite_int8', 'tflite_int16x8']}", "eval.count=40"
    )

    assert result.status == "passed"
    for target in FLOAT:
        (output,) = result.artifacts[target]["verification"]["outputs"]
        errors = {group["name"]: group["relative_error"] for group in output["groups"]}
        assert errors.keys() == {"boxes", "scores", "keypoints", "visibility"}
        assert max(errors.values()) < 1e-4


def test_int8_keeps_its_accuracy(pose, real_data):
    """On 400 people. On the 100 images of coco/val, another processor's rounding moves AP by a point or two."""
    people = [f"eval.path={real_data / 'people/images'}", f"eval.labels={real_data / 'people/person_keypoints.json'}"]
    artifact = pose("targets=[tflite_int8]", *people).artifacts["tflite_int8"]
    metrics = artifact["verification"]["metrics"]

    assert artifact["graph"]["float_ops"] == 0
    assert metrics["keypoint_ap"]["support"] == 400
    assert metrics["keypoint_ap"]["reference"] == pytest.approx(0.508, abs=0.005)
    assert metrics["keypoint_ap"]["kept"] >= 0.95
    assert metrics["agreement_box_ap"]["value"] >= 0.95
    assert metrics["agreement_keypoint_ap"]["value"] >= 0.93


def test_it_fits_both_npus(pose):
    result = pose("targets=[edgetpu,vela]", "edgetpu.compile=false", "eval.count=6")

    assert result.errors == []
    assert result.artifacts["edgetpu"]["analysis"]["blockers"] == []
    assert result.artifacts["vela"]["vela"]["mapped_share"] == 1


def test_it_goes_through_onnx2tf_to_the_edge_tpu(pose, tmp_path, monkeypatch):
    put_on_path(tmp_path / "bin", monkeypatch)
    result = pose("convert.method=onnx2tf", "targets=[saved_model,pb,tflite_int8,edgetpu]", "eval.count=40")
    compiled = result.artifacts.pop("edgetpu")

    assert result.errors == []
    for artifact in (*result.artifacts.values(), compiled["twin"]):
        assert artifact["contract"]["conversion"]["method"] == "onnx2tf"
        assert artifact["verification"]["status"] == "passed"
    assert result.artifacts["tflite_int8"]["graph"]["float_ops"] == 0
    assert compiled["analysis"]["blockers"] == []
    assert compiled["edgetpu"]["mapped_share"] == 1


def test_ultralytics_finds_the_same_people(pose, real_data, tmp_path):
    result = pose("recipe=ultralytics", "input.size=[256,320]", "calibration.count=25", "eval.count=6")
    assert result.errors == []
    files = [real_data / "models/yolo11n-pose.pt", *(result.out / a["path"] for a in result.artifacts.values())]
    expected, *found = predict_with_ultralytics(
        files, sorted((real_data / "coco/val").iterdir())[:20], [256, 320], tmp_path
    )

    for target, objects in zip(result.artifacts, found, strict=True):
        assert_same_objects(expected, objects, is_exact=target in FLOAT)
