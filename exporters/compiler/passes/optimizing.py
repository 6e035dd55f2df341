"""Takes a float graph from the lowering to the form in which it is written."""

from ...records.devices import Change
from ..ir.graph import Graph
from .padding import choose_padding


def optimize(graph: Graph) -> list[Change]:
    """Folds and fuses what can be, and chooses the padding. Returns what it changed."""
    return choose_padding(graph)
