"""The baseline's gates, for each kind of model."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import edgebake
from tests.compiler.conversion.helpers import onnx_model

HEAD = '<ir_version: 8, opset_import: ["" : 17]>\nnet '
DENSE = "(float[1,8] x) => (float[1,8] y) { y = MatMul(x, w) }"
SAME = np.eye(8, dtype=np.float32)
LABELLED = ["eval.path=x.npy", "eval.labels=y.npy"]
ROWS = np.random.default_rng(0).normal(size=(200, 8)).astype(np.float32)


@pytest.fixture
def build(tmp_path, monkeypatch, warm_workers):
    """Builds a model into `old`, and every later one into `new`, against that."""
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", ROWS)

    def run(net, overrides, **weights):
        onnx.save(onnx_model(HEAD + net, **weights), "net.onnx")
        where = ["out=new", "baseline=old"] if Path("old").exists() else ["out=old"]
        return edgebake.build(["model=onnx", "model.path=net.onnx", "targets=[onnx]", *overrides, *where])

    return run


def disturbed(weights, amount, seed=1):
    return (weights + np.random.default_rng(seed).normal(0, amount, weights.shape)).astype(np.float32)


def compared(result, target="onnx"):
    return result.record.baseline.artifacts[target].sets["eval"]


def outcomes(result, target="onnx"):
    return {name: own.outcome for name, own in compared(result, target).metrics.items() if own.outcome}


@pytest.mark.parametrize(
    ("task", "labels", "metric"),
    [("regress", ROWS, "r2"), ("signal", ROWS, "sdr_db"), ("embed", ROWS, "cosine"), ("classify", ROWS > 0, "f1")],
)
def test_a_worse_model_is_refused_and_a_better_one_is_not(build, task, labels, metric):
    np.save("y.npy", labels)
    recipe = [*LABELLED, f"model.task={task}"]
    build(DENSE, recipe, w=disturbed(SAME, 0.1))

    worse = build(DENSE, recipe, w=disturbed(SAME, 0.3))

    assert (worse.exit_status, outcomes(worse)[metric]) == (3, "failed")
    assert edgebake.diff("old", "new").comparison.checks == worse.record.baseline.checks
    assert build(DENSE, recipe, w=disturbed(SAME, 0.03)).status == "passed"


def test_a_loss_within_chance_is_a_doubt(build):
    np.save("y.npy", ROWS.argmax(1))
    build(DENSE, [*LABELLED, "model.task=classify"], w=SAME)

    result = build(DENSE, [*LABELLED, "model.task=classify"], w=disturbed(SAME, 0.005))

    assert 1 < compared(result).metrics["top1"].lost < 6
    assert (result.status, result.exit_status, outcomes(result)) == ("unverified", 0, {"top1": "undecided"})
    assert "with so few samples it may be chance" in result.record.baseline.doubts[0].message


def test_embeddings_of_another_length_are_compared_by_their_neighbours(build):
    np.save("y.npy", ROWS.argmax(1))
    recipe = [*LABELLED, "model.task=embed", "release.allow_contract_change=true"]
    build(DENSE, recipe, w=SAME)
    assert outcomes(build(DENSE.replace("8] y", "2] y"), recipe, w=SAME[:, :2].copy())) == {"recall_at_1": "failed"}


def test_without_labels_a_coarser_quantization_is_refused(build):
    np.save("wide.npy", ROWS * 3)
    recipe = ["eval.path=x.npy", "model.task=signal", "targets=[tflite_int8]", "release.allow_new_scales=true"]
    np.save("usual.npy", ROWS[::-1] * 1.01)
    build(DENSE, [*recipe, "calibration.path=usual.npy"], w=disturbed(SAME, 0.1))

    result = build(DENSE, [*recipe, "calibration.path=wide.npy"], w=disturbed(SAME, 0.1))

    assert outcomes(result, "tflite_int8") == {"agreement_sdr_db": "failed"}
    assert result.record.baseline.changes[0].text == "The calibration data changed."
    assert edgebake.diff("old", "new").exit_status == 3


def test_without_labels_each_file_is_held_against_its_own_model(build):
    np.save("usual.npy", ROWS[::-1] * 1.01)
    recipe = ["eval.path=x.npy", "calibration.path=usual.npy", "model.task=signal", "targets=[onnx,tflite_int8]"]
    build(DENSE, recipe, w=SAME)

    result = build(DENSE, recipe, w=-SAME)

    assert compared(result, "tflite_int8").metrics["agreement_sdr_db"].old > 30
    assert compared(result, "tflite_int8").likeness["agreement_sdr_db"] < 0


def test_inputs_and_outputs_pair_by_name(build):
    np.savez("x.npz", x=ROWS, z=ROWS[::-1], extra=ROWS)
    recipe = ["eval.path=x.npz", "model.task=signal", "release.allow_contract_change=true", "release.max_size_growth=9"]
    build("(float[1,8] x, float[1,8] z) => (float[1,8] y) { y = Sub(x, z) }", recipe)

    net = "(float[1,8] z, float[1,8] extra, float[1,8] x) => (float[1,8] a, float[1,8] y)"
    net += "{ a = Neg(extra) y = Sub(x, z) }"

    assert compared(build(net, recipe)).likeness == {"agreement_sdr_db": 80}


def test_a_baseline_that_cannot_take_the_samples_is_a_doubt(build):
    np.save("y.npy", ROWS)
    recipe = [*LABELLED, "model.task=regress", "release.allow_contract_change=true"]
    build(DENSE, recipe, w=SAME)
    np.save("x.npy", ROWS[:, :6])

    result = build(DENSE.replace("8] x", "6] x"), recipe, w=SAME[:6])

    assert (result.status, compared(result).method) == ("unverified", "unrelated")
    assert "other inputs or outputs" in result.record.baseline.doubts[0].message


def test_a_stream_and_a_metric_of_ones_own(build):
    Path("own.py").write_text("def near(outputs, original, label):\n    return -abs(outputs[0] - label).mean()\n")
    net = "(float[1,8] x, float[1,8] s) => (float[1,8] y, float[1,8] t) { a = MatMul(s, w) y = Add(a, x) t = Neg(x) }"
    np.save("y.npy", ROWS - np.vstack([0 * ROWS[:1], ROWS[:-1]]))
    recipe = [*LABELLED, "model.task=signal", "model.state={s:t}", "+eval.metrics.near=own.py:near"]
    build(net, recipe, w=SAME)

    result = build(net, recipe, w=disturbed(SAME, 0.1))

    assert outcomes(result) == {"sdr_db": "failed", "near": "failed"}
    assert compared(result).metrics["sdr_db"].old == 80


@pytest.fixture
def squares(build):
    """Pictures with a red, a green and a blue square, their masks, and their boxes as YOLO labels."""
    random = np.random.default_rng(0)
    for folder in ("images", "labels", "masks"):
        Path(folder).mkdir()
    for number in range(24):
        mask, lines = np.zeros((32, 32), np.uint8), []
        for colour, (row, column) in enumerate(divmod(cell, 4) for cell in random.choice(16, 3, replace=False)):
            mask[8 * row : 8 * row + 8, 8 * column : 8 * column + 8] = colour + 1
            lines.append(f"{colour} {(column + 0.5) / 4} {(row + 0.5) / 4} 0.25 0.25\n")
        Image.fromarray(np.uint8(255 * np.eye(4)[mask][..., 1:])).save(f"images/{number}.png")
        Image.fromarray(mask).save(f"masks/{number}.png")
        Path(f"labels/{number}.txt").write_text("".join(lines))


def failed_classes(result):
    return compared(result).class_metric, [own.number for own in compared(result).classes if own.outcome == "failed"]


def test_a_segmenter_that_loses_a_class(build, squares):
    net = "(float[1,3,32,32] x) => (float[1,4,32,32] y) { y = Conv(x, w, b) }"
    recipe = ["input=unit", "model.task=semantic", "eval.path=images", "eval.labels=masks"]
    w, b = np.eye(4, 3, -1, np.float32)[..., None, None], np.float32([0.5, 0, 0, 0])
    build(net, recipe, w=w, b=b)
    assert failed_classes(build(net, recipe, w=w * np.float32([1, 0, 1])[:, None, None], b=b)) == ("iou", [2])


@pytest.mark.parametrize("decoder", ["yolov8", "own.py:decode"])
def test_a_detector_that_loses_a_class(build, squares, decoder):
    Path("own.py").write_text(
        "import numpy as np\ndef decode(outputs):\n    t = outputs[0][0].T\n"
        "    boxes = np.hstack([t[:, :2] - 4, t[:, :2] + 4])\n"
        "    return dict(pred_boxes=boxes, pred_scores=t[:, 4:].max(1), pred_labels=t[:, 4:].argmax(1))\n"
    )
    net = """(float[1,3,32,32] x) => (float[1,7,16] y) {
        p = AveragePool<kernel_shape=[8,8], strides=[8,8]>(x) r = Reshape(p, shape) s = Mul(r, w)
        y = Concat<axis=1>(b, s)
    }"""
    cells = np.float32([[8 * (cell % 4) + 4, 8 * (cell // 4) + 4, 8, 8] for cell in range(16)]).T[None].copy()
    recipe = ["input=unit", f"model.decoder={decoder}", "eval.path=images", "eval.labels=labels"]
    build(net, recipe, b=cells, shape=[1, 3, 16], w=np.float32([[1], [1], [1]]))

    result = build(net, recipe, b=cells, shape=[1, 3, 16], w=np.float32([[1], [0], [1]]))

    assert (failed_classes(result), outcomes(result)) == (("box_ap", [1]), {"box_ap": "failed"})
    assert edgebake.diff("old", "new").comparison.checks == result.record.baseline.checks
