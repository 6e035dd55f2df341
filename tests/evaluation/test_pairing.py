import numpy as np
import pytest

from edgebake.evaluation.numerics import Comparison
from edgebake.records.contract import Tensor


def ranked():
    """Labels, boxes and scores of 20 rows, of which the fourth and the fifth tie."""
    scores = np.linspace(0.9, 0.1, 20, dtype=np.float32)
    scores[4] = scores[3] - 1e-6
    return [np.arange(20)[None], np.random.default_rng(0).uniform(0, 320, (1, 20, 4)).astype(np.float32), scores[None]]


def swapped(first, second, outputs=(0, 1)):
    arrays = ranked()
    for output in outputs:
        arrays[output][:, [first, second]] = arrays[output][:, [second, first]]
    return arrays


def replaced(row):
    arrays = ranked()
    arrays[0][0, row], arrays[1][0, row] = 77, 5
    return arrays


@pytest.mark.parametrize(
    ("found", "is_same"),
    [
        (swapped(3, 4), True),
        (replaced(19), True),
        (swapped(3, 4, outputs=[1]), False),
        (swapped(7, 8), False),
        (replaced(4), False),
    ],
)
def test_only_rows_that_tie_may_change_places(found, is_same):
    comparison = Comparison(
        [Tensor(name, list(x.shape), unordered_axis=1) for name, x in zip("abc", found, strict=True)]
    )
    comparison.add(ranked(), found)
    assert (max(output.relative_error for output in comparison.summary()) < 1e-4) == is_same


@pytest.mark.parametrize(("shift", "is_close"), [(1, True), (90, False)])
def test_a_lossy_files_best_rows_are_found_wherever_it_ranks_them(shift, is_close):
    labels, boxes, scores = swapped(0, 6)
    comparison = Comparison(
        [Tensor(name, list(x.shape), unordered_axis=1) for name, x in zip("abc", ranked(), strict=True)]
    )
    comparison.add(ranked(), [labels, boxes + shift, scores - 0.01])
    assert (comparison.summary()[1].sqnr_db > 20) == is_close


@pytest.mark.parametrize(("order", "is_same"), [([1, 0, *range(2, 20)], True), (range(19, -1, -1), False)])
def test_without_scores_only_neighbours_may_change_places(order, is_same):
    points = ranked()[1][0]
    comparison = Comparison([Tensor("points", [20, 4], unordered_axis=0)])
    comparison.add([points], [points[list(order)]])
    assert (comparison.summary()[0].relative_error < 1e-4) == is_same


@pytest.mark.parametrize(("last_score", "is_same"), [(1e-6, True), (0.05, False)])
def test_any_number_of_rows_that_score_nothing_may_differ(last_score, is_same):
    want, have = ranked(), ranked()
    want[2][:, 12:] = have[2][:, 12:] = last_score
    have[1][:, 12:] += 50
    comparison = Comparison(
        [Tensor(name, list(x.shape), unordered_axis=1) for name, x in zip("abc", want, strict=True)]
    )
    comparison.add(want, have)
    assert (comparison.summary()[1].relative_error < 1e-4) == is_same
