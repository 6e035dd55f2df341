import json
import runpy

import numpy as np
import onnx
import pytest

import edgebake
from edgebake.cli.main import main
from tests.compiler.conversion.helpers import onnx_model
from tests.workflows.release.support import NET, ONNX, statuses

FIVE = [*ONNX, "model.path=five.onnx"]
MAPS = """<ir_version: 8, opset_import: ["" : 17]>
net (float[5,3,16,16] picture) => (float[%s] y) { maps = Conv(picture, weight) %s }"""


def save_for_five(text=NET):
    dense = np.random.default_rng(1).standard_normal((6, 8)).astype(np.float32)
    onnx.save(
        onnx_model(text.replace("float[1,3", "float[5,3").replace("[1,6]", "[5,6]"), weight=(8, 3, 3, 3), dense=dense),
        "five.onnx",
    )


def test_a_batch_of_five_is_released_and_predicts_as_a_batch_of_one_does(project, release, capsys):
    pictures, (single,) = sorted(project.glob("pictures/*"))[:22], release().bundles
    wanted = edgebake.load(single.folder, "onnx").predict(sorted(project.glob("pictures/*")))
    truth = [labels[0] for labels in wanted["pred_labels"]]
    np.save("truth.npy", [*truth[:18], *(5 - label for label in truth[18:])])
    save_for_five()

    words = [*FIVE, "eval.labels=truth.npy", "release.version=2", f"baseline={single.folder}"]
    words += ["targets=[onnx,tflite_fp32]", "release.allow_contract_change=true", "release.allow_unverified=true"]
    findings = edgebake.make_release(words)

    assert findings.errors == [] and statuses(findings)["onnx accuracy"] == "passed"
    folder = findings.bundles[0].folder
    verdict = json.loads((folder / "manifest.json").read_bytes())["artifacts"]["tflite_fp32"]["verification"]
    assert (verdict["samples"], verdict["metrics"]["top1"]["value"]) == (24, 18 / 24)
    found = edgebake.load(folder, "tflite_fp32").predict(pictures)
    np.testing.assert_allclose(found["pred_scores"], wanted["pred_scores"][:22], atol=1e-5)
    infer, file = runpy.run_path(folder / "infer.py")["main"], str(folder / "model_fp32.tflite")
    capsys.readouterr()
    assert infer([file, str(pictures[7])]) == 0
    np.testing.assert_allclose(json.loads(capsys.readouterr().out)["pred_scores"], wanted["pred_scores"][7], atol=1e-5)
    assert infer([file, "--check"]) == main(["verify", str(folder)]) == 0
    assert edgebake.score(file, [*FIVE, "out=scored"]).errors == []


def test_a_batch_is_calibrated_on_pictures_and_segments_each(project, warm_workers, other_pictures):
    save_for_five(MAPS % ("5,8,14,14", "y = Identity(maps)"))
    words = ["model=onnx", "model.path=five.onnx", "model.task=semantic", "input=unit", "eval.path=pictures"]

    result = edgebake.build([*words, f"calibration.path={other_pictures}", "targets=[tflite_int8]", "quant=fast"])

    verdict = result.artifacts["tflite_int8"]["verification"]
    assert verdict["samples"] == 24 and verdict["outputs"][0]["sqnr_db"] > 30
    masks = edgebake.load(result.out, "tflite_int8").predict([np.zeros((20, n, 3), np.uint8) for n in (9, 30)])
    assert [mask.shape for mask in masks["pred_masks"]] == [(20, 9), (20, 30)]


def test_the_pictures_may_lie_along_any_axis_of_an_output(project, warm_workers):
    save_for_five(MAPS % ("8,5,14,14", "y = Transpose<perm=[1,0,2,3]>(maps)"))
    words, pictures = ["model=onnx", "model.path=five.onnx", "input=unit"], sorted(project.glob("pictures/*"))[:3]

    model = edgebake.load(edgebake.build([*words, "eval.path=pictures", "targets=[onnx]"]).out, "onnx")

    together = model.predict(pictures)["output_0"]
    assert together[2].shape == (8, 1, 14, 14)
    np.testing.assert_array_equal(together[2], model.predict(pictures[2])["output_0"][0])


def test_an_output_that_joins_the_pictures_is_refused(project, warm_workers):
    save_for_five(MAPS % ("1,8,14,14", "y = ReduceMean<axes=[0]>(maps)"))
    with pytest.raises(edgebake.InputError, match=r"takes 5 pictures at once, but its output y .* cannot be split"):
        edgebake.build(["model=onnx", "model.path=five.onnx", "input=unit", "eval.path=pictures", "targets=[onnx]"])
