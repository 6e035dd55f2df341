"""`gate.keep_each` and `gate.max`, on whole builds of tiny ONNX models."""

import json

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.config.sections import Gate, Limits, Tolerance
from edgebake.evaluation.comparison import tally
from edgebake.evaluation.scoring import class_results
from edgebake.evaluation.task_gates import each_class, latency
from edgebake.records.verdict import RunTimes, Scores
from tests.compiler.conversion.helpers import onnx_model

HEADER = '<ir_version: 9, opset_import: ["" : 17]> g '
CLASSES = 12


def write_classifier(folder, each=40):
    """Class N is the largest of the twelve inputs. Returns the overrides, with labelled samples."""
    text = HEADER + "(float[1,12] x) => (float[1,12] y) { y = MatMul(x, w) }"
    onnx.save(onnx_model(text, w=np.eye(CLASSES, dtype="f")), folder / "net.onnx")
    labels, random = np.arange(CLASSES * each) % CLASSES, np.random.default_rng(0)
    np.save(folder / "x.npy", np.float32(random.normal(size=(len(labels), CLASSES)) + 5 * np.eye(CLASSES)[labels]))
    np.save(folder / "y.npy", labels)
    (folder / "names.txt").write_text("\n".join(f"kind{number}" for number in range(CLASSES)))
    job = ["model=onnx", f"model.path={folder}/net.onnx", f"model.labels={folder}/names.txt", "model.task=classify"]
    return [*job, f"eval.path={folder}/x.npy", f"eval.labels={folder}/y.npy", "targets=[tflite_fp16]"]


def checks(result):
    (artifact,) = result.record.artifacts.values()
    return {check.name: check for check in artifact.verification.checks}


def test_a_lost_class_fails_although_the_whole_keeps_enough(build, tmp_path):
    job = [*write_classifier(tmp_path), "gate.keep=0.85", "gate.keep_each=0.8"]
    (hook := tmp_path / "hook.py").write_text(
        "def f(graph):\n    w = graph.tensors()['w']\n    w.values = w.values.copy()\n    w.values[7, 7] = 0\n"
    )
    loose = ["target.tflite_fp16.min_sqnr_db=null", "target.tflite_fp16.min_agreement=null", "onnx.slim=false"]

    sound, broken = build(*job), build(*job, *loose, f"onnx.rewrites=[{hook}:f]")

    assert (sound.status, checks(sound)["gate.keep_each"].status) == ("passed", "passed")
    assert (broken.exit_status, checks(broken)["gate.keep"].status) == (3, "passed")
    assert "kind7 keeps 0.0% of its recall" in checks(broken)["gate.keep_each"].reason
    lost = broken.record.artifacts["tflite_fp16"].verification.classes[7]
    assert (lost.name, lost.value, lost.support) == ("kind7", 0, 40)


def judged(truth, found, floor=0.8):
    original, candidate = (
        [{"pred_labels": np.array([n]), "pred_scores": np.ones(1)} for n in s] for s in (truth, found)
    )
    counted = tally("classify", original, candidate, truth=list(truth), names=list(map(str, range(len(truth)))))
    scores = Scores("classify", len(truth), {}, [], [], list(class_results(counted, ["top1"], [])))
    return list(each_class(scores, Limits(Tolerance(), "t", Gate(keep_each=floor), is_float=False)))


def test_the_worst_of_many_classes_is_not_failed_by_chance():
    random, truth = np.random.default_rng(0), np.arange(30 * 40) % 30
    runs = [judged(truth, np.where(random.random(len(truth)) < 0.2, (truth + 1) % 30, truth)) for _ in range(20)]

    assert all(min(check.value for check in run) < 0.8 and run[0].status != "passed" for run in runs)
    assert sum(any(check.status == "failed" for check in run) for run in runs) <= 1


@pytest.mark.parametrize(
    ("each", "status", "doubt"), [(5, "skipped", True), (12, "skipped", True), (40, "passed", False)]
)
def test_few_samples_leave_it_undecided(each, status, doubt):
    truth = np.arange(CLASSES * each) % CLASSES
    assert {(check.status, bool(check.doubt)) for check in judged(truth, truth)} == {(status, doubt)}


def test_a_small_class_is_named_and_does_not_count():
    *large, small = judged([0] * 50 + [1] * 50 + [2] * 3, [0] * 50 + [1] * 50 + [0] * 3)
    assert ([check.status for check in large], small.doubt, "class 2" in small.reason) == (["passed"] * 2, None, True)


def test_a_ceiling_fails_passes_or_is_undecided(build, tmp_path):
    job = [*write_classifier(tmp_path, 4), "model.task=regress", "model.labels=null", "targets=[tflite_dynamic]"]
    np.save(
        tmp_path / "y.npy", np.load(tmp_path / "x.npy") + np.float32(np.random.default_rng(1).normal(size=(48, 12)))
    )
    check = checks(passed := build(*job, "gate.max.mae=2", "gate.max.latency_ms=1e4"))["gate.max.mae"]
    assert (passed.status, checks(passed)["gate.max.latency_ms"].status) == ("passed", "passed")

    assert build(*job, f"gate.max.mae={(check.value + check.interval[1]) / 2}").status == "unverified"
    failed = build(*job, "gate.max.mae=0.1", "gate.max.latency_ms=1e-6")
    assert [checks(failed)[f"gate.max.{name}"].status for name in ("mae", "latency_ms")] == ["failed"] * 2
    assert "gate.max.mae allows 0.1" in checks(failed)["gate.max.mae"].reason


@pytest.mark.parametrize("times", [RunTimes(5, [4, 6]), RunTimes(None, None), None])
def test_a_latency_near_its_ceiling_or_of_another_device_is_undecided(times):
    (check,) = latency(times, Gate(max={"latency_ms": 4.5}))
    assert (check.status, check.doubt) == ("skipped", "unknown")


@pytest.mark.parametrize(
    ("gate", "message"),
    [
        (["gate.max.latency=3"], "Did you mean 'latency_ms'"),
        (["gate.min.top_1=0.5"], "Did you mean 'top1'"),
        (["gate.keep=0.9", "gate.metric=accuracy"], "no metric 'accuracy'"),
        (["gate.min.latency_ms=3"], "only have an upper limit"),
        (["gate.max.latency_ms=3", "latency.runs=0"], "needs the files to be timed"),
        (["gate.min.top1=0.5", "eval.labels=null"], "needs eval.labels"),
    ],
)
def test_a_gate_that_cannot_be_checked_is_refused_by_the_plan(tmp_path, gate, message):
    with pytest.raises(edgebake.InputError, match=message):
        edgebake.plan([*write_classifier(tmp_path, 1), *gate])


@pytest.mark.parametrize("gate", [["gate.max.mae=1"], ["gate.keep_each=0.5", "model.task=embed", "model.labels=null"]])
def test_a_gate_of_another_task_is_refused_before_the_conversion(cli, tmp_path, gate):
    result = cli("build", *write_classifier(tmp_path, 1), *gate, "--json", "cache=own")

    ran = {stage["name"] for stage in json.loads(result.stdout)["stages"] if stage["status"] != "skipped"}
    assert (result.returncode, "task" in result.stderr, ran & {"onnx", "convert"}) == (2, True, set())
