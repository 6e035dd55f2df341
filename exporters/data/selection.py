"""Which samples of a set are used."""

from collections.abc import Sequence


def spread(items: Sequence[int], count: int | None) -> list[int]:
    """Evenly spaced, because sets are often sorted by class or by scene."""
    if count is None or count >= len(items):
        return list(items)
    return [items[step * len(items) // count] for step in range(count)]


def select(total: int, count: int | None, avoiding: int | None = None) -> list[int]:
    """With `avoiding`, prefers what a selection of that many leaves over."""
    taken = set(spread(range(total), avoiding)) if avoiding else set()
    return spread([index for index in range(total) if index not in taken] or range(total), count)
