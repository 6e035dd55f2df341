"""Follows the rows of a tensor that a loop fills one at a time, which is how TensorFlow's converter keeps a list."""

import math
from collections.abc import Sequence

import numpy as np

from ..ir import ops
from ..ir.builder import Builder
from ..ir.op import Op
from ..ir.values import Value


class TensorLists:
    """Builds ops that cut and join along the first axis, and takes rows straight from the values that were joined.

    Before: a, b, c ─ CONCATENATION ─ SLICE [0:2], d ─ CONCATENATION
    After:  a, b, d ─ CONCATENATION
    """

    def __init__(self, builder: Builder) -> None:
        self._builder, self._parts = builder, dict[Value, list[Value]]()
        self._items: dict[Value, list[Value | None]] = {}  # of TensorFlow's own lists. None has not been set yet

    def result(self, op: Op) -> Value | None:
        """Returns the result of an op that takes or joins whole rows, or None for any other op."""
        if op.name.startswith("FlexTensorList"):
            return self._on_list(op.name.removeprefix("FlexTensorList"), *op.inputs)
        if not all(value.has_fixed_shape for value in op.inputs):
            return self._with_row_replaced(op) if isinstance(op, ops.Concatenation) and not op.axis else None
        if not op.inputs or not op.x.rank:
            return None
        if isinstance(op, ops.Concatenation):
            return self._joined(op.inputs) if op.axis % op.x.rank == 0 and not op.activation else None
        if op.name == "DYNAMIC_UPDATE_SLICE":
            x, update, start = op.inputs
            if not start.is_constant or update.shape[1:] != x.shape[1:]:
                return None
            first = min(max(start.integers[0], 0), x.shape[0] - update.shape[0])
            return self._joined([self._rows(x, 0, first), update, self._rows(x, first + update.shape[0], x.shape[0])])
        if (rows := _rows_taken(op)) is None:
            return None
        shape = list(op.result_shape())
        if math.prod(map(int, shape)) != len(rows) * math.prod(op.x.shape[1:]):
            return None
        taken = self._rows(op.x, rows.start, rows.start + len(rows))
        if taken.is_constant:
            return self._builder.constant(taken.constant.reshape(shape), taken.dtype)
        return taken if taken.shape == shape else self._builder.reshape(taken, shape)

    def _on_list(self, action: str, first: Value, *others: Value) -> Value:
        """Does what one of TensorFlow's ops on a list does. Its converter keeps those if the batch is open."""
        builder, items = self._builder, self._items.get(first)
        match action, items, others:
            case "Reserve", _, [count]:
                items = [None] * count.integers[0]
            case "FromTensor", _, _:
                rows = (self._rows(first, row, row + 1) for row in range(first.shape[0]))
                items = [builder.reshape(row, first.shape[1:]) for row in rows]
            case "SetItem", list(), [index, item] if index.integers[0] < len(items):
                items = [*items[: index.integers[0]], item, *items[index.integers[0] + 1 :]]
            case "GetItem", list(), [index, _] if found := items[index.integers[0]]:
                return found
            case "Stack", list(), _ if like := next(filter(None, items), None):
                zeros = builder.constant(np.zeros([1, *like.shape]), like.dtype)
                return self._joined([builder.reshape(item, zeros.shape) if item else zeros for item in items])
            case _:
                raise NotImplementedError("edgebake cannot follow that use of a list")
        self._items[handle := builder.value((), "variant")] = items
        return handle

    def _with_row_replaced(self, op: ops.Concatenation) -> Value | None:
        """In a loop that stays one, writes `x[:i], row, x[i + 1:]` as a choice, all of whose sizes are fixed."""
        builder, producers = self._builder, self._builder.graph.producers()
        match [producers.get(value) for value in op.inputs[::2]], op.inputs[1::2]:
            case [ops.Slice() as head, ops.Slice() as rest], [row] if head.x == rest.x and head.x.has_fixed_shape:
                if not row.has_fixed_shape or row.shape != [1, *head.x.shape[1:]]:
                    return None
                numbers = builder.constant(np.arange(head.x.shape[0]).reshape(-1, *[1] * (row.rank - 1)))
                is_new = builder.binary(ops.Equal, numbers, builder.slice(head.size, 0, 0, 1))
                return builder.add(ops.SelectV2([is_new, row, head.x]))
        return None

    def _rows(self, x: Value, start: int, stop: int) -> Value:
        pieces, offset = [self._builder.constant(np.zeros([0, *x.shape[1:]]), x.dtype)], 0
        for part in self._parts.get(x, [x]):
            length = part.shape[0]
            first, last, offset = max(start - offset, 0), min(stop - offset, length), offset + length
            if last - first == length:
                pieces.append(part)
            elif first < last and part.is_constant:
                pieces.append(self._builder.constant(part.constant[first:last], part.dtype))
            elif first < last:
                pieces.append(self._builder.slice(part, 0, first, last - first))
        return self._joined(pieces)

    def _joined(self, values: Sequence[Value]) -> Value:
        parts = [part for value in values for part in self._parts.get(value, [value]) if part.dims[0]]
        if len(parts) <= 1:
            return (parts or values)[0]
        if all(part.is_constant for part in parts):
            return self._builder.constant(np.concatenate([part.constant for part in parts]), parts[0].dtype)
        self._parts[joined := self._builder.add(ops.Concatenation(parts))] = parts
        return joined


def _rows_taken(op: Op) -> range | None:
    """The neighbouring rows that an op takes, in order. It may take only a part of each."""
    if not isinstance(op, ops.Slice | ops.StridedSlice | ops.Gather) or not all(v.is_constant for v in op.inputs[1:]):
        return None
    rows = range(op.x.shape[0])
    if isinstance(op, ops.Slice):
        return rows[op.begin.integers[0] :][: int(op.result_shape()[0])]
    if isinstance(op, ops.Gather):
        is_one_row = op.axis % op.x.rank == 0 and not op.indices.rank and op.indices.integers[0] in rows
        return rows[op.indices.integers[0] :][:1] if is_one_row else None
    first = op.index()[0]
    if first is None or set(op.strides.integers) != {1}:
        return None
    return rows[first] if isinstance(first, slice) else rows[first:][:1]
