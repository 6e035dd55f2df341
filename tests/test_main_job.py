import numpy as np

import edgebake
from tests.conftest import CLASSIFIER
from tests.yolo import write_yolo

TARGETS = ["onnx", "saved_model", "pb", *(f"tflite_{form}" for form in ("fp32", "fp16", "dynamic", "int8", "int16x8"))]


def test_one_recipe_builds_and_verifies_every_target(build, pictures, other_pictures):
    result = build(
        *CLASSIFIER,
        f"calibration.path={pictures}",
        f"eval.path={other_pictures}",
        f"targets={TARGETS}",
        "model.task=classify",
    )

    assert result.errors == []
    assert {name: a["verification"]["status"] for name, a in result.artifacts.items()} == dict.fromkeys(
        TARGETS, "passed"
    )
    stored = {name: set(a["graph"]["constant_bytes"]) for name, a in result.artifacts.items() if "graph" in a}
    assert "float16" in stored["tflite_fp16"]
    assert {"int8", "float32"} <= stored["tflite_dynamic"]
    assert result.artifacts["tflite_dynamic"]["graph"]["float_ops"] > 0
    assert result.artifacts["tflite_int8"]["graph"]["float_ops"] == 0
    assert result.artifacts["tflite_int16x8"]["graph"]["float_ops"] == 0
    batch = np.random.default_rng(0).random((2, 3, 32, 32), np.float32)
    (expected,), (found,) = (edgebake.load(result.out, name).run(batch) for name in ("onnx", "tflite_fp32"))
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_detector_gets_a_raw_head_for_int8(build, pictures, other_pictures, tmp_path):
    weights = write_yolo(tmp_path / "pose.pt", pictures, "Pose")
    result = build(
        "model=ultralytics", f"model.weights={weights}", f"calibration.path={pictures}", "targets=[tflite_int8]"
    )

    assert result.errors == []
    assert result.artifacts["tflite_int8"]["head"]["form"] == "raw"
    found = edgebake.load(result.out, "tflite_int8").predict(sorted(other_pictures.iterdir())[:4], min_score=0.25)
    assert sum(map(len, found["pred_boxes"])) > 0
    assert all(points.shape[1:] == (5, 3) for points in found["pred_keypoints"])
