import json
import subprocess
import sys

import numpy as np
import pytest

from edgebake.data.labels import Truth
from edgebake.evaluation.comparison import compare
from edgebake.records.errors import InputError


def ranked(firsts, classes=10):
    depth = min(5, classes)
    return [
        {"pred_labels": (first + np.arange(depth)) % classes, "pred_scores": np.linspace(0.5, 0.1, depth)}
        for first in firsts
    ]


def run(task, reference, candidate, **options):
    result = compare(task, reference, candidate, names=[f"s{index:03}" for index in range(len(reference))], **options)
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    return result


def test_top1_and_top5_with_and_without_labels():
    metrics = run("classify", ranked([0, 1, 2, 3]), ranked([0, 0, 3, 3]), truth=[0, 1, 2, 9])["metrics"]
    values = {name: (metric["reference"], metric["value"]) for name, metric in metrics.items()}
    assert values == {
        "top1": (0.75, 0.25),
        "top5": (0.75, 0.5),
        "agreement_top1": (1, 0.5),
        "agreement_top5": (1, 0.75),
    }
    assert metrics["top1"]["kept"] == pytest.approx(1 / 3)
    assert [sample["name"] for sample in metrics["top1"]["worst"]] == ["s001", "s002"]
    assert list(run("classify", ranked([0]), ranked([0]))["metrics"]) == ["agreement_top1", "agreement_top5"]


def test_top5_of_three_classes_is_not_reported():
    metric = run("classify", ranked([0], classes=3), ranked([1], classes=3))["metrics"]["agreement_top5"]
    assert metric["value"] is None
    assert "fewer than five" in metric["reason"]


def test_the_interval_matches_the_binomial_and_is_paired():
    found = ranked([0] * 320 + [1] * 80)
    metric = run("classify", found, found, truth=[0] * 400)["metrics"]["top1"]
    half_width = 1.96 * np.sqrt(0.8 * 0.2 / 400)
    assert metric["interval"] == pytest.approx([0.8 - half_width, 0.8 + half_width], abs=0.006)
    assert metric["kept_interval"] == [1, 1]


def test_the_seed_alone_decides_the_interval():
    signals = [[{"output_0": row} for row in rows] for rows in np.random.default_rng(0).normal(size=(2, 20, 8))]
    assert run("signal", *signals) == run("signal", *signals) != run("signal", *signals, seed=1)


def test_unlabelled_samples_count_for_agreement_only_and_doubts_are_reported():
    result = run("classify", ranked([0, 1, 2]), ranked([0, 1, 2]), truth=Truth([5, None, 5], ["An assumption."]))
    assert (result["metrics"]["top1"]["support"], result["metrics"]["agreement_top1"]["support"]) == (2, 3)
    assert result["metrics"]["top1"]["kept"] is None
    assert [warning[:17] for warning in result["warnings"]] == ["An assumption.", "The 95% intervals"]


def test_mean_iou_pools_pixels_over_images_and_skips_ignored_ones():
    def masks(*rows):
        return [{"pred_masks": np.array([row], np.uint8)} for row in rows]

    truth = [np.array([[0, 0, 1, -1]]), np.array([[1, 1, 1, 1]])]
    result = run("semantic", masks([0, 0, 1, 7], [1, 1, 1, 1]), masks([0, 1, 1, 1], [1, 1, 1, 2]), truth=truth)
    assert result["metrics"]["miou"]["reference"] == 1
    assert result["metrics"]["miou"]["value"] == pytest.approx((1 / 2 + 4 / 6 + 0) / 3)
    assert result["metrics"]["agreement_miou"]["value"] == pytest.approx((1 / 2 + 4 / 7 + 0 + 0) / 4)
    assert run("semantic", masks([0, 0]), masks([0, 0]))["metrics"]["agreement_miou"]["value"] is None
    assert run("semantic", masks([0, 0]), masks([0, 1]))["metrics"]["agreement_miou"]["value"] == 0.25


def test_sdr_in_decibels():
    wave = np.sin(np.arange(64.0))[None]
    result = run("signal", [{"output_0": wave * 1.01}], [{"output_0": wave * 1.1}], truth=[{"output_0": wave[0]}])
    assert (result["metrics"]["sdr_db"]["reference"], result["metrics"]["sdr_db"]["value"]) == pytest.approx((40, 20))
    assert result["metrics"]["agreement_sdr_db"]["value"] == pytest.approx(20 * np.log10(1.01 / 0.09))
    assert result["metrics"]["agreement_sdr_db"]["kept"] is None
    with pytest.raises(InputError, match=r"s000: the label for output_0 is \[32\], but the model gives \[1, 64\]"):
        run("signal", [{"output_0": wave}], [{"output_0": wave}], truth=[{"output_0": wave[0, :32]}])


def test_sdr_of_identical_dead_and_silent_outputs():
    def agreement(reference, candidate):
        return run("signal", [reference], [candidate])["metrics"]["agreement_sdr_db"]["value"]

    both = {"output_0": np.full(4, 1e3), "output_1": np.full(4, 1e-3)}
    assert agreement(both, both) == 150
    assert agreement(both, both | {"output_1": np.zeros(4)}) == 0
    assert agreement({"output_0": np.zeros(4)}, {"output_0": np.zeros(4)}) is None


@pytest.mark.parametrize(
    ("broken", "problem"),
    [({"output_0": np.array([1, np.nan])}, "NaN"), ({}, "no output_0"), ({"output_0": np.ones(3)}, "wrong shape")],
)
def test_one_defective_prediction_voids_every_metric(broken, problem):
    good = {"output_0": np.ones(2)}
    result = run("signal", [good, good], [good, broken])
    assert result["metrics"]["agreement_sdr_db"]["value"] is None
    assert [defect["name"] for defect in result["defects"]] == ["s001"]
    assert problem in result["defects"][0]["problem"]


def test_a_missing_prediction_is_an_error():
    with pytest.raises(ValueError, match="shorter"):
        run("classify", ranked([0, 1]), ranked([0]))


def test_classification_does_not_load_pycocotools():
    code = (
        "import sys, edgebake.data.labels.class_folders; from edgebake.evaluation.comparison import compare;"
        "compare('classify', [], [], names=[]); print('pycocotools' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
