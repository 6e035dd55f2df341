import json
import zipfile

import numpy as np
import pytest
import yaml
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

import edgebake
from edgebake.records.contract import Contract
from edgebake.targets.consumers import ultralytics
from tests.compiler.quantization.conftest import network
from tests.engine.support import write_onnx
from tests.targets.consumers.through_ultralytics import assert_same_objects, predict_with_ultralytics
from tests.targets.devices.standin import put_on_path
from tests.yolo import write_yolo


@pytest.mark.parametrize(
    ("head", "choices"),
    [
        ({"head": "Pose"}, []),
        ({"head": "Segment"}, ["targets=[pb,tflite_fp32]"]),
        ({"generation": 26, "end2end": True}, ["targets=[tflite_int8]"]),
    ],
    ids=["pose", "segment", "top_k"],
)
def test_ultralytics_loads_every_format(build, pictures, other_pictures, tmp_path, head, choices):
    weights = write_yolo(tmp_path / "tiny.pt", pictures, **head)
    result = build(
        "recipe=ultralytics", f"model.weights={weights}", f"calibration.path={pictures}", "input.size=[64,96]", *choices
    )
    assert result.errors == []
    files = [result.out / artifact["path"] for artifact in result.artifacts.values()]
    expected, *found = predict_with_ultralytics(
        [weights, *files], sorted(other_pictures.iterdir())[:4], [64, 96], tmp_path
    )

    assert zipfile.ZipFile(files[-1]).namelist()[0] == "metadata.json"
    for target, objects in zip(result.artifacts, found, strict=True):
        assert objects["names"] == expected["names"]
        assert_same_objects(expected, objects, is_exact=target != "tflite_int8")


def test_keypoints_that_ultralytics_would_misplace_on_an_edge_tpu_are_refused():
    contract = Contract([], [], [], decoder={"name": "yolo", "keypoints": [5, 2]})

    with pytest.raises(edgebake.InputError, match="misplace"):
        ultralytics._check(contract, "edgetpu")


