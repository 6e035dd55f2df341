"""Runs a model piece by piece over several samples, so that trying a change to one layer repeats none before it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...inference.formats import STAGE_THREADS
from ...inference.runtimes.litert import open_interpreter
from ..tflite.flatbuffer import Graph

Values = dict[int, list[np.ndarray]]  # for each tensor, an array per sample


class Stepper:
    def __init__(self, graph: Graph, samples: list[list[np.ndarray]]) -> None:
        self._graph, self._done = graph, 0
        self._values: Values = {tensor: [sample[i] for sample in samples] for i, tensor in enumerate(graph.main.inputs)}
        self._count = len(samples)

    def advance(self, stop: int) -> None:
        """Runs the ops before position `stop`, and keeps what the rest need."""
        graph = self._graph
        needed = {*graph.main.outputs, *(tensor for op in graph.ops[stop:] for tensor in op.inputs)}
        self._values, self._done = self.run(graph.ops[self._done : stop], needed), stop

    def known(self, tensor: int) -> list[np.ndarray]:
        return self._values[tensor]

    def run(self, ops: list[Any], wanted: set[int], edit: Callable[[Graph], Graph] = lambda part: part) -> Values:
        """Runs `ops` on what is known so far, without advancing. `edit` must keep the order of inputs and outputs."""
        inputs = [tensor for tensor in dict.fromkeys(t for op in ops for t in op.inputs) if tensor in self._values]
        results: Values = {tensor: [] for op in ops for tensor in op.outputs if tensor in wanted}
        if results:
            (part := edit(self._graph.excerpt(ops, inputs, list(results)))).drop_unused()
            interpreter, _ = open_interpreter(part.to_bytes(), STAGE_THREADS)
            feeds, fetches = interpreter.get_input_details(), interpreter.get_output_details()
            for sample in range(self._count):
                for tensor, feed in zip(inputs, feeds, strict=True):
                    interpreter.set_tensor(feed["index"], self._values[tensor][sample])
                interpreter.invoke()
                for values, fetch in zip(results.values(), fetches, strict=True):
                    values.append(interpreter.get_tensor(fetch["index"]))
        return {tensor: values for tensor, values in self._values.items() if tensor in wanted} | results
