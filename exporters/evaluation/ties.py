"""Pairs the rows of ranked outputs: a model may order them otherwise once its scores are rounded otherwise."""

import numpy as np

from ..records.contract import Tensor

_TIE = 1e-3  # of the largest score
_MOST_ROWS = 3000  # more would take too long to pair
_COLUMNS = 16  # of each output: enough to tell rows apart
_MOST_AT_THE_CUT = 0.02  # of the rows
_MOST_PAIRED = 25
Outputs = list[np.ndarray]


def with_rows_paired(tensors: list[Tensor], expected: Outputs, found: Outputs) -> tuple[Outputs, Outputs]:
    """Gives both with like rows in like places. Ranked outputs with as many rows are the columns of one table."""
    if [array.shape for array in expected] != [array.shape for array in found]:
        return expected, found
    expected, found = list(expected), list(found)
    axes = {p: tensor.unordered_axis for p, tensor in enumerate(tensors) if tensor.unordered_axis is not None}
    counts = {position: expected[position].shape[axis] for position, axis in axes.items()}
    for count in {count for count in counts.values() if 1 < count <= _MOST_ROWS}:
        members = {position: axis for position, axis in axes.items() if counts[position] == count}
        want, have = (_table(side, members) for side in (expected, found))
        if not np.isfinite([want, have]).all():
            continue
        # A library's own table of detections may be full of ties, so that only its better half can be paired.
        is_declared = any(group.kind == "coordinates" for position in members for group in tensors[position].groups)
        ours, theirs = _best_pairs(want, have, (count + 1) // 2 if is_declared else _best(count))
        is_cut = np.zeros(len(ours), bool)
        if not is_declared and np.median(_distances(want[ours], have[theirs], want)) <= _TIE:  # as close as float
            ours, (theirs, is_cut) = np.arange(count), _tied_pairs(want, have)
        for position, axis in members.items():
            expected[position], paired = expected[position].take(ours, axis), found[position].take(theirs, axis)
            cut = is_cut.reshape(-1, *[1] * (paired.ndim - axis - 1))
            found[position] = np.where(cut, expected[position], paired)
    return expected, found


def _best(rows: int) -> int:
    return min(max(rows // 4, 5), _MOST_PAIRED, rows)


def _table(outputs: Outputs, axes: dict[int, int]) -> np.ndarray:
    by_row = [np.moveaxis(outputs[position], axis, 0) for position, axis in axes.items()]
    return np.hstack([rows.reshape(len(rows), -1)[:, :_COLUMNS] for rows in by_row]).astype(np.float64)


def _units(table: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(table).max(0), 1e-30)


def _distances(first: np.ndarray, second: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return (np.abs(first - second) / _units(whole)).max(1)


def _best_pairs(want: np.ndarray, have: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each side's best rows, with partners from anywhere in the other. Below them, rounding decides what is listed."""
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    units, is_label = _units(want), ~(want % 1).any(0)
    cost = cdist(want / units, have / units, "cityblock")  # whole numbers may be positions as well as labels
    cost += (want[:, None, is_label] != have[None, :, is_label]).mean(2) if is_label.any() else 0
    ours, theirs = linear_sum_assignment(cost[:count]), linear_sum_assignment(cost[:, :count])
    return np.concatenate([ours[0], theirs[0]]), np.concatenate([ours[1], theirs[1]])


def _tied_pairs(want: np.ndarray, have: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's partner, and which have none because they tie for the last place, where either may make the cut.

    Only rows that tie may change places. If no output shows the scores, those are taken to be close neighbours.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    units, steps, places = _units(want), np.diff(want, axis=0), np.arange(len(want))
    is_sorted = ((steps <= 0).all(0) | (steps >= 0).all(0)) & steps.any(0) & (want % 1).any(0)
    if is_sorted.any():
        scores, theirs, tie = (*(side[:, is_sorted.argmax()] for side in (want, have)), _TIE * units[is_sorted][0])
    else:
        scores, theirs, tie = places, places, max(2, _MOST_AT_THE_CUT * len(want))
    distance = cdist(want / units, have / units, "chebyshev")
    cost = np.minimum(distance, 2 * _TIE) + 1e-9 * ~np.eye(len(want), dtype=bool)  # a stranger is as bad as any other
    rows, order = linear_sum_assignment(np.where(np.abs(scores[:, None] - scores) <= tie, cost, np.inf))
    is_last = (np.abs(scores - scores[-1]) <= tie) & (np.abs(theirs[order] - scores) <= tie)
    is_cut = is_last & (distance[rows, order] > _TIE)
    is_filler = is_sorted.any() and abs(scores[-1]) <= tie  # rows that score nothing only make up the number
    return order, is_cut & (is_filler or is_cut.sum() <= max(1, _MOST_AT_THE_CUT * len(want)))
