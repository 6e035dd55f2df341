import csv

import numpy as np
import pytest

import edgebake
from edgebake.data.preprocessing import fit
from edgebake.engine.stage import Job
from edgebake.evaluation.numerics import Comparison
from edgebake.inference.decoding.own import task_of
from edgebake.inference.decoding.predict import predict, predict_from_own
from edgebake.records.contract import Contract, Preprocessing, Tensor
from edgebake.sources.common.decoders import describe_decoder
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe

TOP_LEFT = Preprocessing([64, 96], resize="letterbox_top_left")
CELLS = 8 * 12 + 4 * 6 + 2 * 3


def described(name, table, tmp_path):
    outputs = [Tensor("y", list(table.shape))]
    contract = Contract([Tensor("x", [1, 3, 64, 96])], outputs, outputs, preprocessing=TOP_LEFT)
    describe_decoder(contract, name, [table], Job({}, tmp_path))
    return contract


def table_with_one_object(name):
    """Class 1 at 0.72, centred on (56, 24) and 32 by 16. A weaker double lies on it."""
    rows = np.zeros((1, CELLS, 7), np.float32)
    if name == "yolox":
        cell = 8 * 12 + 1 * 6 + 3
        rows[0, cell] = [0.5, 0.5, np.log(2), 0, 0.9, 0.1, 0.8]
        rows[0, cell + 1] = [-0.5, 0.5, np.log(2), 0, 0.5, 0.1, 0.8]
        return rows
    rows[0, 5], rows[0, 6] = [56, 24, 32, 16, 0.9, 0.1, 0.8], [57, 24, 32, 16, 0.5, 0.1, 0.8]
    return np.dstack([rows[..., :4], rows[..., 4:5] * rows[..., 5:]]).transpose(0, 2, 1) if name == "yolov8" else rows


@pytest.mark.parametrize(
    ("name", "form"), [("yolov5", "yolov5"), ("yolov8", "yolov8"), ("yolox", "yolox"), ("yolox", "yolov5")]
)
def test_a_packaged_decoder_gives_boxes_in_the_original_picture(name, form, tmp_path):
    table = table_with_one_object(form)

    found = predict([table], described(name, table, tmp_path), [100, 192], 0.25, None, 10)

    np.testing.assert_allclose(found["pred_boxes"], [[80, 32, 144, 64]], atol=1e-3)
    assert (found["pred_labels"].tolist(), found["pred_scores"].tolist()) == ([1], [pytest.approx(0.72)])


@pytest.mark.parametrize(
    ("name", "form", "message"),
    [("yolov5", "yolov8", "not between 0 and 1"), ("yolov8", "yolov5", "not between"), ("yolov5", "yolox", "pixels")],
)
def test_another_familys_output_is_refused(name, form, message, tmp_path):
    with pytest.raises(edgebake.InputError, match=message):
        described(name, table_with_one_object(form), tmp_path)


@pytest.mark.parametrize(("channels", "is_harmless"), [(slice(5, 7), True), (slice(4, 5), False)])
def test_class_channels_count_only_as_far_as_there_is_an_object(channels, is_harmless, tmp_path):
    table = table_with_one_object("yolox")
    table[0, :40, 5:] = 0.3
    noisy, comparison = table.copy(), Comparison(described("yolox", table, tmp_path).source_outputs)
    noisy[0, :40, channels] += 0.5

    comparison.add([table], [noisy])

    scores = comparison.summary()[0].groups[1]
    assert (scores.sqnr_db > 10, scores.max_error) == (is_harmless, pytest.approx(0.5))


def test_letterboxing_to_the_top_left_pads_below():
    fitted = fit(np.full((101, 192, 3), 7, np.uint8), TOP_LEFT)

    assert (np.unique(fitted[:50]).tolist(), np.unique(fitted[50:]).tolist()) == ([7], [114])


def own(returned):
    return task_of(returned), predict_from_own(returned, task_of(returned), TOP_LEFT, [100, 192], 0.25, 10)


