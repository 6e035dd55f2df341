"""Runs a graph, or a part of one, in LiteRT."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Self, TypeVar

import numpy as np

from ...inference.formats import STAGE_THREADS
from ...inference.runtimes.litert import open_interpreter, without_xnnpack
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Value
from .writer import to_bytes

_Result = TypeVar("_Result")


class Session:
    """An interpreter that gives the `wanted` values of a graph, or else its outputs.

    They become outputs of the file. That keeps XNNPACK in use, which LiteRT's option to preserve tensors does not.
    """

    def __init__(self, graph: Graph, wanted: Sequence[Value] | None = None, threads: int = STAGE_THREADS) -> None:
        own = graph.values()  # `wanted` may come from another copy of the graph
        self._inputs = list(graph.inputs)
        self._wanted = [own[value.id] for value in (graph.outputs if wanted is None else wanted)]
        ends = dict.fromkeys([*graph.outputs, *self._wanted])
        computed = [value for value in ends if value not in graph.inputs and not value.is_constant]
        part = Graph(graph.inputs, computed, graph.ops, other_subgraphs=graph.other_subgraphs)
        order = {number: position for position, number in enumerate(sorted(part.values()))}
        self._positions = {value: order[value.id] for value in (*graph.inputs, *computed)}
        self._content, self._threads = to_bytes(part) if computed else b"", threads
        self._interpreter = open_interpreter(self._content, threads)[0] if computed else None

    def duplicate(self) -> Self:
        """A session of the same file with an interpreter of its own, for another thread."""
        twin = copy.copy(self)
        twin._interpreter = self._interpreter and open_interpreter(self._content, self._threads)[0]
        return twin

    def lend(self, inputs: Sequence[np.ndarray], use: Callable[[dict[Value, np.ndarray]], _Result]) -> _Result:
        """Runs once, and calls `use` with the wanted values, without copying them.

        The arrays are the interpreter's own memory. It refuses to run again while anything still refers to one.
        """
        return use(dict(zip(self._wanted, self._results(inputs, is_copied=False), strict=True)))

    def _results(self, inputs: Sequence[np.ndarray], *, is_copied: bool) -> Iterator[np.ndarray]:
        given = dict(zip(self._inputs, inputs, strict=True))
        if interpreter := self._interpreter:
            for value, array in given.items():
                fed = np.asarray(array, np.float32) if value.dtype == "float32" else array
                interpreter.set_tensor(self._positions[value], fed)
            interpreter.invoke()
        for value in self._wanted:
            if value in given:
                yield given[value]
            elif value.is_constant:
                yield value.constant
            elif interpreter:
                position, is_lent = self._positions[value], value.size and not is_copied
                yield interpreter.tensor(position)() if is_lent else interpreter.get_tensor(position)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Runs once, and returns the wanted values."""
        return list(self._results(inputs, is_copied=True))


def run_alone(op: Op) -> list[np.ndarray]:
    """Runs one op, on zeros where an operand is not constant. XNNPACK is left out, since it fails on some constants."""
    inputs = list(dict.fromkeys(value for value in op.inputs if not value.is_constant))
    interpreter = without_xnnpack(to_bytes(Graph(inputs, op.outputs, [op])), 1)
    for detail in interpreter.get_input_details():
        interpreter.set_tensor(detail["index"], np.zeros(detail["shape"], detail["dtype"]))
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
