"""Pairs the rows of ranked outputs: a model may order them otherwise once its scores are rounded otherwise.

Verification pairs rows one to one, with SciPy. Replaying golden samples takes each row's nearest, with NumPy alone,
since infer.py holds that code too.
"""

import numpy as np

from ..records.contract import Tensor

_TIE = 1e-3  # of the largest score
_MOST_ROWS = 3000  # more would take too long to pair
_COLUMNS = 16  # of each output: enough to tell rows apart
_MOST_AT_THE_CUT = 0.02  # of the rows
_MOST_PAIRED = 25
Outputs = list[np.ndarray]


def with_rows_paired(tensors: list[Tensor], expected: Outputs, found: Outputs) -> tuple[Outputs, Outputs]:
    """Gives both with like rows in like places."""
    if [array.shape for array in expected] != [array.shape for array in found]:
        return expected, found
    expected, found = list(expected), list(found)
    for members in _ranked_together(tensors, expected, found):
        want, have = (_side_by_side(side, members, _COLUMNS) for side in (expected, found))
        if not 1 < (count := len(want)) <= _MOST_ROWS or not np.isfinite([want, have]).all():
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


def with_nearest_rows(tensors: list[Tensor], expected: Outputs, found: Outputs) -> tuple[Outputs, Outputs]:
    """Gives the better half of each side's rows, beside the rows of the other side that are nearest to them."""
    if -1 in tensors[0].shape:  # boxes, labels and scores, with a row per detection
        if not len(expected[0]) or not len(found[0]):
            return expected, found
        ours, theirs = _nearest_pairs(np.column_stack(expected[:3]), np.column_stack(found[:3]))
        return [array[ours] for array in expected], [array[theirs] for array in found]
    expected, found = list(expected), list(found)
    for members in _ranked_together(tensors, expected, found):
        ours, theirs = _nearest_pairs(_side_by_side(expected, members), _side_by_side(found, members))
        for position, axis in members.items():
            expected[position] = expected[position].take(ours, axis)
            found[position] = found[position].take(theirs, axis)
    return expected, found


def match_detections(expected: Outputs, found: Outputs) -> tuple[np.ndarray, np.ndarray, int]:
    """Each starts with boxes, labels and scores. Gives the rows that pair up, and how many others there are.

    Where both have as many rows, those that tie for the last place are not counted: either may make the cut.
    """
    from scipy.optimize import linear_sum_assignment

    shift = np.abs(expected[0][:, None] - found[0]).max(2, initial=0)
    is_same = (shift < 0.5) & (expected[1][:, None] == found[1]) & (np.abs(expected[2][:, None] - found[2]) < 1e-3)
    rows, columns = linear_sum_assignment(np.where(is_same, shift, 1e6))
    paired = is_same[rows, columns]
    rows, columns = rows[paired], columns[paired]
    unpaired = np.concatenate([np.delete(expected[2], rows), np.delete(found[2], columns)])
    if len(expected[2]) == len(found[2]) and len(rows):
        unpaired = unpaired[~(np.abs(unpaired - expected[2].min()) < 1e-6)]
    return rows, columns, len(unpaired)


def _ranked_together(tensors: list[Tensor], expected: Outputs, found: Outputs) -> list[dict[int, int]]:
    """Groups the ranked outputs that have as many rows into tables. Each has its rows' axes by output position."""
    by_length: dict[int, dict[int, int]] = {}
    for position, tensor in enumerate(tensors):
        axis, array = tensor.unordered_axis, expected[position]
        if axis is not None and array.size and array.shape == found[position].shape:
            by_length.setdefault(array.shape[axis], {})[position] = axis
    return list(by_length.values())


def _best(rows: int) -> int:
    return min(max(rows // 4, 5), _MOST_PAIRED, rows)


def _side_by_side(outputs: Outputs, axes: dict[int, int], most_columns: int | None = None) -> np.ndarray:
    by_row = [np.moveaxis(outputs[position], axis, 0) for position, axis in axes.items()]
    return np.hstack([rows.reshape(len(rows), -1)[:, :most_columns] for rows in by_row]).astype(np.float64)


def _units(table: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(table).max(0), 1e-30)


def _nearest_pairs(want: np.ndarray, have: np.ndarray) -> tuple[list[int], list[int]]:
    """Each table's better half with its nearest rows in the other. Rounding decides which rows just make the cut."""
    units = _units(want.astype(np.float64))

    def nearest(rows: np.ndarray, table: np.ndarray) -> list[int]:
        return [int((np.abs(table - row) / units).sum(1).argmin()) for row in rows[: (len(rows) + 1) // 2]]

    forward, backward = nearest(want, have), nearest(have, want)
    return [*range(len(forward)), *backward], [*forward, *range(len(backward))]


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
