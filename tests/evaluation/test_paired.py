import numpy as np
import pytest
from scipy.stats import binomtest

from edgebake.data.labels.truth import Objects
from edgebake.evaluation.comparison import tally
from edgebake.evaluation.paired import by_class, class_metric, pair
from edgebake.evaluation.sample_scores import Hits, Score


def hits(lost, gained, same):
    sides = [(1, 0)] * lost + [(0, 1)] * gained + [(1, 1)] * same
    return [(str(number), Hits(old), Hits(new)) for number, (old, new) in enumerate(sides)]


def tallied(task, old, new, truth):
    return tally(task, old, new, truth=truth, names=list(map(str, range(len(truth))))).rows


@pytest.mark.parametrize(("lost", "gained"), [(31, 20), (5, 0), (6, 0), (1, 0), (9, 3), (12, 2), (60, 35), (50, 35)])
def test_hits_and_misses_are_decided_as_by_the_exact_test(lost, gained):
    is_beyond_chance = binomtest(lost, lost + gained).pvalue < 0.05
    assert (pair(hits(lost, gained, 1000)).interval()[1] < 0) == is_beyond_chance


def test_samples_that_agree_leave_a_doubt():
    assert pair(hits(0, 0, 20)).interval()[0] < -0.1 < -0.01 < pair(hits(0, 0, 1000)).interval()[0] < 0
    assert pair(hits(1, 0, 0)).interval() is None


@pytest.mark.parametrize("count", [5, 30, 300])
def test_an_interval_holds_the_true_change_19_times_in_20(count):
    random, held = np.random.default_rng(0), 0
    for _ in range(400):
        hardness, change = random.normal(0, 10, count), random.normal(-1, 1, count)
        rows = [(str(n), Score(hardness[n]), Score(hardness[n] + change[n])) for n in range(count)]
        low, high = pair(rows).interval()
        held += low < -1 < high
    assert 370 <= held <= 399


def test_repeats_count_once():
    rows = hits(30, 0, 270)
    assert pair(rows).interval()[1] < 0 < pair(rows, {name: int(name) // 10 for name, _, _ in rows}).interval()[1]


def test_classes_share_the_risk_and_small_ones_have_no_interval():
    def ranked(classes):
        return [{"pred_labels": np.array([label]), "pred_scores": np.ones(1)} for label in classes]

    truth = [*np.repeat(range(12), 30), 12, 12]
    new = [0 if label == 3 or 150 <= number < 156 else label for number, label in enumerate(truth)]
    rows = tallied("classify", ranked(truth), ranked(new), truth)
    assert class_metric("classify", list(rows)) == ("top1", "recall")
    classes = by_class(rows["top1"])
    assert (classes[3].paired.old, classes[3].paired.new, classes[5].paired.new) == (1, 0, 0.8)
    assert classes[3].interval[1] < -0.5
    assert classes[5].paired.interval()[1] < 0 < classes[5].interval[1]
    assert classes[12].interval is None


def test_the_classes_of_a_detector_and_of_a_segmenter_average_to_the_whole():
    random = np.random.default_rng(0)
    boxes = np.array([[0, 0, 20, 20], [40, 40, 60, 60]], float)
    truth = [Objects(np.arange(2), boxes - np.tile(boxes[:, :2], 2) * [0, 0, 1, 1], np.ones(2), np.zeros(2, bool))] * 20
    old, new = (
        [
            {"pred_labels": np.arange(2), "pred_scores": random.random(2), "pred_boxes": boxes + shift}
            for shift in random.normal(0, noise, (20, 2, 4))
        ]
        for noise in (0.5, np.array([[0.5], [4]]))
    )
    maps = [np.repeat([[0, 0, 1, 1, 2, 2]], 6, 0)] * 20
    blurred = [{"pred_masks": np.where((own == 1) & (random.random((6, 6)) < 0.7), 0, own)} for own in maps]
    for rows in (
        tallied("detect", old, new, truth)["box_ap"],
        tallied("semantic", [{"pred_masks": own} for own in maps], blurred, maps)["miou"],
    ):
        classes = by_class(rows)
        assert np.mean([own.paired.new for own in classes.values()]) == pytest.approx(pair(rows).new)
        assert classes[1].interval[1] < -0.3
