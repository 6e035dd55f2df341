"""Each kind of output gets its right figure, and its right prediction."""

import numpy as np
import onnx
import pytest
from PIL import Image

import edgebake
from edgebake.evaluation.comparison import compare
from edgebake.records.errors import InputError
from tests.compiler.conversion.helpers import onnx_model

HEADER = '<ir_version: 9, opset_import: ["" : 17]> g '


@pytest.fixture
def job(tmp_path):
    def write(text, samples=None, labels=None, **weights):
        onnx.save(onnx_model(HEADER + text, **weights), tmp_path / "net.onnx")
        words = ["model=onnx", f"model.path={tmp_path / 'net.onnx'}", "onnx.slim=false", "targets=[onnx]"]
        for key, array in (("path", samples), ("labels", labels)):
            if array is not None:
                np.save(tmp_path / f"{key}.npy", array)
                words.append(f"eval.{key}={tmp_path / key}.npy")
        return words

    return write


def rows(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def values(result, target="onnx"):
    return {name: m["value"] for name, m in result.artifacts[target]["verification"]["metrics"].items()}


@pytest.mark.parametrize("ending", ["Identity", "Sigmoid"])
def test_a_single_score_decides_between_no_and_yes(build, job, ending):
    x = rows(40, 1)
    labels = (x[:, 0] > 0) ^ (np.arange(40) < 10)
    words = job(f"(float[1,1] x) => (float[1,1] y) {{ y = {ending}(x) }}", x, labels.astype(int))

    assert values(build(*words, "model.task=classify"))["top1"] == 0.75


def test_a_single_score_that_rounding_flips_misses_the_gate(build, job, tmp_path):
    x = rows(300, 4) * np.float32([60, 1, 1, 1])
    words = job("(float[1,4] x) => (float[1,1] y) { y = MatMul(x, w) }", w=np.float32([[0], [1], [1], [1]]))
    np.save(tmp_path / "x.npy", x)
    more = [f"calibration.path={tmp_path / 'x.npy'}", "calibration.count=100", "eval.count=200", "quant=fast"]
    result = build(*words, *more, "model.task=classify", "targets=[tflite_int8]", "gate.keep=0.99")

    assert result.status == "failed" and 0.7 < values(result, "tflite_int8")["agreement_top1"] < 0.95


def test_a_fixed_batch_is_scored_row_by_row(build, job):
    x = rows(20, 4, 3)
    labels = x.argmax(2)
    labels[:, 0] = (labels[:, 0] + 1) % 3
    result = build(*job("(float[4,3] x) => (float[4,3] y) { y = Softmax(x) }", x, labels))
    top1 = result.artifacts["onnx"]["verification"]["metrics"]["top1"]

    assert (top1["value"], top1["support"]) == (0.75, 80)


def test_sigmoids_are_scored_on_each_class(build, job):
    x = np.tile(np.float32([[3, 2, -1], [-1, 2, 3]]), (10, 1)) + rows(20, 3) / 10
    labels = np.tile([[1, 1, 0], [0, 0, 1]], (10, 1))
    found = values(build(*job("(float[1,3] x) => (float[1,3] y) { y = Sigmoid(x) }", x, labels), "model.task=classify"))

    assert (found["top1"], found["f1"], found["agreement_f1"]) == (1, pytest.approx(6 / 7), 1)


def test_a_label_beyond_the_models_classes_is_refused(build, job):
    words = job("(float[1,3] x) => (float[1,3] y) { y = Softmax(x) }", rows(9, 3), np.arange(9) % 3 + 1)
    with pytest.raises(InputError, match="a label 3, but the model has only 3 classes"):
        build(*words)


@pytest.mark.parametrize(
    "text",
    [
        "(float[1,3,8,8] x) => (int64[1,8,8] y) { c = Conv(x, w)  y = ArgMax<axis=1, keepdims=0>(c) }",
        "(float[1,3,8,8] x) => (float[1,1,8,8] y) { c = Conv(x, w)  a = ArgMax<axis=1>(c)  y = Cast<to=1>(a) }",
        "(float[1,3,8,8] x) => (float[1,8,8,3] y) { c = Conv(x, w)  y = Transpose<perm=[0,2,3,1]>(c) }",
        "(float[1,8,8,3] x) => (float[1,3,8,8] y) { t = Transpose<perm=[0,3,1,2]>(x)  y = Conv(t, w) }",
    ],
)
def test_a_segmenters_classes_are_found_however_it_ends(build, job, text):
    words = job(text, w=np.eye(3, dtype=np.float32).reshape(3, 3, 1, 1))
    classes = np.random.default_rng(0).integers(0, 3, (8, 8))
    model = edgebake.load(build(*words, "input=unit", "model.task=semantic").out, "onnx")

    found = model.predict(Image.fromarray(np.eye(3, dtype=np.uint8)[classes] * 200))
    np.testing.assert_array_equal(found["pred_masks"][0], classes)


def test_a_regression_has_its_errors_and_r2(build, job):
    x = rows(50, 2) * np.float32([1, 10]) + 100
    truth = x + np.where(np.arange(50) % 2, 0.5, -0.5)[:, None] * [1, 3]
    found = values(build(*job("(float[1,2] x) => (float[1,2] y) { y = Relu(x) }", x, truth), "model.task=regress"))

    r2 = np.mean(1 - np.array([0.25, 2.25]) / truth.var(0))
    assert [found[name] for name in ("mae", "rmse", "r2")] == pytest.approx([1, 1.25**0.5, r2], rel=1e-4)
    assert (found["agreement_r2"], found["agreement_mae"]) == (1, 0)


def test_an_error_that_doubles_keeps_half():
    truth, names = [{"output_0": np.float32([[n]])} for n in range(10)], list("abcdefghij")
    before, after = ([{"output_0": t["output_0"] + error} for t in truth] for error in (1, 2))
    found = compare("regress", before, after, truth=truth, names=names)["metrics"]["mae"]

    assert (found["value"], found["kept"], len(found["worst"])) == (2, 0.5, 5)


def test_embeddings_are_scored_by_angle_and_by_neighbour(build, job):
    classes = np.arange(24) % 3
    x = np.eye(3, dtype=np.float32)[classes] + rows(24, 3) / 50
    labels = np.where(np.arange(24) == 0, 3, classes)
    found = values(build(*job("(float[1,3] x) => (float[1,3] y) { y = Neg(x) }", x, labels), "model.task=embed"))
    unit = x / np.linalg.norm(x, axis=1, keepdims=True)
    nearest = (unit @ unit.T - 2 * np.eye(24)).argmax(1)

    assert found["recall_at_1"] == pytest.approx((labels[nearest] == labels).mean()) and found["recall_at_1"] < 1
    assert (found["agreement_cosine"], found["agreement_recall_at_1"]) == pytest.approx((1, 1))


def test_labels_that_even_the_original_misses_leave_a_build_in_doubt(build, job):
    x = rows(30, 3)
    result = build(*job("(float[1,3] x) => (float[1,3] y) { y = Softmax(x) }", x, x.argmin(1)))

    assert result.status == "unverified"
    assert "order of the classes" in result.artifacts["onnx"]["verification"]["reason"]


def test_scores_that_the_original_quantizes_are_predicted_as_real_values(build, job):
    text = """(float[1,3,1,1] x) => (int8[1,3] y) {
        f = Flatten(x)  p = Softmax(f)  y = QuantizeLinear(p, step, zero) }"""
    words = job(text, step=np.float32(1 / 256), zero=np.int8(-128))
    model = edgebake.load(build(*words, "input=unit", "model.task=classify").out, "onnx")

    found = model.predict(np.uint8([[[0, 255, 0]]]))
    np.testing.assert_allclose(found["pred_scores"][0], np.array([np.e, 1, 1]) / (np.e + 2), atol=1 / 256)
