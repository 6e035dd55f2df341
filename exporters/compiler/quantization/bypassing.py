"""Takes many ops out of a graph, without walking all of it for each."""

from typing import Self

from ..ir.graph import Graph
from ..ir.op import Op


class Bypasses:
    """Keeps the `consumers` of activations right while ops are bypassed. They leave the graph when `with` ends."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._bypassed, self.consumers = graph, set[Op](), graph.consumers()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._graph.ops[:] = [op for op in self._graph.ops if op not in self._bypassed]

    def bypass(self, op: Op) -> None:
        """Makes the readers of the op's result, and the graph's caller, take its first operand instead."""
        x, result = op.x, op.result
        self._bypassed.add(op)
        self.consumers[x].remove(op)
        for reader in self.consumers.pop(result, []):
            self.consumers[x] += [] if x in reader.inputs else [reader]
            reader.inputs = [x if value == result else value for value in reader.inputs]
        self._graph.outputs = [x if value == result else value for value in self._graph.outputs]
