import json

import numpy as np
import pytest
from pycocotools import mask as coco_masks

from edgebake.data.labels import Objects, read_truth
from edgebake.evaluation.average_precision import Matches
from edgebake.evaluation.comparison import compare, summarize, tally
from edgebake.evaluation.detections import encode_mask
from edgebake.evaluation.tasks import METRICS
from edgebake.records.errors import InputError
from tests.evaluation.coco_oracle import as_annotations, detect, make_scenes, plain_ap, sorted_images, to_results

# pycocotools' mask decoder, which only the tests use, warns under NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def read(content, task, folder):
    path = folder / "annotations.json"
    path.write_text(json.dumps(content))
    names = [image["file_name"] for image in sorted_images(content)]
    return {"names": names, "truth": read_truth("coco", {"annotations.json": path}, task=task, names=names)}


def exactly(value):
    return pytest.approx(value, abs=1e-12)


def boxes(*rows):
    """A prediction from rows of class, score, x1, y1, x2, y2."""
    table = np.array(rows, float).reshape(-1, 6)
    return {"pred_labels": table[:, 0].astype(int), "pred_scores": table[:, 1], "pred_boxes": table[:, 2:]}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", ["detect", "pose", "segment"])
def test_labelled_and_agreement_ap_equal_pycocotools(task, seed, tmp_path, capsys):
    content = make_scenes(seed)
    reference, candidate = list(detect(content, task, 1, noise=0.02)), list(detect(content, task, 2))
    metrics = compare(task, reference, candidate, **read(content, task, tmp_path))["metrics"]
    assert capsys.readouterr() == ("", "")
    before, after = to_results(content, reference), to_results(content, candidate)
    for name in METRICS[task]:
        assert 0.05 < metrics[name]["value"] < 0.95
        assert metrics[name]["value"] == exactly(plain_ap(content, after, name))
        assert metrics[name]["reference"] == exactly(plain_ap(content, before, name))
        assert metrics[f"agreement_{name}"]["value"] == exactly(plain_ap(as_annotations(content, before), after, name))


@pytest.mark.real_data
@pytest.mark.parametrize(("task", "file"), [("segment", "instances.json"), ("pose", "person_keypoints.json")])
def test_ap_equals_pycocotools_on_real_annotations(task, file, real_data, tmp_path):
    content = json.loads((real_data / "coco" / file).read_text())
    predictions = (detect(content, task, seed) for seed in (1, 2))
    metrics = compare(task, *predictions, **read(content, task, tmp_path))["metrics"]
    results = to_results(content, detect(content, task, 2))
    for name in METRICS[task]:
        assert 0.2 < metrics[name]["value"] < 0.9
        assert metrics[name]["value"] == exactly(plain_ap(content, results, name))


def test_detections_beyond_cocos_limit_per_class_are_dropped(tmp_path):
    content = make_scenes(4, image_count=4)
    found = list(detect(content, "pose", 1, clutter=700))
    assert max(np.bincount(prediction["pred_labels"]).max() for prediction in found) > 100
    metrics = compare("pose", found, found, **read(content, "pose", tmp_path))["metrics"]
    for name in METRICS["pose"]:
        assert metrics[name]["value"] == exactly(plain_ap(content, to_results(content, found), name))


@pytest.mark.parametrize("sigmas", [None, [0.02, 0.05, 0.1, 0.2]])
def test_other_keypoint_layouts_use_the_default_or_given_sigmas(sigmas, tmp_path):
    content = make_scenes(0, keypoint_count=4)
    found = list(detect(content, "pose", 1))
    metrics = compare("pose", found, found, keypoint_sigmas=sigmas, **read(content, "pose", tmp_path))["metrics"]
    expected = plain_ap(content, to_results(content, found), "keypoint_ap", sigmas or [0.067] * 4)
    assert metrics["keypoint_ap"]["value"] == exactly(expected)


def test_labels_with_another_keypoint_count_are_refused(tmp_path):
    found = list(detect(make_scenes(0), "pose", 1))
    with pytest.raises(InputError, match=r"\.jpg: the model gives 17 keypoints, but the labels have 4"):
        compare("pose", found, found, **read(make_scenes(0, keypoint_count=4), "pose", tmp_path))


