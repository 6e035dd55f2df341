"""What reaches the readers of labels from a build."""

import numpy as np
import onnx.parser
import pytest

from edgebake.records.errors import InputError
from tests.data.files import coco, put, rectangle

SEGMENTER = """<ir_version: 8, opset_import: ["": 17]>
g (float[1,3,10,20] x) => (float[1,3,10,20] y) { y = Relu(x) }"""


@pytest.fixture
def job(tmp_path):
    onnx.save(onnx.parser.parse_model(SEGMENTER), tmp_path / "net.onnx")
    pixels = np.random.default_rng(0).integers(0, 256, (2, 10, 20, 3), np.uint8)
    put(tmp_path, {"images/a.png": pixels[0], "images/b.png": pixels[1]})
    return ["model=onnx", f"model.path={tmp_path / 'net.onnx'}", "input=unit", "model.task=semantic", "targets=[onnx]"]


@pytest.mark.parametrize(
    ("labels", "files", "message"),
    [
        (
            "masks",
            {"masks/a.png": np.tile(np.uint8([0, 40, 255, 255]), (10, 5))},
            "class 40, but there are only 3 classes",
        ),
        ("a.json", {"a.json": coco({"segmentation": [rectangle(0, 0, 5, 5)]}, images=["a.png"])}, "Set model.labels"),
    ],
)
def test_a_model_without_names_gets_no_figure_from_a_guess(labels, files, message, job, build, tmp_path):
    with pytest.raises(InputError, match=message):
        build(*job, f"eval.path={tmp_path / 'images'}", f"eval.labels={put(tmp_path, files) / labels}")


def test_labels_that_only_came_with_the_calibration_samples_stop_nothing(job, build, tmp_path):
    files = {"d.yaml": "train: images", "labels/a.txt": "0 .5 .5 .2 .2", "labels/b.txt": "0 .5 .5 .2 .2"}

    result = build(*job, f"calibration.path={put(tmp_path, files) / 'd.yaml'}")

    assert result.ok and "miou" not in result.artifacts["onnx"]["verification"]["metrics"]
