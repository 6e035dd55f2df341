import shutil

import numpy as np
import pytest

import edgebake
from edgebake.config.sections import Gate, Limits, Tolerance
from edgebake.evaluation.task_gates import own_gates
from edgebake.records.verdict import Metric
from tests.compiler.quantization.conftest import network
from tests.yolo import write_yolo


@pytest.fixture
def labelled(int8, other_pictures, tmp_path):
    """Class folders in which the float model is always right."""
    model = edgebake.load(int8("plain", "targets=[onnx]").out, "onnx")
    files = sorted(other_pictures.iterdir())
    for file, labels in zip(files, model.predict(files)["pred_labels"], strict=True):
        (tmp_path / "val" / f"class{labels[0]}").mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "val" / f"class{labels[0]}")
    (tmp_path / "classes.txt").write_text("".join(f"class{index}\n" for index in range(10)))
    return [f"eval.path={tmp_path / 'val'}", f"eval.labels={tmp_path / 'classes.txt'}"]


def test_dead_scores_beside_boxes_fail_although_the_whole_tensor_looks_fine(int8):
    result = int8("BoxesAndScores", "head=original")
    (output,) = result.artifacts["tflite_int8"]["verification"]["outputs"]

    assert output["cosine"] > 0.999
    assert result.exit_status == 3
    assert "scores share a scale" in result.errors[0]
    assert result.artifacts["tflite_int8"]["verification"]["diverged_at"] == "tflite_int8"
    assert int8("BoxesAndScores", "quant.float_tail=true").status == "passed"


def test_heads_in_int8(build, pictures, other_pictures, tmp_path):
    weights = write_yolo(tmp_path / "pose.pt", pictures, "Pose")
    job = ["model=ultralytics", f"model.weights={weights}", f"calibration.path={pictures}", "targets=[tflite_int8]"]
    job.append(f"eval.path={other_pictures}")
    original = build(*job, "head=original")
    assert original.exit_status == 3
    assert "scores share a scale with pixel boxes" in original.errors[0]

    whole, with_tail = (
        build(*job, key).artifacts["tflite_int8"] for key in ("head=normalized", "quant.float_tail=true")
    )
    assert (whole["verification"]["failures"], with_tail["verification"]["status"]) == ([], "passed")
    assert (whole["kept_in_float"], [t["dtype"] for t in whole["contract"]["outputs"]]) == (0, ["int8"])
    assert [t["dtype"] for t in with_tail["contract"]["outputs"]] == ["float32"]
    assert with_tail["graph"]["constant_bytes"]["int8"] > with_tail["graph"]["constant_bytes"]["float32"]


def test_relative_and_absolute_gates(int8, labelled):
    sound = int8("plain", *labelled, "gate.keep=0.8", "gate.min.top5=0.85")
    top1 = sound.artifacts["tflite_int8"]["verification"]["metrics"]["top1"]
    assert (sound.status, top1["reference"]) == ("passed", 1)

    broken = int8(
        "with_outliers", *labelled, "quant.search=false", "target.tflite_int8.min_sqnr_db=null", "gate.keep=0.98"
    )
    assert broken.exit_status == 3
    assert any("gate.keep asks for 98%" in m for m in broken.artifacts["tflite_int8"]["verification"]["failures"])

    with pytest.raises(edgebake.InputError, match=r"needs eval\.labels"):
        int8("plain", "gate.min.top1=0.5")


def test_named_sets_are_judged_apart_and_overlap_is_reported(int8, pictures):
    result = int8("plain", f"eval.sets.seen.path={pictures}", "eval.sets.seen.count=10")
    sets = result.artifacts["tflite_int8"]["verification"]["sets"]

    assert {name: (s["samples"], s["calibration_overlap"]) for name, s in sets.items()} == {
        "eval": (24, 0),
        "seen": (10, 10),
    }
    doubt = result.artifacts["tflite_int8"]["verification"]["doubts"][0]
    assert doubt["text"].startswith("On seen: ") and "10 more were used for calibration" in doubt["text"]


def test_samples_that_calibration_leaves_over_are_used_for_verification(build, pictures):
    result = build(*network("plain"), f"calibration.path={pictures}", "calibration.count=6", "targets=[tflite_int8]")
    verdict = result.artifacts["tflite_int8"]["verification"]

    assert (verdict["samples"], verdict["calibration_overlap"]) == (18, 0)


def test_weights_that_were_never_loaded_leave_a_build_unverified(build, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(20, 5)))
    job = ["model=torch", "model.factory=torch.nn:Linear", "model.kwargs={in_features:5,out_features:3}"]
    result = build(*job, "model.input_shapes=[[1,5]]", f"eval.path={tmp_path / 'x.npy'}", "targets=[onnx]")

    assert (result.status, result.exit_status) == ("unverified", 0)
    assert [doubt["cause"] for doubt in result.artifacts["onnx"]["verification"]["doubts"]] == ["random_weights"]


def metric(value, interval):
    return Metric(value, interval, 1.0, value, interval, 30, "no objects", [])


@pytest.mark.parametrize(
    ("found", "fails", "is_open"),
    [
        (metric(0.99, [0.985, 1]), False, False),
        (metric(0.99, [0.95, 1]), False, True),
        (metric(0.97, [0.95, 1]), True, True),
        (metric(None, None), True, False),
    ],
)
def test_a_gate_inside_the_interval_is_undecided_and_nothing_to_compare_fails(found, fails, is_open):
    checks = list(own_gates("detect", {"agreement_box_ap": found}, Limits(Tolerance(), "", Gate(keep=0.98)), False))

    assert (any(check.status == "failed" for check in checks), any(check.doubt for check in checks)) == (fails, is_open)


def test_arrays_with_labels_are_scored(build, tmp_path):
    samples = (
        np.random.default_rng(0).random((40, 3, 32, 32), np.float32) * np.linspace(0.1, 1, 40)[:, None, None, None]
    )
    np.save(tmp_path / "x.npy", samples.astype(np.float32))
    (logits,) = edgebake.load(build(*network("plain"), "targets=[onnx]").out, "onnx").run(samples.astype(np.float32))
    labels = logits.argmax(1)
    labels[:10] = (labels[:10] + 1) % 10
    np.save(tmp_path / "y.npy", labels)
    result = build(
        *network("plain"), f"eval.path={tmp_path / 'x.npy'}", f"eval.labels={tmp_path / 'y.npy'}", "targets=[onnx]"
    )

    assert result.artifacts["onnx"]["verification"]["metrics"]["top1"]["value"] == 0.75