def test_a_weighting_scores_like_the_set_without_the_images_of_weight_zero(tmp_path):
    content = make_scenes(1)
    found = list(detect(content, "detect", 1))
    records = [row[2] for row in tally("detect", found, found, **read(content, "detect", tmp_path)).rows["box_ap"]]
    random = np.random.default_rng(0)
    # Without ties, a repeated image's detections follow their originals, which is what a weight means.
    records = [
        Matches(r.labels, r.scores + random.random(len(r.scores)) / 99, r.outcomes, r.object_labels) for r in records
    ]
    weights = random.integers(0, 3, (len(records), 8))
    for column, estimate in zip(weights.T, Matches.estimate(records, weights), strict=True):
        drawn = [record for record, weight in zip(records, column, strict=True) for _ in range(weight)]
        assert estimate == exactly(Matches.estimate(drawn, np.ones((len(drawn), 1), int))[0])


def test_shards_merge_to_the_single_pass(tmp_path):
    content = make_scenes(2)
    reference, candidate = list(detect(content, "pose", 1)), list(detect(content, "pose", 2))
    labelled = read(content, "pose", tmp_path)
    first, second, third = (
        tally("pose", reference[part], candidate[part], truth=labelled["truth"][part], names=labelled["names"][part])
        for part in (slice(start, None, 3) for start in range(3))
    )
    assert summarize(third.merge(first).merge(second)) == compare("pose", reference, candidate, **labelled)


def test_two_empty_results_are_not_agreement():
    unsure = boxes([0, 0.2, 0, 0, 9, 9])
    metric = compare("detect", [boxes(), unsure], [boxes(), unsure], names=["a", "b"])["metrics"]["agreement_box_ap"]
    assert (metric["value"], metric["kept"], metric["support"]) == (None, None, 0)
    assert "detects nothing" in metric["reason"]


def test_a_silent_candidate_scores_zero_and_a_hallucination_is_named():
    seen = boxes([0, 0.9, 0, 0, 9, 9])
    metric = compare("detect", [seen, boxes()], [boxes(), seen], names=["lost", "made up"])["metrics"]
    assert metric["agreement_box_ap"]["value"] == 0
    assert [sample["name"] for sample in metric["agreement_box_ap"]["worst"]] == ["lost", "made up"]


def test_a_box_without_area_does_not_make_a_model_disagree_with_itself():
    found = [boxes([0, 0.9, 5, 0, 5, 9], [0, 0.8, 0, 0, 9, 9])]
    metric = compare("detect", found, found, names=["a"])["metrics"]["agreement_box_ap"]
    assert (metric["value"], metric["support"]) == (1, 1)


def test_rotated_boxes_decoded_as_upright_are_caught():
    def turned(angle):
        return [boxes([0, 0.9, 0, 0, 99, 99]) | {"pred_rotated_boxes": np.array([[50, 50, 80, 10, angle]])}]

    def agreement(angle):
        return compare("obb", turned(0.7), turned(angle), names=["a"])["metrics"]["agreement_box_ap"]["value"]

    assert (agreement(0.7 + np.pi), agreement(0)) == (1, 0)


@pytest.mark.parametrize(
    ("federation", "expected"),
    [({}, 0.75), ({"checked_classes": frozenset({1})}, 1), ({"incomplete_classes": frozenset({0})}, 1)],
)
def test_lvis_excuses_detections_of_classes_that_an_image_was_not_fully_checked_for(federation, expected):
    def one_object(label, **extra):
        return Objects(np.array([label]), np.array([[0.0, 0, 9, 9]]), np.array([81.0]), np.array([False]), **extra)

    found = [boxes([0, 0.5, 0, 0, 9, 9]), boxes([0, 0.9, 20, 20, 30, 30], [1, 0.9, 0, 0, 9, 9])]
    result = compare("detect", found, found, truth=[one_object(0), one_object(1, **federation)], names=["a", "b"])
    assert result["metrics"]["box_ap"]["value"] == exactly(expected)


def test_masks_encode_like_pycocotools():
    random = np.random.default_rng(0)
    for density in [0, 1, *random.random(200)]:
        mask = random.random(random.integers(1, 7, 2)) < density
        assert encode_mask(mask) == coco_masks.encode(np.asfortranarray(mask, np.uint8))
