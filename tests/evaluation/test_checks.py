"""The default limits on outputs of each kind: rounding passes, and damage that a user would notice fails."""

from pathlib import Path

import msgspec
import numpy as np
import pytest
import yaml

from edgebake.config.sections import Limits, Tolerance
from edgebake.evaluation.comparison import compare
from edgebake.evaluation.examination import examine
from edgebake.evaluation.excerpts import SampleOutputs
from edgebake.evaluation.judging import judge
from edgebake.evaluation.task_gates import wilson_interval
from edgebake.inference.decoding.activations import sigmoid, softmax
from edgebake.records.contract import Group, Tensor
from edgebake.records.verdict import Scores

CONF = Path(__file__).parents[2] / "conf/target"
SAMPLES = 12
SCORES, SOFTMAX = {"role": "probabilities"}, {"role": "probabilities", "is_softmax": True}


def table(axis):
    groups = [Group("boxes", "value", axis, [[0, 4, 1]]), Group("scores", "probability", axis, [[4, 25, 1]])]
    return [{"groups": groups, "channel_axis": axis}]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def checks(
    want, have, target="tflite_int8", whole=None, inputs=None, known=None, task="signal", is_guess=False, **tolerance
):
    """`want` and `have` are an output each, or lists of outputs, with the samples in place of the batch axis.

    `known` is what the contract says of the outputs. By default, only that their last axis holds the channels.
    """

    def samples(outputs):
        rows = zip(*(outputs if isinstance(outputs, list) else [outputs]), strict=True)
        return [
            SampleOutputs.of(
                [np.zeros(1) if inputs is None else inputs[index][None]],
                [array[None].astype(np.float32) for array in arrays],
                whole is None or index < whole,
            )
            for index, arrays in enumerate(rows)
        ]

    expected, scores = samples(want), None
    tensors = [
        Tensor(f"y{n}", list(array.shape), **{"channel_axis": array.ndim - 1} | (known[n] if known else {}))
        for n, array in enumerate(expected[0].arrays)
    ]
    if task == "classify":
        ranked = [[{"pred_labels": np.argsort(-y), "pred_scores": -np.sort(-y)} for y in side] for side in (want, have)]
        scores = msgspec.convert(compare(task, *ranked, names=[str(n) for n in range(len(want))]), Scores)
    defaults = yaml.safe_load((CONF / f"{target}.yaml").read_text())[target]
    limits = Limits(Tolerance(**defaults | tolerance), target, is_float=target != "tflite_int8")
    return judge(task, examine(tensors, lambda: expected, samples(have)), scores, limits, None, is_guess)[0]


def named(status, found):
    return {check.name for check in found if check.status == status}


def failed(*sides, **options):
    return named("failed", checks(*sides, **options))


def in_doubt(*sides, **options):
    found = checks(*sides, **options)
    assert not named("failed", found)
    return {check.name for check in found if check.doubt}


def noisy(values, random, decibels):
    return values + random.normal(size=values.shape) * values.std(0).mean() * 10 ** (-decibels / 20)


def changed(values, where, to):
    values = values.copy()
    values[where] = to
    return values


@pytest.fixture
def detections(random):
    """Rows of a box in pixels, an objectness that seldom fires, and class scores that mean nothing without it."""
    centres = np.linspace(0, 640, 400)[:, None] + random.normal(size=(SAMPLES, 400, 2)) * 4
    sizes = random.gamma(4, 20, (SAMPLES, 400, 2))
    objectness = sigmoid(
        np.where(random.random((SAMPLES, 400, 1)) < 0.03, 2, -8) + random.normal(size=(SAMPLES, 400, 1))
    )
    return np.concatenate([centres, sizes, objectness, softmax(random.normal(size=(SAMPLES, 400, 20)) * 6, 2) * 0.9], 2)


@pytest.mark.parametrize(
    ("arrange", "known"),
    [
        (lambda t: t, table(2)),
        (lambda t: t.swapaxes(1, 2), table(1)),
        (lambda t: np.split(t, [4, 5], 2), [{}, SCORES, SCORES]),
        (lambda t: np.split(t, [4, 5], 2)[::-1], [SCORES, SCORES, {}]),
    ],
)
def test_a_detector_is_judged_by_channel_and_where_it_fires(detections, random, arrange, known):
    def fails(have):
        return failed(arrange(detections), arrange(have), known=known)

    is_object = detections[..., 4] > 0.25
    step = np.array([2.5] * 4 + [1 / 256] * 21)
    assert not fails(np.rint(detections / step) * step)
    assert "dead_channels" in fails(np.rint(detections / 2.5) * 2.5)
    assert "dead_channels" in fails(changed(detections, (..., 9), 0))
    assert "variation" in fails(changed(detections, (..., 0), detections[..., 0] + 8))
    assert "scores" in fails(changed(detections, (..., 4), np.minimum(detections[..., 4], 0.45)))
    assert "scores" in fails(changed(detections, (..., slice(0, 20), 4), 0.4))
    assert fails(changed(detections, (is_object, 2), detections[is_object, 2] * 1.3)) == {"variation", "boxes"}
    unused = detections[~is_object, 5:]
    assert not fails(changed(detections, (~is_object, slice(5, None)), unused * random.uniform(0.5, 1, unused.shape)))