def as_frigate_reads_it(path, pixels):
    """Raw pixels in, whatever the input's scale says, and outputs told apart by their shapes."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    (picture,) = interpreter.get_input_details()
    interpreter.set_tensor(
        picture["index"], (pixels[None].astype(int) - 128 * (picture["dtype"] == np.int8)).astype(picture["dtype"])
    )
    interpreter.invoke()
    outputs = {}
    for detail in interpreter.get_output_details():
        role = {64: "bins", 1: "best score"}.get(int(detail["shape"][2]), "logits")
        scale, zero_point = detail["quantization"]
        outputs[role] = (interpreter.get_tensor(detail["index"])[0].astype(float) - zero_point) * scale
    chances = np.exp(outputs["bins"].reshape(-1, 4, 16))
    sides = chances @ np.arange(16) / chances.sum(2)
    height, width = pixels.shape[:2]
    cells = np.array(
        [(x + 0.5, y + 0.5, s) for s in (8, 16, 32) for y in range(height // s) for x in range(width // s)]
    )
    corners = np.hstack([cells[:, :2] - sides[:, :2], cells[:, :2] + sides[:, 2:]]) * cells[:, 2:]
    return corners, 1 / (1 + np.exp(-outputs["logits"]))


@pytest.mark.parametrize(("classes", "brightness"), [(1, 1), (64, 1), (80, 1), (2, 0.4)])
def test_frigate_decodes_from_raw_pixels(build, pictures, tmp_path, classes, brightness):
    import torch

    frames = tmp_path / "frames"
    frames.mkdir()
    for file in pictures.iterdir():
        Image.open(file).resize((96, 96)).point(lambda value: int(value * brightness)).save(frames / file.name)
    weights = write_yolo(tmp_path / "detector.pt", frames, classes=classes)
    (tmp_path / "names.json").write_text(json.dumps([f"thing\n{index}" for index in range(classes)]))
    job = ["recipe=frigate", f"model.weights={weights}", f"calibration.path={frames}", "input.size=[96,96]"]
    job.append(f"model.labels={tmp_path / 'names.json'}")
    result = build(*job, "edgetpu.compile=false")
    assert result.errors == []
    named = yaml.safe_load((result.out / "frigate.yaml").read_text())["model"]["path"]
    assert named == f"/config/model_cache/{result.artifacts['edgetpu']['path']}"
    pixels = np.array(Image.open(frames / "005.png"))
    corners, scores = as_frigate_reads_it(result.out / result.artifacts["edgetpu"]["path"], pixels)
    with torch.no_grad():
        original = torch.load(weights, weights_only=False)["model"]
        table = original(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255)[0][0].numpy().T

    expected = np.hstack([table[:, :2] - table[:, 2:4] / 2, table[:, :2] + table[:, 2:4] / 2])
    assert np.abs(corners - expected).mean() < 0.01 * table[:, 2:4].mean()
    assert np.corrcoef(scores[:, :classes].ravel(), table[:, 4:].ravel())[0, 1] > 0.95
    assert np.abs(scores[:, :classes] - table[:, 4:]).mean() < 0.02
    assert scores[:, classes:].max(initial=0) < 0.01
    assert (result.out / "labelmap.txt").read_text().splitlines() == [f"{i} thing {i}" for i in range(classes)]
    config = yaml.safe_load((result.out / "frigate.yaml").read_text())["model"]
    assert (config["model_type"], config["width"], config["height"]) == ("yolo-generic", 96, 96)
    text = (result.out / "frigate.yaml").read_text()
    assert yaml.safe_load(text)["objects"]["track"] == [f"thing {index}" for index in range(classes)]
    assert "Frigate 0.17 or later" in text
    with pytest.raises(edgebake.InputError, match="square crops"):
        build(*job, "targets=[tflite_int8]", "input.size=[64,96]")
    if classes == 1:
        broken = tmp_path / "compiler"
        broken.write_text('#!/bin/sh\necho "Edge TPU Compiler version 16.0.384591198"\n[ "$1" = --version ]\n')
        broken.chmod(0o755)
        result = build(*job, "targets=[tflite_int8,edgetpu]", f"edgetpu.compiler={broken}")
        assert list(result.artifacts) == ["tflite_int8"]
        assert not (result.out / "frigate.yaml").exists()


def test_frigate_refuses_a_pose_model_before_converting(build, pictures, tmp_path, monkeypatch):
    put_on_path(tmp_path / "bin", monkeypatch)
    weights = write_yolo(tmp_path / "pose.pt", pictures, "Pose")

    with pytest.raises(edgebake.InputError, match="needs a detector"):
        build("recipe=frigate", f"model.weights={weights}", f"calibration.path={pictures}", "input.size=[64,64]")


def test_the_mobile_gpu_gets_no_grouped_convolution_and_no_top_k(build, pictures, tmp_path):
    grouped = build("recipe=mobile_gpu", *network("awkward_for_npus")).artifacts["tflite_fp16"]
    weights = write_yolo(tmp_path / "top_k.pt", pictures, generation=26, end2end=True)
    job = ["recipe=mobile_gpu", "model=ultralytics", f"model.weights={weights}"]
    detector = build(*job).artifacts["tflite_fp16"]

    assert grouped["rewrites"]
    assert detector["head"]["form"] == "raw"
    assert [(a["verification"]["status"], a["analysis"]["blockers"]) for a in (grouped, detector)] == [
        ("unverified", [])  # on the sample photos
    ] * 2
    assert "The GPU delegate cannot run" in build(*job, "head=normalized").errors[0]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["consumer=ultralytics", "quant.io=uint8"], "cannot feed a uint8"),
        (["consumer=ultralytics", "head=raw"], "head=auto"),
        (["consumer=ultralytics", "targets=[vela]"], "loads none of the targets vela"),
        (["consumer=frigate", "head=normalized"], "raw boxes"),
        (["consumer=frigate", "quant.io=uint8"], "cannot read uint8 outputs"),
        (["consumer=frigate", "edgetpu.segments=2"], "one Coral"),
        (["consumer=frigate", "quant.input_scale=0.1"], "ignores the input scale"),
        (["consumer=frigate", "targets=[tflite_int8]", "quant.io=float32"], "integer inputs"),
        (["consumer=mobile_gpu", "tflite.allow_flex=true"], "Flex"),
    ],
)
def test_an_impossible_combination_is_refused_while_planning(overrides, message):
    with pytest.raises(edgebake.InputError, match=message):
        edgebake.plan(["model=ultralytics", "model.weights=yolo11n.yaml", "calibration.sample_data=true", *overrides])


def test_the_mobile_gpu_keeps_what_the_quantizer_said(build, pictures, tmp_path):
    job = [*write_onnx(tmp_path / "net.onnx"), "targets=[tflite_int8]", f"calibration.path={pictures}"]
    plain, packaged = (build(*job, f"consumer={name}").artifacts["tflite_int8"] for name in ("generic", "mobile_gpu"))
    assert packaged["quantization"]["plan"].pop("kernels") == "gpu"
    assert [packaged[key] for key in ("quantization", "kept_in_float", "layers")] == [
        plain[key] for key in ("quantization", "kept_in_float", "layers")
    ]
