"""Runs a graph on many samples: on several threads at once, or one part of it after another."""

from collections.abc import Callable, Container, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

import numpy as np

from ...inference.formats import STAGE_THREADS
from ...records.machine import usable_cores
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Value
from ..tflite.running import Session

# The rest of a build waits for a search, so a search also takes the cores that other stages would have.
WORKERS = 2 if usable_cores() >= 2 * STAGE_THREADS else 1
Arrays = list[np.ndarray]
Known = dict[Value, np.ndarray]
_Result = TypeVar("_Result")


class Sessions:
    """Runs one graph on several threads, and gives its `wanted` values or else its outputs.

    Each thread has its own interpreter, because the threads of one spin, which a busy machine cannot afford.
    """

    def __init__(self, graph: Graph, wanted: list[Value] | None = None) -> None:
        self._sessions = {0: Session(graph, wanted)}

    def map_outputs(self, function: Callable[[int, Arrays], _Result], samples: Sequence[Arrays]) -> list[_Result]:
        """Calls the function with each sample's position and results, and returns what it returns, in order."""
        return self._map(lambda session, index: function(index, session.run(samples[index])), len(samples))

    def map_values(self, function: Callable[[int, Known], _Result], samples: Sequence[Arrays]) -> list[_Result]:
        """The same, but the function gets the interpreter's own arrays by their values, and must not keep them."""
        return self._map(lambda session, index: session.lend(samples[index], partial(function, index)), len(samples))

    def _map(self, run: Callable[[Session, int], _Result], count: int) -> list[_Result]:
        def work(worker: int) -> list[_Result]:
            if worker < count and worker not in self._sessions:
                self._sessions[worker] = self._sessions[0].duplicate()
            return [run(self._sessions[worker], index) for index in range(worker, count, WORKERS)]

        with ThreadPoolExecutor(WORKERS) as threads:
            parts = list(threads.map(work, range(WORKERS)))
        return [parts[index % WORKERS][index // WORKERS] for index in range(count)]


class PartialRun:
    """Runs a graph part by part, so that trying a change to one layer repeats none before it."""

    def __init__(self, graph: Graph, samples: Sequence[Arrays], kept_until: Mapping[Value, int]) -> None:
        """`kept_until` has the position up to which a value stays known, even if no op reads it any more."""
        self._graph, self._done, self._count = graph, 0, len(samples)
        self._last_use = {value: position for position, op in enumerate(graph.ops) for value in op.inputs}
        self._last_use |= dict.fromkeys(graph.outputs, len(graph.ops))
        self._last_use |= {value: max(end, self._last_use.get(value, 0)) for value, end in kept_until.items()}
        self.known = {value: [sample[index] for sample in samples] for index, value in enumerate(graph.inputs)}

    def advance(self, stop: int) -> None:
        """Runs the ops before position `stop`, and keeps in `known` what the rest need, with an array per sample."""
        ops = self._graph.ops[self._done : stop]
        values = (*self.known, *(value for op in ops for value in op.outputs))
        self.known, self._done = self.run(ops, {v for v in values if self._last_use.get(v, -1) >= stop}), stop

    def run(self, ops: list[Op], wanted: Container[Value]) -> dict[Value, Arrays]:
        """Runs these ops on what is known, without advancing, and returns the wanted values."""
        inputs = [value for value in dict.fromkeys(v for op in ops for v in op.inputs) if value in self.known]
        found = {value: arrays for value, arrays in self.known.items() if value in wanted}
        if outputs := [value for op in ops for value in op.outputs if value in wanted]:
            samples = [[self.known[value][sample] for value in inputs] for sample in range(self._count)]
            rows = Sessions(self._graph.excerpt(ops, inputs, outputs)).map_outputs(lambda _, row: row, samples)
            found |= {value: [row[index] for row in rows] for index, value in enumerate(outputs)}
        return found
