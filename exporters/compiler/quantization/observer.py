"""Runs a model with chosen activations exposed."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...inference.formats import STAGE_THREADS
from ...inference.runtimes.litert import open_interpreter
from ..tflite.flatbuffer import Graph


class Observer:
    """Marking tensors as outputs keeps XNNPACK in use, which LiteRT's own option to preserve tensors does not."""

    def __init__(self, graph: Graph, tensors: Sequence[int]) -> None:
        main = (graph := graph.copy()).main
        main.outputs = list(dict.fromkeys([*main.outputs, *(t for t in tensors if t not in main.inputs)]))
        self._interpreter, _ = open_interpreter(graph.to_bytes(), STAGE_THREADS)
        self._inputs, self._tensors = list(graph.main.inputs), list(tensors)

    def observe(self, inputs: Sequence[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        """One tensor at a time, so that each is still in the processor's cache when it is used."""
        given = dict(zip(self._inputs, inputs, strict=True))
        for index, array in given.items():
            self._interpreter.set_tensor(index, array)
        self._interpreter.invoke()
        for index in self._tensors:
            yield index, given[index] if index in given else self._interpreter.get_tensor(index)


def float_activations(graph: Graph) -> list[int]:
    produced = [*graph.main.inputs, *(tensor for op in graph.ops for tensor in op.outputs)]
    return [tensor for tensor in produced if graph.dtype(tensor) == "float32"]
