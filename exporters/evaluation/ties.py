"""A model that ranks its rows by score may order them either way where two scores differ only by rounding."""

import numpy as np

_TIE = 1e-3  # of the largest score
_ROWS = range(10, 3001)  # fewer could be sorted by chance, and more would take too long to pair
_COLUMNS = 16  # of each output: enough to tell rows apart
_MOST_AT_THE_CUT = 0.02  # of the rows


def with_ties_settled(expected: list[np.ndarray], found: list[np.ndarray]) -> list[np.ndarray]:
    """`found`, with tied rows in the expected order. Rows are those of every output of the shape [1, rows, ...]."""
    if [array.shape for array in expected] != [array.shape for array in found]:
        return found
    found = list(found)
    for count in {array.shape[1] for array in expected if array.ndim in (2, 3) and len(array) == 1}:
        members = [i for i, array in enumerate(expected) if array.ndim in (2, 3) and array.shape[:2] == (1, count)]
        if count not in _ROWS:
            continue
        want, have = (_table([side[i] for i in members]) for side in (expected, found))
        steps = np.diff(want, axis=0)
        ranked = np.flatnonzero((steps <= 0).all(0) & (steps < 0).any(0) & (want % 1).any(0))
        if want.shape[1] > 1 and len(ranked) and np.isfinite([want, have]).all():
            order, is_cut = _pairs(want, have, ranked[0])
            for i in members:
                found[i] = found[i][:, order]
                found[i][:, is_cut] = expected[i][:, is_cut]
    return found


def _table(arrays: list[np.ndarray]) -> np.ndarray:
    return np.hstack([np.atleast_3d(array)[0, :, :_COLUMNS] for array in arrays]).astype(np.float64)


def _pairs(want: np.ndarray, have: np.ndarray, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's partner, and which have none because they tie for the last place, where either may make the cut."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    scores, units = want[:, column], np.maximum(np.abs(want).max(0), 1e-30)
    distance, tie = cdist(want / units, have / units, "chebyshev"), _TIE * units[column]
    cost = np.minimum(distance, 2 * _TIE) + 1e-9 * ~np.eye(len(want), dtype=bool)  # a stranger is as bad as any other
    rows, order = linear_sum_assignment(np.where(np.abs(scores[:, None] - scores) <= tie, cost, np.inf))
    is_last = (scores - scores[-1] <= tie) & (np.abs(have[order, column] - scores) <= tie)
    is_cut = is_last & (distance[rows, order] > _TIE)
    return order, is_cut & (is_cut.sum() <= max(1, _MOST_AT_THE_CUT * len(want)))
