"""A list of ops in the order in which they run, with its inputs and outputs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from .dims import Dim, OpenSizeError, Shape
from .op import Op
from .ops.control import Opaque, While
from .values import DType, Quantization, Value


@dataclass(frozen=True)
class Signature:
    """The names by which callers know a graph's inputs and outputs. Each name stands for a position among those."""

    key: str
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(eq=False)
class Graph:
    """A model, or the body of a loop. Passes edit it in place."""

    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    name: str = "main"
    signatures: list[Signature] = field(default_factory=list)
    description: str = "edgebake"
    metadata: dict[str, bytes] = field(default_factory=dict)
    # From a file. Its opaque ops, and metadata such as Vela's memory plan, refer to these by their positions in it.
    other_subgraphs: list["Graph"] = field(default_factory=list)
    unused: list[Value] = field(default_factory=list)
    listed_ops: list[tuple[str, int]] = field(default_factory=list)  # its builtins and their versions, used or not
    next_id: int = 0
    open_shapes: list[Shape] = field(default_factory=list)  # its inputs', while open sizes are set aside

    def new_value(self, dims: Iterable[Dim], kind: Quantization | str, name: str = "") -> Value:
        """A value with a new id. `kind` is its type, or its quantization."""
        self.next_id += 1
        quantization, dtype = (kind, kind.dtype) if isinstance(kind, Quantization) else (None, DType(kind))
        return Value(self.next_id - 1, tuple(dims), dtype, name, quantization)

    def new_constant(self, data: ArrayLike | Sequence[Dim], kind: Quantization | str, name: str = "") -> Value:
        """A constant with a new id. Data for a quantized one are its integers. Those of int32 may be symbolic."""
        value = self.new_value(np.shape(cast(ArrayLike, data)), kind, name or f"constant_{self.next_id}")
        try:
            value.data = np.asarray(data, value.dtype)
        except OpenSizeError:
            if kind != "int32":
                raise
            value.data = np.asarray(data, object)
        return value

    def values(self) -> dict[int, Value]:
        """Every value that the graph uses, by id."""
        used = [value for op in self.ops for value in (*op.inputs, *op.outputs)]
        inner = [value for op in self.ops if isinstance(op, Opaque) for value in op.intermediates]
        return {value.id: value for value in (*self.inputs, *used, *inner, *self.outputs)}

    def producers(self) -> dict[Value, Op]:
        """The op that computes each value. Inputs and constants have none."""
        return {value: op for op in self.ops for value in op.outputs}

    def consumers(self) -> defaultdict[Value, list[Op]]:
        """The ops that read each value, each op once."""
        readers = defaultdict(list)
        for op in self.ops:
            for value in dict.fromkeys(op.inputs):
                readers[value].append(op)
        return readers

    def graphs(self) -> list["Graph"]:
        """This graph and all that belong to it, in the order that they have in a file."""
        found = [self, *self.other_subgraphs]
        for graph in found:  # grows as it goes
            found += dict.fromkeys(body for op in graph.ops for body in op.bodies if body not in found)
        return found

    def all_ops(self) -> Iterator[Op]:
        """Its ops, and those in the bodies of loops and branches."""
        return (op for graph in self.graphs() for op in graph.ops)

    def replace_uses(self, replacements: Mapping[Value, Value]) -> None:
        """Makes ops read, and the graph return, other values."""
        for op in self.ops:
            op.inputs = [replacements.get(value, value) for value in op.inputs]
        self.outputs = [replacements.get(value, value) for value in self.outputs]

    def copy(self) -> "Graph":
        """A graph that can be edited without changing this one. Ids stay, and constants share their arrays."""
        twins = {graph: graph._shallow_copy() for graph in self.graphs()}
        for twin in twins.values():
            twin.other_subgraphs = [twins[graph] for graph in twin.other_subgraphs]
            for op in twin.ops:
                if isinstance(op, While):
                    op.condition, op.body = twins[op.condition], twins[op.body]
        return twins[self]

    def excerpt(self, ops: Sequence[Op], inputs: Sequence[Value], outputs: Sequence[Value]) -> "Graph":
        """A copy with only these ops, and no signature."""
        others = self.other_subgraphs if any(isinstance(op, Opaque) for op in ops) else []
        part = Graph(list(inputs), list(outputs), list(ops), other_subgraphs=others, next_id=self.next_id)
        return part.copy()

    def _shallow_copy(self) -> "Graph":
        """Copies the ops and values, but not the subgraphs. The search does this often, so it avoids `copy.copy`."""
        twins = {
            v.id: Value(v.id, v.dims, v.dtype, v.name, v.quantization, v.data, v.verbatim)
            for v in self.values().values()
        }

        def own(values: list[Value]) -> list[Value]:
            return [twins[value.id] for value in values]

        ops = [object.__new__(type(op)) for op in self.ops]
        for twin, op in zip(ops, self.ops, strict=True):
            twin.__dict__.update(op.__dict__, inputs=own(op.inputs), outputs=own(op.outputs))
            if isinstance(twin, Opaque):
                twin.intermediates = own(twin.intermediates)
        return replace(self, inputs=own(self.inputs), outputs=own(self.outputs), ops=ops, metadata=dict(self.metadata))
