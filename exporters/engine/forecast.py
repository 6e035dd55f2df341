"""What a run would do, and why, without running anything."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..records.stage import Ingredients
from .graph import Node, lineage
from .keys import Keys, differences
from .store import Entry, Store


@dataclass(frozen=True)
class Forecast:
    name: str
    cached: bool
    reason: str


def forecast(goals: Iterable[Node], store: Store) -> list[Forecast]:
    keys = Keys(store)
    entries: dict[Node, Entry] = {}
    steps = []
    for node in lineage(goals):
        if waiting := [parent.name for parent in node.parents if parent not in entries]:
            steps.append(Forecast(node.name, False, f"needs the result of {', '.join(waiting)}"))
            continue
        ingredients, entry = keys.find(node, keys.ingredients(node, entries))
        if entry:
            entries[node] = entry
        steps.append(Forecast(node.name, bool(entry), "up to date" if entry else _why(node, ingredients, store)))
    return steps


def _why(node: Node, ingredients: Ingredients, store: Store) -> str:
    earlier = [differences(old, ingredients) for old in store.earlier_ingredients(node.name)]
    if not earlier:
        return "not built yet"
    if not (changes := min(earlier, key=len)):
        return "its cached result is damaged"
    return "; ".join(changes[:3]) + (f"; and {len(changes) - 3} more" if len(changes) > 3 else "")
