"""The benchmark's own arithmetic, on cases that can be worked out by hand."""

import numpy as np
import pytest

from tools.benchmark.processes import Cost
from tools.benchmark.results import Results
from tools.benchmark.scorecard import decoders, measures
from tools.benchmark.scorecard.__main__ import Score, table
from tools.benchmark.summary import AGAIN, COLD, FAST, Row, job_table, overview


def samples(*outputs):
    return [[np.array(output, np.float32)] for output in outputs]


@pytest.mark.parametrize(
    ("measure", "expected", "found", "value"),
    [
        (measures.TOP_1, samples([1, 2], [2, 1]), samples([0, 9], [0, 9]), 50),
        (measures.SAME_DECISION, samples([0.4], [0.6]), samples([0.1], [0.5]), 50),
        (measures.DECIBELS, samples([6], [8]), samples([6], [9]), 20),
        (measures.MASK_IOU, samples([[1, 1], [0, 0]]), samples([[1, 0], [1, 1]]), 25),
        # A blank parts two equal symbols, and without one they are the same.
        (
            measures.SAME_TEXT,
            samples(*np.eye(2)[[[[1, 1, 0]]] * 2]),
            samples(*np.eye(2)[[[[0, 0, 1]], [[1, 0, 1]]]]),
            50,
        ),
    ],
)
def test_measures(measure, expected, found, value):
    assert measure.of(expected, found) == pytest.approx(value)


def test_box_ap_suppresses_doubles_and_counts_what_is_missed():
    one, double, other = [20, 20, 10, 10, 1, 0.9], [21, 20, 10, 10, 1, 0.85], [60, 60, 10, 10, 1, 0.8]
    expected, ap = samples(*[[[one, other]]] * 15), measures.box_ap(decoders.yolov5).of

    assert ap(expected, samples(*[[[one, double, other]]] * 15)) == pytest.approx(100)
    assert ap(expected, samples(*[[[one]]] * 15)) == pytest.approx(50, abs=1)


def test_a_scorecard_is_put_together_from_separate_runs(tmp_path):
    for key, score in {"nncf/yunet": Score(90.0), "edgebake/yunet": Score(89.9, 0.8), "nncf/espcn_x3": Score()}.items():
        Results(tmp_path / "results.json", Score).keep(key, score)

    lines = table(Results(tmp_path / "results.json", Score).read()).splitlines()

    assert "| yunet | box AP | 90 | 89.9 (80% in 8 bits) | **90.0** |" in lines
    assert "| espcn_x3 | dB | 38 | not run | fails |" in lines
    assert lines[-1].endswith("| 0 of 18 | 1 of 18 |")


def test_edgebake_is_held_to_the_best_peer_in_each_respect():
    def row(name, seconds, peak, latency, **facts):
        return Row(name, Cost(seconds, 1, peak), size=1, latency_ms=latency, scores={"AP": seconds}, **facts)

    peer = {"is_peer": True, "from_onnx": True}
    rows = [row(COLD, 10, 3, 9), Row(AGAIN, Cost(0.2, 1, 1)), row(FAST, 4, 3, 9), Row("broken", error="no", **peer)]
    rows += [row("lean", 30, 2, 10, **peer), row("quick", 6, 8, 1, runtime="OpenVINO", **peer)]
    sweep = [Row("one", Cost(10, 1, 1)), Row("twelve", Cost(25, 1, 1))]

    text = overview({"job": rows, "sweep": sweep})

    for cells in (
        "| lean | 3.00x |",
        "| quick, the fastest from ONNX | 1.50x (AP 4.0 to 6.0) |",
        "| its cold build | 2.0% |",
        "| lean, the leanest | 1.50x |",
        "| lean, the quickest TFLite file | 0.90x |",
        "| twelve to one | 2.50 |",
    ):
        assert cells in text
    assert "| broken | fails |" in job_table(rows)
    assert "| twelve | 25.0 s (2.5x) |" in job_table(sweep)