def test_scores_that_never_fire_in_the_original_must_not_fire_in_the_file(detections):
    quiet = changed(detections, (..., slice(4, None)), detections[..., 4:] / 1000)

    assert not failed(quiet, changed(quiet, (..., slice(4, None)), 0), known=table(2))
    assert "scores" in failed(quiet, detections, known=table(2))


def test_a_two_column_softmax_is_a_detectors_score_and_small_boxes_count_as_much_as_large_ones(random):
    samples, rows = 40, 400
    sides = np.where(np.arange(rows) < 360, 0.03, 0.5)[:, None] * np.exp(random.normal(size=(samples, rows, 2)) / 5)
    centres = random.random((rows, 2)) + random.normal(size=sides.shape) * sides / 3
    boxes = np.concatenate([centres - sides / 2, centres + sides / 2], 2)
    faces = np.where(random.random((samples, rows, 1)) < 0.02, 0.9, 0.01)
    scores = np.concatenate([1 - faces, faces], 2)

    def fails(step):
        return failed([scores, boxes], [scores, np.rint(boxes / step) * step], known=[SOFTMAX, {}])

    assert (fails(1 / 2560), fails(1 / 128)) == (set(), {"boxes"})


def test_a_map_of_classes_is_judged_where_it_is_not_background(random):
    maps = random.integers(1, 9, (SAMPLES, 20, 20)) * (random.random((SAMPLES, 20, 20)) < 0.1)
    known = [{"role": "classes", "channel_axis": None}]

    assert not failed(maps, changed(maps, (..., 0), 0), known=known)
    assert failed(maps, np.where(maps < 5, maps, maps - 1), known=known) == {"classes"}


@pytest.mark.parametrize("target", ["onnx", "tflite_fp16"])
@pytest.mark.parametrize("kind", ["constant column", "triangle", "varying mask", "wide channel"])
def test_huge_values_do_not_hide_the_rest(random, target, kind):
    values = random.normal(size=(SAMPLES, 6, 6))
    huge = {
        "constant column": (np.arange(6) == 5) * -1e9,
        "triangle": np.triu(np.full((6, 6), -1e4), 1),
        "varying mask": (random.random(values.shape) < 0.2) * -3e38,
        "wide channel": (np.arange(6) == 0) * random.normal(size=values.shape) * 3e4,
    }[kind]

    assert not failed((values + huge), (values + huge) * (1 + 1e-6), target)
    assert failed(values + huge, values * 0.4 + huge, target)


def test_a_narrow_channel_beside_a_wide_one_is_dead(random):
    values = random.normal(size=(SAMPLES, 3)) * [300, 200, 1]
    assert "dead_channels" in failed(values, np.rint(values / 8) * 8)


def test_features_that_hardly_fire_may_round_to_nothing(random):
    features = np.maximum(random.normal(size=(SAMPLES, 8, 30)) - np.linspace(0, 3.2, 8)[:, None], 0)
    features[:, 7] *= 0.001
    assert not failed(features, np.rint(features * 60) / 60, known=[{"channel_axis": 1}])


@pytest.mark.parametrize("width", [4, 500])
def test_logits(random, width):
    logits = random.normal(size=(SAMPLES, width)) * 3
    assert not failed(logits, noisy(logits, random, 16))
    assert "sqnr" in failed(logits, logits * 0.55)
    assert failed(logits + 50, noisy(logits, random, 2) + 50) == {"variation"}
    assert "variation" in failed(logits, logits[:, [1, 0, *range(2, width)]])


def test_a_pattern_that_the_samples_barely_move_may_be_rounded(random):
    values = np.linspace(-1, 1, 10) + random.normal(size=(SAMPLES, 10)) * 0.004
    assert not failed(values, np.rint(values * 127) / 127)
    assert "dead_channels" in failed(values, np.tile(values[0], (SAMPLES, 1)))


@pytest.mark.parametrize(
    ("role", "resembles_input", "decibels", "result"),
    [
        ("logits", False, 12, "passed"),
        ("embedding", False, 12, "passed"),
        ("points", False, 12, "failed"),
        (None, False, 12, "in doubt"),
        (None, False, 20, "passed"),
        (None, False, 2, "failed"),
        ("image", False, 20, "failed"),
        (None, True, 12, "failed"),
        (None, True, 20, "in doubt"),
        (None, True, 30, "passed"),
    ],
)
def test_an_output_of_unknown_role_passes_only_if_any_role_would(random, role, resembles_input, decibels, result):
    pictures = random.random((SAMPLES, 1, 16, 16)).repeat(4, 2).repeat(4, 3)
    want = pictures if resembles_input else pictures[::-1] * 30
    found = checks(want, noisy(want, random, decibels), inputs=pictures, known=[{"role": role, "channel_axis": None}])

    assert result == ("failed" if named("failed", found) else "in doubt" if any(c.doubt for c in found) else "passed")


