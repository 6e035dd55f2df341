import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import edgebake
from edgebake.evaluation.numerics import Comparison
from edgebake.records.contract import Tensor
from tests.compiler.conversion.helpers import assert_passed
from tests.sources import detectors


@pytest.fixture(scope="module")
def scenes(pictures, tmp_path_factory):
    """Photos, and a blank picture in which there is nothing to find."""
    folder = tmp_path_factory.mktemp("scenes")
    for file in sorted(pictures.iterdir())[:5]:
        shutil.copy(file, folder)
    Image.new("RGB", (96, 64)).save(folder / "blank.png")
    return folder


def recipe(name, scenes):
    factory = f"model.factory={Path(detectors.__file__)}:{name}"
    return ["model=torch", factory, "model.input_shapes=[[1,3,64,96]]", f"eval.path={scenes}"]


def assert_predicts_as_torchvision(model, make, scenes):
    torch.manual_seed(0)
    detector = make().eval()
    detector.transform.fixed_size = (96, 64)
    small = np.asarray(Image.open(scenes / "000.png").resize((96, 64)))
    with torch.no_grad():
        (expected,) = detector([torch.tensor(small).permute(2, 0, 1) / 255])
    floor = getattr(detector, "roi_heads", detector).score_thresh
    images = [small, small.repeat(2, 0).repeat(2, 1), np.zeros((32, 48, 3), np.uint8)]
    found = model.predict({"images": images}, min_score=floor)

    assert [len(boxes) for boxes in found["pred_boxes"]] == [len(expected["boxes"])] * 2 + [0]
    assert len(expected["boxes"]) > 1
    for index, factor in enumerate((1, 2)):
        np.testing.assert_allclose(found["pred_boxes"][index], expected["boxes"] * factor, atol=0.02)
        np.testing.assert_allclose(found["pred_scores"][index], expected["scores"], atol=1e-4)
        assert found["pred_labels"][index].tolist() == expected["labels"].tolist()
    return found, expected


@pytest.mark.parametrize("name", ["ssd", "retinanet", "fcos"])
def test_a_one_stage_detector_reaches_tflite(build, scenes, pictures, name):
    targets = "targets=[tflite_fp32,tflite_int8]" if name == "ssd" else "targets=[tflite_fp32]"
    result = build(*recipe(name, scenes), targets, f"calibration.path={pictures}")

    assert_passed(result)
    assert_predicts_as_torchvision(edgebake.load(result.out, "tflite_fp32"), getattr(detectors, name), scenes)


def test_a_decoder_that_does_not_fit_the_detector_is_caught(build, scenes):
    with pytest.raises(edgebake.InputError, match="own post-processing disagree"):
        build(*recipe("retinanet_with_its_own_ideas", scenes), "targets=[onnx]")


@pytest.mark.parametrize("kind", ["FasterRCNN", "MaskRCNN", "KeypointRCNN"])
def test_an_rcnn_goes_whole_into_onnx(build, scenes, kind):
    result = build(*recipe("rcnn", scenes), f"model.kwargs={{kind:{kind}}}", "targets=[onnx]")

    assert_passed(result)
    model = edgebake.load(result.out, "onnx")
    found, expected = assert_predicts_as_torchvision(model, lambda: detectors.rcnn(kind), scenes)
    if kind == "MaskRCNN":
        assert (found["pred_masks"][0] != (expected["masks"][:, 0] > 0.5).numpy()).mean() < 1e-4
        assert found["pred_masks"][1].shape[1:] == (128, 192)
    if kind == "KeypointRCNN":
        np.testing.assert_allclose(found["pred_keypoints"][0], expected["keypoints"], atol=0.02)


def test_tflite_is_refused_for_an_rcnn_while_planning():
    with pytest.raises(edgebake.InputError, match=r"depends on the picture.*targets=\[onnx\]"):
        edgebake.plan(["model=torchvision", "model.name=maskrcnn_resnet50_fpn", "targets=[onnx,tflite_fp32]"])


@pytest.mark.parametrize(
    ("rows", "shift", "labels", "is_equal"),
    [
        ([2, 0, 1], 0, 0, True),
        ([0, 1, 2], 2, 0, False),
        ([0, 1, 2], 0, 1, False),
        ([0, 2], 0, 0, False),
        ([], 0, 0, False),
    ],
)
def test_detections_are_matched_by_box_and_not_by_row(rows, shift, labels, is_equal):
    expected = [np.arange(12.0).reshape(3, 4), np.array([1, 1, 2]), np.array([0.9, 0.8, 0.7])]
    comparison = Comparison([Tensor("boxes", [-1, 4]), Tensor("labels", [-1]), Tensor("scores", [-1])])
    comparison.add(expected, [expected[0][rows] + shift, expected[1][rows] + labels, expected[2][rows]])

    assert (not comparison.problems) == is_equal
    assert not any(output.max_error for output in comparison.summary())
