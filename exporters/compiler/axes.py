"""The arithmetic of lazy layouts. In an order, axis i of the stored tensor is the described tensor's axis order[i]."""

import math
from collections.abc import Sequence


def orders_for_reshape(
    before: Sequence[int], order: Sequence[int], after: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The order that a tensor must be in to be reshaped, and the one that it is in afterwards.

    Axes that are split or merged must lie side by side. All others stay where they are.
    """
    position = list(order).index
    old, new = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (before, after))
    blocks = []
    while old:
        ours, theirs = [old.pop(0)], [new.pop(0)]
        while difference := math.prod(before[a] for a in ours) - math.prod(after[a] for a in theirs):
            shorter, rest = (ours, old) if difference < 0 else (theirs, new)
            shorter.append(rest.pop(0))
        blocks.append((ours, theirs))
    in_place = sorted(blocks, key=lambda block: max(map(position, block[0])))
    # If even the last axis has to move, there is no layout left to keep, and the described one is likeliest to suit.
    if in_place and in_place[-1][0][-1] == max(in_place[-1][0], key=position):
        blocks = in_place
    return (
        _with_unit_axes([axis for ours, _ in blocks for axis in ours], before),
        _with_unit_axes([axis for _, theirs in blocks for axis in theirs], after),
    )


def _with_unit_axes(order: list[int], shape: Sequence[int]) -> list[int]:
    for axis, size in enumerate(shape):
        if size == 1:
            order.insert(axis, axis)
    return order


def find_runs(permutation: Sequence[int], sizes: Sequence[int]) -> list[list[int]]:
    """The axes longer than 1, in their new order, grouped where they stay neighbours. With one group, no data moves."""
    long = [axis for axis, size in enumerate(sizes) if size != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in permutation if axis in long):
        if runs and long.index(axis) == long.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs
