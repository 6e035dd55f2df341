"""Adds ops to a graph, and works out their results."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import ops
from .dims import Dim, Symbolic
from .graph import Graph
from .op import Op, Origin
from .values import Quantization, Value


class Builder:
    """Appends ops to a graph, or to a list that a pass will put into it. They all get `origin`."""

    def __init__(self, graph: Graph, origin: Origin | None = None, ops: list[Op] | None = None) -> None:
        self.graph, self.origin = graph, origin or Origin()
        self.ops = graph.ops if ops is None else ops

    def add(self, op: Op, into: Value | Quantization | str | None = None) -> Value:
        """Appends an op that has one result, and returns that.

        `into` is an existing value to write, or else the quantization or the type of the new one. Without it, the
        op's definition gives the type, and a result of the same type as its data has the data's quantization too.
        """
        if isinstance(into, Quantization | str):
            into = self.value(op.result_shape(), into)
        return self.add_all(op, [into] if into else None)[0]

    def add_all(self, op: Op, into: Sequence[Value] | None = None) -> list[Value]:
        """Appends an op, and returns all its results: those of `into`, or new ones."""
        if into is None:
            shapes, types = op.result_shapes(), op.result_types()
            kinds = [(dtype == op.x.dtype and op.x.quantization) or dtype for dtype in types]
            into = [self.value(shape, kinds[index % len(kinds)]) for index, shape in enumerate(shapes)]
        op.outputs, op.origin = list(into), self.origin
        self.ops.append(op)
        return list(into)

    def value(self, dims: Sequence[Dim], kind: Quantization | str) -> Value:
        """A new value for an op to write, named after the origin."""
        return self.graph.new_value(dims, kind, f"{self.origin}_{self.graph.next_id}")

    def constant(self, data: ArrayLike | Sequence[Dim], kind: Quantization | str = "int32") -> Value:
        """A new constant. The default type suits axes and sizes."""
        return self.graph.new_constant(data, kind)

    def scalar(self, number: float, like: Value, shape: Sequence[int] = ()) -> Value:
        """A constant of another value's type. A quantized one is one step of its own scale, so nothing is rounded."""
        if not like.quantization:
            return self.constant(np.full(shape, number), like.dtype)
        zero_point = 128 if like.dtype == "uint8" else 0
        quantization = Quantization(like.dtype, abs(number) or 1, zero_point)
        return self.constant(np.full(shape, zero_point + np.sign(number)), quantization)

    def binary(
        self, kind: type[ops.Binary], x: Value, y: Value | ArrayLike | Sequence[Dim], into: Value | None = None
    ) -> Value:
        """Appends an op on two operands that are not quantized. Numbers in `y` become a constant of the type of x."""
        return self.add(kind([x, y if isinstance(y, Value) else self.constant(y, x.dtype)]), into)

    def reshape(self, x: Value, to: Sequence[Dim] | Value) -> Value:
        """Appends a RESHAPE to these sizes, or into this value."""
        into = to if isinstance(to, Value) else self.value(to, x.quantization or x.dtype)
        is_one_open = sum(isinstance(dim, Symbolic) for dim in into.dims) == 1
        sizes = [-1 if is_one_open and isinstance(dim, Symbolic) else dim for dim in into.dims]
        return self.add(ops.Reshape([x, self.constant(sizes)]), into)

    def transpose(self, x: Value, permutation: Sequence[int], into: Value | None = None) -> Value:
        """Appends a TRANSPOSE."""
        return self.add(ops.Transpose([x, self.constant(permutation)]), into)

    def slice(self, x: Value, axis: int, start: int, length: int, into: Value | None = None) -> Value:
        """Appends a SLICE along one axis."""
        begin, sizes = [0] * x.rank, [-1 if isinstance(dim, Symbolic) else dim for dim in x.dims]
        begin[axis], sizes[axis] = start, length
        return self.add(ops.Slice([x, self.constant(begin), self.constant(sizes)]), into)