def test_a_text_is_judged_by_what_is_read(random):
    symbols = np.zeros((SAMPLES, 60), int)
    symbols[:, 3::6] = random.integers(1, 40, (SAMPLES, 10))

    def steps(symbols):
        return softmax(np.eye(40)[symbols] * 9, 2)

    assert not failed(steps(symbols), steps(changed(symbols, (0, 3), 0)), known=[SOFTMAX])
    assert "sequence" in failed(steps(symbols), steps(changed(symbols, (..., 3), 0)), known=[SOFTMAX])


def test_ranked_rows_may_change_places(random):
    scores, boxes = -np.sort(-(random.random((SAMPLES, 50)) ** 8)), random.random((SAMPLES, 50, 4)) + 5
    known = [SCORES | {"unordered_axis": 1, "channel_axis": None}, {"unordered_axis": 1}]
    swapped = np.arange(50) ^ 1

    assert not in_doubt([scores, boxes], [scores[:, swapped] * 0.99, boxes[:, swapped]], known=known)
    assert "variation" in failed([scores, boxes], [scores * 0.99, boxes[..., ::-1]], known=known)


@pytest.mark.parametrize("shape", [(5,), (3, 128, 128)])
@pytest.mark.parametrize("target", ["onnx", "tflite_fp16", "tflite_int8"])
def test_every_sample_counts(random, shape, target):
    values = random.normal(size=(SAMPLES, *shape))
    one_value = (SAMPLES - 1, *[2] * len(shape))

    assert not failed(values, values, target, whole=4)
    assert failed(values, changed(values, one_value, np.nan), target, whole=4) == {"outputs"}
    assert not failed(*[changed(values, one_value, np.nan)] * 2, target, whole=4)
    assert failed(values, changed(values, -1, -values[-1]), target, whole=4)


@pytest.mark.parametrize(
    ("right", "count", "status"),
    [
        (0, 19, "failed"),
        (0, 2, "failed"),
        (11, 32, "failed"),
        (130, 200, "failed"),
        (3, 5, "skipped"),
        (5, 5, "skipped"),
        (19, 19, "passed"),
        (22, 32, "skipped"),
        (29, 32, "passed"),
    ],
)
def test_agreement_fails_when_plain_and_is_skipped_when_in_doubt(right, count, status):
    classes = np.arange(count) % 4
    logits = np.eye(4)[classes], np.eye(4)[np.where(np.arange(count) < right, classes, (classes + 1) % 4)]

    assert "agreement" in named(status, checks(*logits, task="classify"))


def test_an_embedding_does_not_fail_for_its_highest_value_unless_the_recipe_asks(random):
    embeddings = random.random((200, 64)) - 0.5
    close = noisy(embeddings, random, 22)

    assert in_doubt(embeddings, close, task="classify", is_guess=True) == {"agreement"}
    assert failed(embeddings, close, task="classify") == {"agreement"}
    assert failed(embeddings, close, task="classify", is_guess=True, min_agreement=0.9) == {"agreement"}


def test_the_recipes_limit_loosens_the_finer_checks_and_never_tightens_them(random):
    values = random.normal(size=(SAMPLES, 4, 50))
    poor, good = (noisy(values, random, decibels) + 1000 for decibels in (2, 12))

    assert failed(values + 1000, poor) == {"variation"}
    assert not failed(values + 1000, poor, min_sqnr_db=4)
    assert named("skipped", checks(values + 1000, poor, min_sqnr_db=None)) == {"values"}
    assert not failed(values + 1000, good, min_sqnr_db=60)


def test_the_contract_alone_decides_what_is_a_score(random):
    values = random.random((SAMPLES, 40, 4)) ** 6
    for known, name in (({}, "variation"), (SCORES, "scores")):
        assert named("passed", checks(values, values, known=[known])) & {"variation", "scores"} == {name}


@pytest.mark.parametrize("shape", [(), (1,), (0, 3), (1, 1, 1), (2, 3, 4, 5)])
@pytest.mark.parametrize("count", [1, 2])
def test_any_shape_and_the_largest_errors_can_be_written_down(random, shape, count):
    values = [random.normal(size=(count, *shape)), random.normal(size=(count, 3))]
    assert not failed(values, values)
    found = checks(values, [array / 1e6 - 3e38 for array in values], "onnx", min_sqnr_db=10)

    assert "max_error" in named("failed", found)
    assert all(np.isfinite(check.value) for check in found if check.value is not None)


@pytest.mark.parametrize(("right", "count"), [(0, 5), (7, 8), (28, 32), (400, 400)])
def test_the_wilson_interval_is_scipys(right, count):
    from scipy.stats import binomtest

    expected = binomtest(right, count).proportion_ci(method="wilson")

    assert wilson_interval(right / count, count) == pytest.approx(expected, abs=1e-4)
