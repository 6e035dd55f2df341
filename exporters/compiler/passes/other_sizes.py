"""Tries a rewrite at other sizes, in a graph whose open sizes are set aside.

A rewrite sees only numbers there, and may build something that is right only for those. So it is given the same op at
other sizes too. It may be applied if it builds the same each time, but for sizes in the operands that follow the op's.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..ir.builder import Builder
from ..ir.dims import Dim, Symbolic, evaluated, example_of, is_open, product
from ..ir.graph import Graph
from ..ir.op import Op, OpenEntries
from ..ir.open_sizes import reopen_sizes, with_sizes
from ..ir.values import Value

_DOUBLINGS = 8  # growing a size by 2^k turns it from even to odd, or back, after k strides of 2
_Sizes = Callable[[Symbolic], int]


class OtherSizes:
    """Makes the trials for one pass of a rewrite's function over one graph."""

    def __init__(self, graph: Graph, function: Callable[[Builder, Any], None]) -> None:
        self._graph, self._function = graph, function

    def build(self, builder: Builder, op: Op) -> None:
        """Lets the function build its replacement of the op, if that holds at other sizes."""
        if (found := self._open_entries(op)) is not None:
            self._function(builder, op)
            for built, entries in zip(builder.ops, found, strict=True):
                built.open_entries = entries

    @cached_property
    def _open_ops(self) -> dict[Op, Op]:
        return dict(zip(self._graph.ops, reopen_sizes(self._graph.copy()).ops, strict=True))

    def _sizes(self) -> list[_Sizes]:
        """The example first. Symbols grow by different amounts, so that two of them are never mistaken for one."""
        symbols = list(dict.fromkeys(filter(is_open, (dim for dims in self._graph.open_shapes for dim in dims))))

        def grown(turn: int, symbol: Symbolic) -> int:
            return symbol.example + 2 ** ((turn + symbols.index(symbol)) % _DOUBLINGS)

        return [example_of, *(partial(grown, turn) for turn in range(_DOUBLINGS))]

    def _open_entries(self, op: Op) -> list[OpenEntries] | None:
        """The open entries of each op that the function builds, or None if that does not hold at other sizes."""
        twin, trials = self._open_ops[op], list[tuple[_Sizes, list[Op]]]()
        for sizes in self._sizes():
            inputs, outputs = ([with_sizes(value, sizes) for value in side] for side in (twin.inputs, twin.outputs))
            if trials and not _is_possible(twin, inputs):
                continue
            builder = Builder(replace(self._graph), op.origin, [])
            self._function(builder, replace(twin, inputs=inputs, outputs=outputs))
            trials.append((sizes, builder.ops))
            if not builder.ops or list(map(_form, builder.ops)) != list(map(_form, trials[0][1])):
                return None
        found = [
            _entries(same, [sizes for sizes, _ in trials], twin) for same in zip(*(t[1] for t in trials), strict=True)
        ]
        return None if None in found else [entries or () for entries in found]


def _is_possible(op: Op, inputs: list[Value]) -> bool:
    """A model need not take every size: the two sides of a skip connection may differ at an odd one."""
    try:
        return all(value.has_fixed_shape for value in op.inputs) or bool(replace(op, inputs=inputs).result_shapes())
    except ValueError:
        return False


def _may_hold_sizes(value: Value) -> bool:
    return value.is_constant and value.dtype == "int32" and not value.quantization


def _form(op: Op) -> tuple[object, ...]:
    """All of an op but its sizes."""

    def operand(value: Value) -> tuple[object, ...]:
        if not value.is_constant:
            return value.id, value.dtype, value.quantization
        return value.dims, value.dtype, value.quantization, _may_hold_sizes(value) or value.constant.tobytes()

    attributes = (getattr(op, name) for name in op.attribute_names())
    return type(op), *attributes, *map(operand, (*op.inputs, *op.outputs))


def _entries(same: Sequence[Op], trials: list[_Sizes], replaced: Op) -> OpenEntries | None:
    """The formulas of the entries in which one op differs from trial to trial, or None if one has none."""
    values, entries = (*replaced.inputs, *replaced.outputs), []
    known = [dim for value in values for dim in (value.integers if value.holds_open_sizes else value.dims)]
    known += [product(filter(is_open, value.dims)) for value in values]
    for position in (position for position, value in enumerate(same[0].inputs) if _may_hold_sizes(value)):
        table = np.stack([op.inputs[position].constant.ravel() for op in same])
        for index in np.flatnonzero(np.ptp(table, 0)).tolist():
            fitted = (_multiple_of(dim, table[:, index], trials) for dim in filter(is_open, known))
            if not isinstance(formula := next(filter(is_open, fitted), None), Symbolic):
                return None
            entries.append((position, index, formula))
    return tuple(entries)


def _multiple_of(dim: Dim, wanted: np.ndarray, trials: list[_Sizes]) -> Dim | None:
    """A whole multiple of the size plus a number, if that gives the wanted value in every trial."""
    own = np.array([evaluated(dim, sizes) for sizes in trials])
    factor = int(np.ptp(wanted) // (np.ptp(own) or 1))
    return None if np.ptp(wanted - factor * own) else factor * dim + int(wanted[0] - factor * own[0])
