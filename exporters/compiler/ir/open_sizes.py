"""Sets a graph's open sizes aside, and brings them back.

While they are aside, every size is its example, so calibration and the quantizer see an ordinary graph. Only the
graph's `open_shapes` and each op's `open_entries` remember the formulas.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...records.errors import StageError
from .dims import OpenSizeError, Symbolic, evaluated, example_of, is_open
from .graph import Graph
from .op import Op
from .values import Value


class FixedSize(StageError):
    """An op holds a number where a size is meant to stay open."""

    def __init__(self, op: Op) -> None:
        super().__init__(
            f"The {op.name} at {op.result.name} fixes a size that tflite.dynamic_axes makes dynamic. Leave that axis "
            "out of tflite.dynamic_axes."
        )


def with_sizes(value: Value, size_of: Callable[[Symbolic], int]) -> Value:
    """A copy of the value for inputs whose symbols have these sizes."""
    fixed = replace(value, dims=tuple(int(evaluated(dim, size_of)) for dim in value.dims))
    if value.holds_open_sizes:
        fixed.data = np.array([evaluated(dim, size_of) for dim in value.integers], value.dtype).reshape(value.shape)
    return fixed


def fix_value(value: Value) -> None:
    """Gives every symbolic size in the value's shape and data its example."""
    fixed = with_sizes(value, example_of)
    value.dims, value.data = fixed.dims, fixed.data


def set_sizes_aside(graph: Graph) -> None:
    """Fixes every size at its example, in a way that `reopen_sizes` can undo."""
    if all(value.has_fixed_shape for value in graph.inputs):
        return
    graph.open_shapes = [value.dims for value in graph.inputs]
    for op in graph.ops:
        op.open_entries = tuple(
            (position, index, dim)
            for position, value in enumerate(op.inputs)
            if value.holds_open_sizes
            for index, dim in enumerate(value.constant.flat)
            if isinstance(dim, Symbolic)
        )
    for value in graph.values().values():
        fix_value(value)


def reopen_sizes(graph: Graph) -> Graph:
    """Works out the symbolic size of every value anew, and returns the graph. Raises FixedSize where that fails."""
    for value, dims in zip(graph.inputs, graph.open_shapes, strict=True):
        value.dims = dims
    for op in graph.ops:
        for position, index, dim in op.open_entries:
            entries = op.inputs[position].constant.astype(object)
            if entries.flat[index] != dim.example:
                raise FixedSize(op)
            entries.flat[index] = dim
            op.inputs[position] = graph.new_constant(entries, "int32")
        if op.open_entries or not all(value.has_fixed_shape for value in op.inputs):
            _infer_results(op)
        op.open_entries = ()
    graph.open_shapes = []
    return graph


def _infer_results(op: Op) -> None:
    try:
        shapes = op.result_shapes()
    except (NotImplementedError, OpenSizeError) as error:
        raise FixedSize(op) from error
    if op.bodies or [list(map(example_of, dims)) for dims in shapes] != [value.shape for value in op.outputs]:
        raise FixedSize(op)
    for value, dims in zip(op.outputs, shapes, strict=True):
        value.dims = tuple(dims)


def keeps_sizes_open(edited: Graph, original: Graph) -> bool:
    """Whether every value that both graphs have would get as many open axes in the edited one."""
    if not original.open_shapes:
        return True
    try:
        before, after = (reopen_sizes(graph.copy()).values() for graph in (original, edited))
    except FixedSize:
        return False
    shared = (number for number in before.keys() & after.keys() if number < original.next_id)
    return all(sum(map(is_open, after[n].dims)) >= sum(map(is_open, before[n].dims)) for n in shared)
