import base64
import io

import numpy as np
import pytest
from PIL import Image

from edgebake.data.preprocessing import fit, to_input
from edgebake.records.contract import Contract, Preprocessing
from edgebake.workflows.report.drawing import illustrate
from edgebake.workflows.report.galleries import Sample

HOW = Preprocessing([64, 64], resize="letterbox", mean=[0.5], std=[0.2])
BOX = {"pred_labels": np.array([0]), "pred_scores": np.array([0.9]), "pred_boxes": np.array([[100.0, 50, 300, 150]])}
MASK = np.pad(np.ones((100, 200), np.int32), ((50, 50), (100, 100)))


def drawn(task, original, own, how=HOW):
    batch = to_input(fit(np.zeros((200, 400, 3), np.uint8), HOW), HOW)
    contract = Contract([], [], [], task, how, ["cat", "dog"])
    illustrate(sample := Sample("a", 0, ""), batch, [200, 400], original, own, contract)
    return sample


def marks(picture):
    return Image.open(io.BytesIO(base64.b64decode(picture.jpeg))).convert("L").point(lambda value: value > 60)


def objects(*rows):
    table = np.array(rows, float).reshape(-1, 6)
    return {"pred_labels": table[:, 0].astype(int), "pred_scores": table[:, 1], "pred_boxes": table[:, 2:]}


@pytest.mark.parametrize(
    ("task", "prediction", "is_filled"),
    [
        ("pose", BOX | {"pred_keypoints": np.array([[[120.0, 70, 0.9], [10, 10, 0.1]]])}, False),
        ("obb", BOX | {"pred_rotated_boxes": np.array([[200, 100, 100, 200, np.pi / 2]])}, False),
        ("segment", BOX | {"pred_masks": MASK[None] > 0}, True),
        ("semantic", {"pred_masks": MASK}, True),
    ],
)
def test_predictions_are_drawn_where_they_lie_in_the_picture(task, prediction, is_filled):
    sample = drawn(task, prediction, prediction)

    found = marks(sample.pictures[0])
    assert found.size == (480, 240)
    np.testing.assert_allclose(found.getbbox(), [120, 60, 360, 180], atol=2)
    assert found.getpixel((240, 120)) == is_filled
    expected = [("cat", "75.0%", ""), ("dog", "25.0%", "")] if task == "semantic" else [("cat", "90.0%", "")]
    assert [(item.what, item.file, item.change) for item in sample.contrasts] == expected


def test_objects_that_were_lost_found_or_moved_are_named():
    original = objects([0, 0.9, 0, 0, 50, 50], [0, 0.8, 100, 0, 200, 100], [1, 0.7, 300, 100, 350, 150])
    own = objects([0, 0.9, 0, 0, 50, 50], [0, 0.6, 120, 0, 200, 100], [0, 0.5, 300, 100, 350, 150])

    sample = drawn("detect", original, own)

    changes = [(item.what, item.change) for item in sample.contrasts]
    assert changes == [("dog", "lost"), ("cat", "new"), ("cat", "moved"), ("cat", "")]
    assert sample.summary.endswith("1 lost, 1 new, 1 moved.")


@pytest.mark.parametrize(
    ("task", "original", "own"),
    [
        ("detect", BOX, objects()),
        ("detect", objects(), BOX),
        ("semantic", {"pred_masks": MASK}, {"pred_masks": 0 * MASK}),
    ],
)
def test_the_third_picture_marks_the_difference(task, original, own):
    np.testing.assert_allclose(marks(drawn(task, original, own).pictures[2]).getbbox(), [120, 60, 360, 180], atol=2)


def test_of_a_batch_the_member_whose_class_changed_is_shown():
    scores = np.array([[0.9, 0.1], [0.6, 0.4]])
    sides = [{"pred_labels": np.array([[0, 1], second]), "pred_scores": scores} for second in ([1, 0], [0, 1])]

    assert drawn("classify", *sides, None).summary == "The original says “dog”, and this file “cat”."


def test_signals_are_drawn_on_one_scale():
    sides = [{"output_0": np.ones(3), "output_1": np.array(values)} for values in ([0.0, 2], [0.0, 1])]

    curves = drawn("signal", *sides, None).curves

    assert (curves.original, curves.file, curves.worst_x) == ("5.0,110.0 395.0,10.0", "5.0,110.0 395.0,60.0", 395)


def test_thinning_a_long_signal_keeps_its_one_wrong_value():
    sample = drawn("signal", {"y": np.zeros(10_000)}, {"y": np.eye(1, 10_000, 4321)[0]}, None)

    assert f"{sample.curves.worst_x},10.0" in sample.curves.file
    assert "at value 4,321" in sample.summary


@pytest.mark.parametrize("shape", [(1, 1, 200, 400), (1, 200, 400, 1), (1, 200, 400)])
def test_an_output_that_is_a_map_is_drawn_as_one(shape):
    sample = drawn("signal", {"y": MASK.reshape(shape)}, {"y": np.zeros(shape)})

    np.testing.assert_allclose(marks(sample.pictures[2]).getbbox(), [120, 60, 360, 180], atol=2)
