"""Replaces one op at a time with a short chain of others."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...records.devices import Change
from .flatbuffer import Graph
from .naming import identify


class Chain:
    """The ops that take one op's place. They end in its output tensors, so names, grids and readers are kept."""

    def __init__(self, graph: Graph, op: Any) -> None:
        self.graph = graph
        self.ops: list[Any] = []
        self._stem = graph.name(op.outputs[0])  # keeps the module's name on every new tensor

    def emit(self, name: str, inputs: Sequence[int], outputs: Sequence[int], options: Any = None) -> int:
        op = self.graph.new_op(name, inputs, outputs)
        if options is not None:
            op.builtinOptions = options
            op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        self.ops.append(op)
        return outputs[0]

    def like(self, tensor: int, shape: Sequence[int] | None = None, grid: Any = None) -> int:
        """A new activation with the tensor's type, and with its shape and quantization unless others are given."""
        graph = self.graph
        grid = grid or copy.deepcopy(graph.tensors[tensor].quantization)
        return graph.add_tensor(
            self._name(), graph.shape(tensor) if shape is None else shape, graph.dtype(tensor), grid
        )

    def plain(self, shape: Sequence[int], dtype: str = "float32") -> int:
        """A new activation that is not quantized."""
        return self.graph.add_tensor(self._name(), shape, dtype)

    def binary(self, name: str, left: int, right: int | float | np.ndarray, output: int | None = None) -> int:
        """Arithmetic in float. An integer names a tensor, and any other `right` is a constant."""
        other = right if isinstance(right, int) else self.constant(right, "float32")
        shape = np.broadcast_shapes(tuple(self.graph.shape(left)), tuple(self.graph.shape(other)))
        options = getattr(schema, f"{name.title()}OptionsT", schema.MaximumMinimumOptionsT)()
        return self.emit(name, [left, other], [self.plain(shape) if output is None else output], options)

    def constant(self, value: Any, dtype: str = "int32", grid: Any = None) -> int:
        tensor = self.graph.add_tensor(self._name(), np.shape(value), dtype, grid)
        self.graph.set_constant(tensor, np.asarray(value))
        return tensor

    def slice(self, source: int, axis: int, start: int, length: int, output: int | None = None) -> int:
        size = self.graph.shape(source)
        begin = [0] * len(size)
        begin[axis], size[axis] = start, length
        output = self.like(source, size) if output is None else output
        return self.emit("SLICE", [source, self.constant(begin), self.constant(size)], [output])

    def reshape(self, source: int, output: int) -> int:
        return self.emit("RESHAPE", [source, self.constant(self.graph.shape(output))], [output])

    def transpose(self, source: int, order: list[int]) -> int:
        output = self.like(source, [self.graph.shape(source)[axis] for axis in order])
        return self.emit("TRANSPOSE", [source, self.constant(order)], [output])

    def _name(self) -> str:
        return f"{self._stem}_part{len(self.graph.tensors)}"


# Emits the replacement into the chain, or emits nothing to leave the op alone.
Rewrite = Callable[[Chain, Any], None]


def apply(
    graph: Graph,
    kinds: Sequence[str],
    rewrite: Rewrite,
    exact: bool = True,
    only: Callable[[Graph, Any], bool] | None = None,
) -> list[Change]:
    ops, done = [], list[Change]()
    for op in graph.ops:
        replacement = []
        if graph.op_name(op) in kinds and (only is None or only(graph, op)):
            chain = Chain(graph, op)
            rewrite(chain, op)
            replacement = chain.ops
        if replacement:
            done.append({"rewrite": rewrite.__name__, **identify(graph, op), "exact": exact})
        ops += replacement or [op]
    graph.main.operators = ops
    return done


def whole_file(rewrite: str) -> Change:
    """The record of a change that belongs to no one op."""
    return {"rewrite": rewrite, "op": None, "tensor": None, "module": None, "exact": True}
