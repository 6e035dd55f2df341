"""A model that ranks its rows by score may order them otherwise once its scores are rounded otherwise."""

import numpy as np

_TIE = 1e-3  # of the largest score
_ROWS = range(10, 3001)  # fewer could be sorted by chance, and more would take too long to pair
_COLUMNS = 16  # of each output: enough to tell rows apart
_MOST_AT_THE_CUT = 0.02  # of the rows
_MOST_PAIRED = 25


def with_rows_paired(expected: list[np.ndarray], found: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Both, with like rows in like places. Rows are those of every output of the shape [1, rows, ...]."""
    if [array.shape for array in expected] != [array.shape for array in found]:
        return expected, found
    expected, found = list(expected), list(found)
    for count in {array.shape[1] for array in expected if array.ndim in (2, 3) and len(array) == 1}:
        members = [i for i, array in enumerate(expected) if array.ndim in (2, 3) and array.shape[:2] == (1, count)]
        if count not in _ROWS:
            continue
        want, have = (_table([side[i] for i in members]) for side in (expected, found))
        steps = np.diff(want, axis=0)
        ranked = np.flatnonzero((steps <= 0).all(0) & (steps < 0).any(0) & (want % 1).any(0))
        if want.shape[1] == 1 or not len(ranked) or not np.isfinite([want, have]).all():
            continue
        if _is_lossy(want[:, ranked[0]], have[:, ranked[0]]):
            ours, theirs = _best_pairs(want, have)
            for i in members:
                expected[i], found[i] = expected[i][:, ours], found[i][:, theirs]
        else:
            order, is_cut = _pairs(want, have, ranked[0])
            for i in members:
                found[i] = found[i][:, order]
                found[i][:, is_cut] = expected[i][:, is_cut]
    return expected, found


def _is_lossy(want: np.ndarray, have: np.ndarray) -> bool:
    """Its scores are ranked too, but further off than any float file's may be."""
    best = slice(_best(len(want)))
    return bool((np.diff(have) <= 0).all() and np.abs(have - want)[best].max() > _TIE * np.abs(want).max())


def _best(rows: int) -> int:
    return min(max(rows // 4, 5), _MOST_PAIRED)


def _best_pairs(want: np.ndarray, have: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each side's best rows, with partners from anywhere in the other. Below them, rounding decides what is listed."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    units, is_label = np.maximum(np.abs(want).max(0), 1e-30), ~(want % 1).any(0)
    cost = cdist((want / units)[:, ~is_label], (have / units)[:, ~is_label], "cityblock")
    cost += (want[:, None, is_label] != have[None, :, is_label]).mean(2) if is_label.any() else 0
    count = _best(len(want))
    ours, theirs = linear_sum_assignment(cost[:count]), linear_sum_assignment(cost[:, :count])
    return np.concatenate([ours[0], theirs[0]]), np.concatenate([ours[1], theirs[1]])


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
