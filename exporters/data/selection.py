"""Which samples of a set are used. They are drawn by seed, so that no order or period in the set can bias them."""

import functools
import random

FEWEST_HELD_OUT, MOST_HELD_OUT = 16, 32


def select(total: int, count: int | None, avoiding: int | None = None, *, holds_out: bool = False) -> list[int]:
    """Draws up to `count` positions, and gives them in order. A larger count draws the same ones, and more.

    With `holds_out` they calibrate, and leave some over. With `avoiding`, they are of those that so many leave over.
    """
    order = _shuffled(total)
    if holds_out:
        return sorted(order[: _calibrating(total, count or total)])
    left_over = order[_calibrating(total, avoiding) :] if avoiding else order
    return sorted((left_over or order)[::-1][:count])


def _calibrating(total: int, count: int) -> int:
    """A third of a set is held out, within limits, and never more than half."""
    return min(count, total - min(max(total // 3, FEWEST_HELD_OUT), MOST_HELD_OUT, total // 2))


@functools.lru_cache(4)
def _shuffled(total: int) -> list[int]:
    draw = random.Random(0).random  # of Python's random functions, only this one is the same in every version
    return sorted(range(total), key=lambda _: draw())
