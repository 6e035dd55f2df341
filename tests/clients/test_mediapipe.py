import zipfile

import numpy as np
import pytest
from PIL import Image

import edgebake
from tests.clients.conftest import PROGRAMS, ask, client
from tests.compiler.conversion.helpers import onnx_model, onnx_recipe
from tests.engine.support import write_onnx
from tests.yolo import write_yolo

HEADER = '<ir_version: 8, opset_import: ["" : 17]> net (float[1,3,32,32] x) => '
SEGMENTER = HEADER + "(float[1,3,32,32] y) { y = Conv<pads=[1,1,1,1]>(x, kernel) }"
YOLOX = (
    HEADER
    + """(float[1,21,8] y) {
    a = Conv<strides=[8,8]>(x, w8) b = Conv<strides=[16,16]>(x, w16) c = Conv<strides=[32,32]>(x, w32)
    d = Reshape(a, rows) e = Reshape(b, rows) f = Reshape(c, rows) g = Concat<axis=2>(d, e, f)
    h = Sigmoid(g) y = Transpose<perm=[0,2,1]>(h) }"""
)
BOTH = "targets=[tflite_fp32,tflite_int8]"
UNGATED = ["target.tflite_int8.min_sqnr_db=null", "target.tflite_int8.min_agreement=null"]


def classifier(folder, _):
    (folder / "names.txt").write_text("".join(f"class {index}, 类\n" for index in range(6)))
    statistics = ["input.mean=[0.2,0.5,0.6]", "input.std=[0.2,0.3,0.4]", "input.bgr=true", "quant.io=uint8"]
    return [*write_onnx(folder / "net.onnx"), f"model.labels={folder / 'names.txt'}", *statistics, BOTH]


def segmenter(folder, _):
    source = onnx_recipe(onnx_model(SEGMENTER, kernel=(3, 3, 3, 3)), folder)
    return [*source, "model.task=semantic", "input.mean=[0.4]", BOTH]


def yes_or_no(folder, _):
    text = HEADER + "(float[1,1] y) { a = GlobalAveragePool(x) b = Flatten(a) y = MatMul(b, w) }"
    source = onnx_recipe(onnx_model(text, w=np.float32([[9], [-4], [-5]])), folder)
    return [*source, "model.task=classify", "input=unit", "targets=[tflite_fp32]"]


def yolox(folder, _):
    random = np.random.default_rng(0)
    weights = {f"w{side}": random.normal(0, 0.01 / side, (8, 3, side, side)).astype("f") for side in (8, 16, 32)}
    return [*onnx_recipe(onnx_model(YOLOX, rows=[1, 8, -1], **weights), folder), "model.decoder=yolox", BOTH]


def inside_out(folder, _):
    """The rows that score least have negative sides."""
    text = HEADER + "(float[1,16,6] y) { a = Conv<strides=[8,8]>(x, w) b = Reshape(a, rows) c = Mul(b, gain) "
    text += "d = Add(c, table) y = Transpose<perm=[0,2,1]>(d) }"
    table = np.float32([np.linspace(4, 28, 16)] * 2 + [[6, -6] * 8] * 2 + [[0.8, 0.1] * 8, [0.9] * 16])
    gain = np.float32([[0.02]] * 4 + [[0.001]] * 2)
    model = onnx_model(text, w=(6, 3, 8, 8), rows=[1, 6, 16], gain=gain, table=table)
    return [*onnx_recipe(model, folder), "model.decoder=yolov5", "input=yolo", "targets=[tflite_fp32]"]


def yolo(folder, pictures, **head):
    weights = write_yolo(folder / "tiny.pt", pictures, **head)
    return ["model=ultralytics", f"model.weights={weights}", "input.size=[64,96]", "targets=[tflite_fp32]"]


def yolo_without_suppression(folder, pictures):
    return yolo(folder, pictures, generation=26, end2end=True)


@pytest.fixture(
    scope="module", params=[classifier, yes_or_no, segmenter, yolox, inside_out, yolo, yolo_without_suppression]
)
def built(request, build_once, tmp_path_factory, pictures):
    job = request.param(tmp_path_factory.mktemp("source"), pictures)
    return build_once("recipe=mediapipe", *job, f"calibration.path={pictures}", *UNGATED)


def test_the_whole_file_predicts_as_its_network_does(built):
    for artifact in built.artifacts.values():
        (check,) = (check for check in artifact["verification"]["checks"] if check["name"] == "postprocessing")
        assert check["value"] > 0.97
        assert artifact["contract"]["preprocessing"]["resize"] == "stretch"
        assert zipfile.ZipFile(built.out / artifact["path"]).namelist() == ["labels.txt"]


def test_mediapipe_agrees_with_predict(built, other_pictures, tmp_path):
    assert_agrees(built, sorted(other_pictures.iterdir())[:6], tmp_path)


def assert_agrees(built, originals, folder):
    """MediaPipe cuts a box's corner and its sides down to whole pixels, so the far corner may be 2 pixels off."""
    python = client("mediapipe")
    for target, artifact in built.artifacts.items():
        model = edgebake.load(built.out, target, threads=2)
        files, size = [folder / f"{file.stem}.png" for file in originals], model.contract.preprocessing.size[::-1]
        for original, file in zip(originals, files, strict=True):
            Image.open(original).convert("RGB").resize(size).save(file)
        wanted, task = model.predict(files, max_results=100), model.contract.task

        found = ask(python, PROGRAMS / "mediapipe_tasks.py", task, built.out / artifact["path"], *files)

        if task == "semantic":
            assert len(np.unique(wanted["pred_masks"])) > 1
            assert np.mean(np.array([each["pred_masks"] for each in found]) == wanted["pred_masks"]) > 0.99
            continue
        assert sum(map(len, wanted["pred_scores"])) > 5
        assert sum(len(each["pred_scores"]) for each in found) > 5
        for index, each in enumerate(found):
            ours = wanted["pred_boxes"][index] if task == "detect" else None
            rows = (
                slice(10) if ours is None else (ours[:, 2:] >= ours[:, :2]).all(1)
            )  # it drops a box turned inside out
            scores, labels = (wanted[key][index][rows] for key in ("pred_scores", "pred_labels"))
            names = np.array([model.labels[label] if model.labels else str(label) for label in labels], str)
            np.testing.assert_allclose(each["pred_scores"], scores, atol=0.02)
            same = names[:, None] == np.array(each["names"], str)
            if task == "detect":
                same &= np.abs(ours[rows, None] - np.reshape(each["pred_boxes"], (-1, 4))).max(2, initial=0) <= 2
                assert same.any(0).all()
            assert same.any(1)[: 1 if task == "classify" else None].all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["head=raw"], "decoding inside the file"),
        (["quant.input_scale=0.1"], "ignores the input's scale"),
        (["model.task=signal"], "classifiers, semantic segmenters and YOLO"),
    ],
)
def test_what_it_cannot_load_is_refused(build, overrides, message, tmp_path):
    with pytest.raises(edgebake.InputError, match=message):
        build("recipe=mediapipe", *write_onnx(tmp_path / "net.onnx"), "targets=[tflite_fp32]", *overrides)


def test_a_model_that_ends_in_its_classes_is_refused(build, tmp_path):
    model = onnx_model(HEADER + "(int64[1,1,32,32] y) { a = Conv(x, w) y = ArgMax<axis=1>(a) }", w=(4, 3, 1, 1))

    with pytest.raises(edgebake.InputError, match="before its ArgMax"):
        build("recipe=mediapipe", *onnx_recipe(model, tmp_path), "model.task=semantic", "input=unit")
