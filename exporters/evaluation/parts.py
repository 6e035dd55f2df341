"""Splits an evaluation set into the part that a search chooses on and the part that is held back."""

from collections.abc import Sequence

from msgspec import Struct

from ..records.files import digest_value


class Part(Struct):
    name: str
    held_back: float
    seed: int


def positions_of(part: str, names: Sequence[str], held_back: float, seed: int) -> list[int]:
    """Shuffled by name, since sets are often sorted by class or by scene."""
    shuffled = sorted(range(len(names)), key=lambda position: digest_value([seed, names[position]]))
    cut = min(max(round(len(names) * held_back), 1), len(names) - 1)
    return sorted(shuffled[:cut] if part == "held_back" else shuffled[cut:])
