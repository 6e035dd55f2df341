"""The benchmark's own arithmetic, on cases that can be worked out by hand."""

import hashlib
import sys

import numpy as np
import onnx
import pytest

from tools.benchmark.processes import Cost
from tools.benchmark.results import Results
from tools.benchmark.scorecard import decoders, measures, trial
from tools.benchmark.scorecard.__main__ import main
from tools.benchmark.scorecard.cases import CASES, SETS, Case
from tools.benchmark.scorecard.judging import Score
from tools.benchmark.scorecard.origins import ORIGINS, Origin
from tools.benchmark.scorecard.samples import Pictures, Recorded
from tools.benchmark.scorecard.tables import table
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
        (measures.within(2, "degrees"), samples([0, 0]), samples([2, -3]), 50),
        (measures.points(decoders.iris, 5), samples([[0, 0], [0, 0]]), samples([[3, 4], [4, 4]]), 50),
        # The shared 100 counts for nothing: the first is unchanged, and the second is turned by a right angle.
        (measures.COSINE, samples([101, 0], [99, 0]), samples([101, 0], [100, 1]), 50),
        (measures.CLASS_IOU, [[np.array([0, 0, 1, 1])]], [[np.array([0, 2, 1, 1])]], 75),
        (measures.NOTE_F1, [[np.array([1, 1, 0], bool)]], [[np.array([1, 0, 1], bool)]], 50),
        # Near enough, a semitone off, silent in both, lost, and made up.
        (
            measures.SAME_PITCH,
            [np.array([[100] * 5, [1, 1, 0, 1, 0]])],
            [np.array([[102, 106, 9, 100, 100], [1, 1, 0, 0, 1]])],
            25,
        ),
        # One is found backwards, and the other too faintly.
        (
            measures.LINES_FOUND,
            samples([[1, 0, 0, 20, 0], [1, 0, 9, 20, 9]]),
            samples([[0.2, 21, 0, 0, 1], [0.1, 0, 9, 20, 9]]),
            50,
        ),
        # The second keeps its place, but its descriptor is now the first one's.
        (
            measures.FEATURES_KEPT,
            samples([[1, 0, 0, 1, 0], [1, 4, 4, 0, 1]]),
            samples([[1, 1, 0, 1, 0], [1, 4, 4, 1, 0]]),
            50,
        ),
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


def test_a_sentence_is_the_mean_of_its_tokens_without_the_padding():
    inputs, outputs = [np.array([[7, 8, 0]]), np.array([[1, 1, 0]])], [np.array([[[1.0], [3.0], [99.0]]])]

    assert measures.SENTENCE_COSINE.answer(inputs, outputs) == [2]


def test_a_scorecard_is_put_together_from_separate_runs(tmp_path):
    for key, score in {
        "nncf/yunet/0": Score(90.0, seconds=5),
        "edgebake/yunet/0": Score(90.8, 0.8, 1.0, 10),
        "edgebake/yunet/1": Score(89.0, 0.8, 2.0, 20),
        "nncf/espcn_x3/0": Score(50.0),
        "nncf/espcn_x3/1": Score(),
    }.items():
        Results(tmp_path / "results.json", Score).keep(key, score)

    lines = table(SETS["scorecard"], Results(tmp_path / "results.json", Score).read()).splitlines()

    assert "| yunet | box AP | 90 | 89.9 (2 draws, 80% in 8 bits) | 1.50 | 15 s | **90.0** | 5 s |" in lines
    assert "| espcn_x3 | dB | 38 | not run |  |  | fails |  |" in lines
    assert lines[-1].endswith("| 0 of 25 | 1 of 1 no slower |  | 1 of 25 |  |")


@pytest.mark.parametrize(("count", "judging"), [(100, 36), (200, 104)])
def test_each_draw_calibrates_on_other_samples_and_never_judges_on_them(count, judging):
    draws = [trial.split(count, draw) for draw in range(3)]

    assert len({frozenset(calibration) for calibration, _, _ in draws}) == 3
    assert draws[1] == trial.split(count, 1)
    for calibration, _, judged in draws:
        assert (len(calibration), len(judged), len({*calibration, *judged})) == (64, judging, 64 + judging)


def test_no_draw_shows_a_build_the_recording_that_judges():
    assert trial.split(160, 2, shown_apart=True)[2] == list(range(96, 160))


def test_every_model_is_in_one_set_and_every_file_has_an_origin():
    arrays = {case.samples.file for case in CASES.values() if not isinstance(case.samples, Pictures)}

    assert sum(map(len, SETS.values())) == len(CASES)
    assert set(ORIGINS) == {f"{name}.onnx" for name in CASES} | arrays


@pytest.fixture
def run_tiny_case(tmp_path, monkeypatch):
    """Adds a case to the tuning set, and returns a function that runs the scorecard on it."""
    rng, home = np.random.default_rng(0), tmp_path / "tuning"
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> tiny (float[1,8] x) => (float[1,4] y) { y = MatMul(x, w) }'
    )
    # Each output is one input, so it has no rare extremes that 64 samples would miss.
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(8, 4, dtype=np.float32), "w"))
    for folder in ("models", "arrays"):
        (home / folder).mkdir(parents=True)
    onnx.save(model, home / "models/tiny.onnx")
    np.savez(home / "arrays/tiny.npz", x=rng.uniform(-1, 1, (200, 1, 8)).astype(np.float32))
    for file in home.glob("*/*"):
        monkeypatch.setitem(ORIGINS, file.name, Origin("a test", "none", hashlib.sha256(file.read_bytes()).hexdigest()))
    for cases in (CASES, SETS["tuning"]):
        monkeypatch.setitem(cases, "tiny", Case(25, measures.DECIBELS, Recorded("tiny.npz")))
    for variable in ("EDGEBAKE_DATA", "EDGEBAKE_HELD_OUT"):
        monkeypatch.setenv(variable, str(tmp_path))

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["scorecard", str(tmp_path / "work"), "--case", "tiny", *words])
        main()

    return run


def test_a_case_is_built_from_the_samples_that_were_kept(run_tiny_case, tmp_path, monkeypatch, capsys):
    run_tiny_case("--prepare")
    monkeypatch.delattr(Recorded, "read")

    run_tiny_case("--contender", "edgebake", "--draw", "1", "--override", "quant=fast")

    score = Results(tmp_path / "work/scorecard.json", Score).read()["edgebake quant=fast/tiny/1"]
    assert score.error is None
    assert 35 < score.value < 60
    assert (score.eight_bit_share, score.speedup > 0, score.seconds > 0) == (1, True, True)
    assert f"edgebake quant=fast/tiny/1: {score.value} of 25 dB" in capsys.readouterr().err


@pytest.mark.parametrize("file", ["models/tiny.onnx", "arrays/tiny.npz"])
def test_a_file_that_is_not_the_listed_one_is_refused(run_tiny_case, tmp_path, file):
    run_tiny_case("--prepare")
    (tmp_path / "tuning" / file).write_bytes(b"another")

    with pytest.raises(SystemExit, match=r"SHA-256 .* It comes from a test"):
        run_tiny_case("--prepare")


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