def test_what_a_function_returns_tells_the_task_and_is_moved_to_the_original_picture():
    mask = np.zeros((64, 96), bool)
    mask[10:20, 30:40] = True

    task, found = own(
        {"pred_boxes": [[0, 0, 1, 1], [30, 10, 40, 20]], "pred_scores": [0.1, 0.9], "pred_masks": [~mask, mask]}
    )
    assert (task, found["pred_boxes"].tolist(), found["pred_labels"].tolist()) == ("segment", [[60, 20, 80, 40]], [0])
    assert found["pred_masks"][0, 21:39, 61:79].all() and found["pred_masks"].sum() <= 400
    task, found = own({"pred_keypoints": [[[1, 2], [5, 9]]]})
    assert (task, found["pred_boxes"].tolist()) == ("pose", [[2, 4, 10, 18]])
    task, found = own({"pred_rotated_boxes": [[10, 10, 4, 2, 0]]})
    assert (task, found["pred_rotated_boxes"].tolist()) == ("obb", [[20, 20, 8, 4, 0]])
    task, found = own({"pred_masks": mask})
    assert (task, found["pred_masks"].shape, found["pred_masks"].sum()) == ("semantic", (100, 192), 400)
    assert own({"pred_labels": [4, 2], "pred_scores": [0.1, 0.2]})[1]["pred_labels"].tolist() == [2, 4]
    assert own({"pred_text": "cat"}) == ("signal", {"pred_text": "cat"})
    assert own({"pred_boxes": [], "pred_labels": [], "pred_scores": []})[1]["pred_boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (None, "returned a NoneType"),
        ({"boxes": []}, "Return a dict of pred_boxes"),
        ({"pred_boxes": np.zeros((4, 6))}, r"Return it as \[N,4\]"),
        ({"pred_boxes": np.zeros((2, 4)), "pred_scores": [1]}, "finds 2 objects, but its pred_scores"),
    ],
)
def test_a_functions_mistake_is_named(returned, message):
    with pytest.raises(edgebake.InputError, match=message):
        own(returned)


HEAT = """<ir_version: 8, opset_import: ["": 17]>
heat (float[1,3,32,32] x) => (float[1,2,4,4] y) {
    features = Conv<strides=[8,8]>(x, w)
    y = Sigmoid(features)
}"""
FUNCTIONS = """
import numpy as np

def decode(outputs):
    labels, rows, columns = np.nonzero(outputs[0][0] > 0.5)
    boxes = np.stack([columns, rows, columns + 1, rows + 1], 1) * 8
    return {"pred_boxes": boxes, "pred_labels": labels, "pred_scores": outputs[0][0][labels, rows, columns]}

def closeness(outputs, original):
    return 3 - np.abs(outputs[0] - original[0]).max()

def ratio(outputs, original):
    return float(np.abs(original[0]).sum()) / float(np.abs(outputs[0] - original[0]).sum())
"""


def test_the_users_decoder_and_metric_serve_a_whole_build(warm_workers, tmp_path, pictures, other_pictures):
    (file := tmp_path / "mine.py").write_text(FUNCTIONS)
    model = onnx_recipe(onnx_model(HEAT, w=np.random.default_rng(0).normal(0, 0.2, (2, 3, 8, 8)).astype("f")), tmp_path)
    words = [*model, f"model.decoder={file}:decode", f"calibration.path={pictures}", "calibration.count=12"]
    words += [f"+eval.metrics.close={file}:closeness", f"eval.metrics.ratio={file}:ratio", "targets=[tflite_int8]"]
    words += [f"out={tmp_path / 'out'}", "latency.runs=0", "input=unit", f"eval.path={other_pictures}"]

    good, bad = (point.build for point in edgebake.sweep([*words, "gate.min.close=2.9,3"]).points)

    assert (good.status, bad.status) == ("passed", "failed"), good.errors
    metrics = good.artifacts["tflite_int8"]["verification"]["metrics"]
    assert metrics["agreement_box_ap"]["value"] > 0.8
    assert 2.9 < metrics["close"]["value"] < metrics["close"]["reference"] == 3
    assert metrics["ratio"]["value"] > 1 and metrics["ratio"]["reference"] is None
    assert "gate.min.close" in bad.errors[0]
    row = next(csv.DictReader((tmp_path / "out/sweep.csv").read_text().splitlines()))
    assert float(row["close"]) == metrics["close"]["value"]
    assert f"{metrics['close']['value']:.4g}" in (good.out / "report.html").read_text()

    picture = next(pictures.iterdir())
    with pytest.raises(edgebake.InputError, match="decoder=decode"):
        edgebake.load(good.out, "tflite_int8").predict(picture)
    exec(FUNCTIONS, names := {})
    assert edgebake.load(good.out, "tflite_int8", decoder=names["decode"]).predict(picture)["pred_boxes"][0].size

    file.write_text(FUNCTIONS.replace("> 0.5", "> 0.6"))
    ran = {stage.name for stage in edgebake.build([*words, f"out={good.out}"]).stages if not stage.cached}
    assert "decode:tflite_int8" in ran and not ran & {"onnx", "convert", "tflite_int8", "measure:tflite_int8"}
