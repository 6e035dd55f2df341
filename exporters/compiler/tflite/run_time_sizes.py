"""Makes a graph compute the sizes that its operands hold, so that its file can be resized."""

import functools
import itertools

from ..ir import ops
from ..ir.builder import Builder
from ..ir.dims import Dim, Symbolic, is_open
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.open_sizes import reopen_sizes
from ..ir.values import Value
from ..passes.long_sums import reduce_open_axes_in_turn
from .schema import shape_op

_KINDS: dict[str, type[ops.Binary]] = {"+": ops.Add, "*": ops.Mul, "//": ops.FloorDiv, "max": ops.Maximum}


def make_resizable(graph: Graph) -> None:
    """Brings back the open sizes that were set aside, and replaces each operand that holds some.

    Before: x [batch, height, width, 8] ─ RESIZE_BILINEAR to [2 * height, 2 * width]
    After:  x ─ RESIZE_BILINEAR to what x ─ SHAPE ─ STRIDED_SLICE ─ MUL ─ CONCATENATION gives
    """
    reduce_open_axes_in_turn(reopen_sizes(graph))
    given, graph.ops = graph.ops, []
    computer = _Computer(graph)
    for op in given:
        computer.origin = op.origin
        op.inputs = [computer.operand(op, value) if value.holds_open_sizes else value for value in op.inputs]
        graph.ops.append(op)
        computer.notice(op.outputs)


class _Computer(Builder):
    """Appends the ops that compute sizes. Each size is a tensor of one element, and is computed once."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._places: dict[Dim, tuple[Value, int]] = {}  # the latest value that has each size, and its axis
        self._sizes: dict[Dim, Value] = {}
        self._shapes: dict[Value, Value] = {}
        self.notice(graph.inputs)

    def notice(self, values: list[Value]) -> None:
        """Takes note of values whose shapes later ops may read."""
        self._places |= {dim: (x, axis) for x in values for axis, dim in enumerate(x.dims) if is_open(dim)}

    def operand(self, op: Op, value: Value) -> Value:
        """What stands for this operand. A constant does where it can, since delegates take only those."""
        entries: list[Dim] = list(value.integers)
        if isinstance(op, ops.Reshape) and value == op.shape and sum(is_open(d) or d == -1 for d in entries) == 1:
            return self.constant([-1 if is_open(dim) else dim for dim in entries])
        if isinstance(op, ops.Slice) and value == op.size:
            rest = [dim - start for dim, start in zip(op.x.dims, op.begin.integers, strict=True)]
            entries = [-1 if is_open(dim) and dim == whole else dim for dim, whole in zip(entries, rest, strict=True)]
        parts = []
        for run in (list(run) for _, run in itertools.groupby(entries, is_open)):
            parts += [self._size(dim, op.x) for dim in run] if is_open(*run) else [self.constant(run)]
        vector = parts[0] if len(parts) == 1 else self.add(ops.Concatenation(parts))
        return vector if value.rank == 1 else self.reshape(vector, value.dims)

    def _size(self, dim: Dim, near: Value) -> Value:
        if dim not in self._sizes:
            self._sizes[dim] = self._computed(dim, near) if isinstance(dim, Symbolic) else self.constant([dim])
        return self._sizes[dim]

    def _computed(self, dim: Symbolic, near: Value) -> Value:
        """LiteRT works shapes, sums and products out while it allocates. A division would have to wait for the run."""
        if dim in self._places:
            x, axis = self._places[dim]
            if x not in self._shapes:
                self._shapes[x] = self.add(shape_op(x), self.value([x.rank], "int32"))
            return self.add(ops.StridedSlice([self._shapes[x], *map(self.constant, ([axis], [axis + 1], [1]))]))
        for own in (own for own in near.dims if own in self._places):
            for factor in (f for f in range(1, 17) if not is_open(dim - f * own)):
                y = self._size(own, near)
                y = self.binary(ops.Mul, y, [factor]) if factor > 1 else y
                return self.binary(ops.Add, y, [dim - factor * own]) if dim != factor * own else y
        operands = [self._size(operand, near) for operand in dim.operands]
        return functools.reduce(functools.partial(self.binary, _KINDS[dim.function]), operands)
