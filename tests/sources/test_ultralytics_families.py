"""YOLO-World, RT-DETR, and checkpoints of the yolov5 repository."""

import sys
import types

import numpy as np
import pytest
import torch
from PIL import Image

import edgebake
from tests.yolo import import_ultralytics

BACKBONE = [[-1, 1, "Conv", [width, 3, 2]] for width in (8, 8, 16, 24, 32)]


def write(path, pictures, builder, head):
    """Random weights, with batch statistics of real pictures so that the outputs respond to them."""
    tasks = import_ultralytics(path.parent / "settings").nn.tasks
    torch.manual_seed(1)
    model = getattr(tasks, builder)({"nc": 3, "backbone": BACKBONE, "head": head}, nc=3, verbose=False).eval()
    for name, weights in model.model[-1].named_parameters():
        if not weights.any():
            weights.data.normal_(0, 0.1)
        if name.endswith("bias") and ("score_head" in name or (name.count(".") == 2 and name.startswith("cv4"))):
            weights.data.fill_(-0.5)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1.0
    batch = np.stack([Image.open(file).resize((96, 96)) for file in sorted(pictures.iterdir())])
    with torch.no_grad():
        model(torch.from_numpy(batch).permute(0, 3, 1, 2) / 255)
    torch.save({"model": model.eval(), "train_args": {"imgsz": 96, "task": "detect"}}, path)
    return ["model=ultralytics", f"model.weights={path}", f"eval.path={pictures}", "eval.count=8", "targets=[onnx]"]


def assert_predicts_like(theirs, result, pictures):
    pixels = np.asarray(Image.open(sorted(pictures.iterdir())[0]).resize((96, 96)))
    expected = theirs.predict(pixels[..., ::-1], imgsz=96, conf=0.05, max_det=5, verbose=False)[0].boxes
    found = edgebake.load(result.out, "onnx").predict(pixels, min_score=0.05, max_results=5)

    assert result.status == "passed", result.errors
    assert found["pred_labels"][0].tolist() == expected.cls.tolist() != []
    np.testing.assert_allclose(found["pred_scores"][0], expected.conf, atol=1e-4)
    np.testing.assert_allclose(found["pred_boxes"][0], expected.xyxy.clip(0, 96), atol=0.01)


@pytest.mark.parametrize(("with_norm", "head"), [(True, "raw"), (False, "normalized"), (True, "original")])
def test_yolo_world_with_each_head(build, pictures, tmp_path, with_norm, head):
    layers = [[3, 1, "C2fAttn", [64, 32, 1]], [[2, 5, 4], 1, "WorldDetect", [3, 512, with_norm]]]
    result = build(*write(path := tmp_path / "a-world.pt", pictures, "WorldModel", layers), f"head={head}")

    assert result.artifacts["onnx"]["contract"]["head"] == head
    assert_predicts_like(sys.modules["ultralytics"].YOLO(path), result, pictures)


def test_rt_detr(build, pictures, tmp_path):
    layers = [[[2, 3, 4], 1, "RTDETRDecoder", [3, 32, 20, 2, 2, 1, 32]]]
    job = write(path := tmp_path / "a.pt", pictures, "RTDETRDetectionModel", layers)

    assert_predicts_like(sys.modules["ultralytics"].RTDETR(path), build(*job), pictures)
    with pytest.raises(edgebake.InputError, match="this is an RT-DETR"):
        build(*job, "consumer=ultralytics")


@pytest.mark.parametrize("allow_pickle", [False, True])
def test_a_checkpoint_of_the_yolov5_repository_is_named_for_what_it_is(build, tmp_path, monkeypatch, allow_pickle):
    module = types.SimpleNamespace(Model=type("Model", (torch.nn.Identity,), {"__module__": "models.yolo"}))
    for name in ("models", "models.yolo"):
        monkeypatch.setitem(sys.modules, name, module)
    torch.save({"model": module.Model()}, tmp_path / "best.pt")

    with pytest.raises(edgebake.InputError, match=r"yolov5 repository.*export\.py.*model=onnx"):
        build("model=ultralytics", f"model.weights={tmp_path / 'best.pt'}", f"model.allow_pickle={allow_pickle}")
