import numpy as np
import pytest
import torch
from PIL import Image

import edgebake
from edgebake.config.compose import compose
from edgebake.data.preprocessing import fit, to_input
from edgebake.data.samples import example_inputs
from edgebake.engine.stage import Job
from edgebake.evaluation.numerics import Comparison
from edgebake.inference.decoding.predict import predict
from edgebake.inference.decoding.restore import restore
from edgebake.planner.heads import Head
from edgebake.planner.source import identify
from edgebake.records.contract import Contract
from edgebake.records.verdict import judged_parts
from edgebake.sources.pytorch.opening import open_model
from edgebake.sources.pytorch.original import describe
from edgebake.sources.pytorch.patching import exportable
from edgebake.sources.pytorch.runner import TorchRunner
from tests.compiler.conversion.helpers import assert_passed
from tests.conftest import CLASSIFIER
from tests.yolo import write_yolo

TASKS = [("Detect", 3), ("Segment", 3), ("Pose", 2), ("Pose", 3), ("OBB", 3)]
GENERATIONS = [(8, None), (11, None), (26, False), (26, True)]


def described(weights, folder, size, end2end):
    recipe = ["model=ultralytics", f"model.weights={weights}", f"input.size={size}"]
    files, spec = identify(compose(recipe + [f"model.end2end={end2end}"] * (end2end is not None)))
    describe(job := Job(files, folder), spec)
    return job, spec, Contract.read(folder / "contract.json")


@pytest.mark.parametrize(("generation", "end2end"), GENERATIONS)
@pytest.mark.parametrize(("head", "values"), TASKS)
def test_every_form_of_every_head_equals_the_original(tmp_path, pictures, head, values, generation, end2end):
    weights = write_yolo(tmp_path / "m.pt", pictures, head, generation, keypoints=(5, values))
    job, spec, source = described(weights, tmp_path, [160, 96] if generation == 11 else [96, 160], end2end)
    assert bool(source.decoder["top_k"]) == bool(end2end)
    inputs = example_inputs(source)
    with open_model(job, spec) as (loaded, code):
        expected = list(loaded.named_outputs(inputs).values())
        for form, per_stride in (("normalized", False), ("raw", False), ("raw", True)):
            module, contract = exportable(loaded, source, Head(form, required=True, per_stride=per_stride), job, code)
            outputs = TorchRunner(module, contract).run(inputs)
            comparison = Comparison(source.outputs)
            comparison.add(expected, restore(outputs, contract))

            assert contract.head == form
            assert not comparison.problems
            assert max(part.relative_error for part in judged_parts(comparison.summary())) < 1e-4
            if form == "normalized":
                boxes = source.outputs[0].groups[0]
                assert outputs[0].take(boxes.channels, boxes.axis).max() < 8 < expected[0].max()
        for before, after in zip(expected, loaded.named_outputs(inputs).values(), strict=True):
            np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize(
    ("head", "generation", "end2end"),
    [("Detect", 8, None), ("Segment", 11, None), ("Pose", 11, None), ("OBB", 11, None), ("Pose", 26, True)],
)
def test_predictions_are_those_of_ultralytics(tmp_path, pictures, head, generation, end2end):
    weights = write_yolo(tmp_path / "m.pt", pictures, head, generation, end2end=bool(end2end))
    from ultralytics import YOLO

    job, spec, contract = described(weights, tmp_path, [96, 160], end2end)
    image = np.asarray(Image.open(pictures / "000.png").resize((160, 80)))  # only padded, so both see the same pixels
    how = contract.preprocessing
    with open_model(job, spec) as (loaded, _):
        outputs = list(loaded.named_outputs([to_input(fit(image, how), how)]).values())
    iou = 1.0 if head == "OBB" else 0.7  # Ultralytics suppresses rotated boxes by an estimate of their overlap
    ours = predict(outputs, contract, image.shape[:2], 0.25, iou, 300)
    options = {"imgsz": (96, 160), "iou": iou, "rect": False, "retina_masks": True, "verbose": False}
    reference = YOLO(weights)
    reference.task = contract.task
    (theirs,) = reference.predict(image[..., ::-1], **options | ({"nms": False} if end2end else {}))

    found = theirs.obb if head == "OBB" else theirs.boxes
    assert len(found) > 3
    if head == "Segment":  # Ultralytics drops objects whose mask is empty
        ours = {key: value[ours["pred_masks"].any((1, 2))] for key, value in ours.items()}
    np.testing.assert_allclose(ours["pred_scores"], found.conf, atol=1e-4)
    assert ours["pred_labels"].tolist() == found.cls.tolist()
    if head == "OBB":
        np.testing.assert_allclose(ours["pred_rotated_boxes"], found.xywhr, atol=0.01)
    else:
        np.testing.assert_allclose(ours["pred_boxes"], found.xyxy, atol=0.01)
    if head == "Pose":
        inside = np.clip(ours["pred_keypoints"], 0, [160, 80, 1])
        np.testing.assert_allclose(inside, theirs.keypoints.data, atol=0.01)
    if head == "Segment":
        masks = theirs.masks.data.to(torch.bool).numpy()
        assert (masks & ours["pred_masks"]).sum() / (masks | ours["pred_masks"]).sum() > 0.97


@pytest.mark.parametrize(
    ("head", "generation", "settings"),
    [
        ("Segment", 8, ["head=raw", "per_stride=false"]),
        ("OBB", 11, ["head=normalized"]),
        ("Pose", 26, ["head=normalized", "model.end2end=true"]),
        ("Detect", 26, ["head=original", "model.end2end=true"]),
    ],
)
def test_heads_reach_tflite(build, tmp_path, pictures, head, generation, settings):
    weights = write_yolo(tmp_path / "m.pt", pictures, head, generation)
    recipe = ["model=ultralytics", f"model.weights={weights}", "input.size=[96,160]", "targets=[tflite_fp32]"]
    result = build(*recipe, *settings, f"eval.path={pictures}", "eval.count=4")

    assert_passed(result)
    assert result.artifacts["tflite_fp32"]["verification"]["metrics"]["agreement_box_ap"]["value"] > 0.99


PLUGIN = """
import torch, edgebake

@edgebake.register_head(torch.nn.Linear)
def halve(head, request):
    head.weight.data *= {gain}
    return edgebake.Replacement(head, restore={{"name": "scale", "output": 0, "axis": 1, "factors": [2.0]}})
"""


def test_a_users_patch_is_checked_against_the_unpatched_model(build, tmp_path):
    recipe = [*CLASSIFIER, "head=normalized", "targets=[onnx]"]
    (tmp_path / "patch.py").write_text(PLUGIN.format(gain=0.5))
    result = build(*recipe, f"plugins=[{tmp_path}/patch.py]")
    assert_passed(result)
    model, x = edgebake.load(result.out, "onnx"), np.ones((1, 3, 32, 32))
    np.testing.assert_allclose(model.run(x)[0], model.run(x, decode=False)[0] * 2)

    (tmp_path / "patch.py").write_text(PLUGIN.format(gain=0.4))
    wrong = build(*recipe, f"plugins=[{tmp_path}/patch.py]")
    assert wrong.exit_status == 3
    assert wrong.artifacts["onnx"]["verification"]["diverged_at"] == "head patch"

    with pytest.raises(edgebake.InputError, match="has no patch for this model"):
        build(*recipe)
