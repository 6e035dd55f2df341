"""Static shapes, which the Edge TPU compiler, the GPU delegate and TFLite Micro all need."""

from ...compiler.ir.dims import Symbolic
from ...compiler.ir.graph import Graph
from ...compiler.ir.values import Value
from ...compiler.passes.base import graph_pass
from ...compiler.passes.sizes import fix_sizes, has_fixed_sizes
from ...records.errors import InputError


def shape_signature(value: Value) -> list[int]:
    """The value's sizes, with -1 for each open one."""
    return [-1 if isinstance(dim, Symbolic) else dim for dim in value.dims]


@graph_pass(ensures=[has_fixed_sizes])
def static_shapes(graph: Graph) -> bool:
    """Fixes a symbolic batch at the size that the file stores. Refuses other open inputs, which it stores as 1.

    Before: x [batch, 8, 8, 3]
    After:  x [1, 8, 8, 3]
    """
    for value in graph.inputs:
        if -1 in (sizes := shape_signature(value))[1:]:
            raise InputError(f"Input '{value.name}' has the open shape {sizes}. Export with a fixed input size.")
    return bool(fix_sizes(graph))
