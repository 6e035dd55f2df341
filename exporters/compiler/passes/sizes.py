"""Fixes the sizes that a graph leaves open."""

from ..ir.graph import Graph
from ..ir.open_sizes import fix_value
from .base import graph_pass


def has_fixed_sizes(graph: Graph) -> bool:
    """Whether no value has a symbolic size."""
    return all(value.has_fixed_shape for each in graph.graphs() for value in each.values().values())


@graph_pass(ensures=[has_fixed_sizes])
def fix_sizes(graph: Graph) -> bool:
    """Gives every symbolic size its example, as NPUs and calibration need.

    Before: x [batch, 8, 8, 3]
    After:  x [1, 8, 8, 3]
    """
    values = [value for each in graph.graphs() for value in each.values().values()]
    values = [value for value in values if value.holds_open_sizes or not value.has_fixed_shape]
    for value in values:
        fix_value(value)
    return bool(values)
