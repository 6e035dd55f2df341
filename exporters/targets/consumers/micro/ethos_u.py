"""The memory of a file that Vela compiled, in which Vela has already given each tensor its place in the arena."""

from collections.abc import Iterator

import numpy as np

from ....compiler.ir.graph import Graph
from ....compiler.ir.op import Op
from ....compiler.ir.values import Value
from ...vela.compiler import CUSTOM_OP

_PLAN = "OfflineMemoryAllocation"
_HEADER_WORDS = 3  # the format's version, a count of subgraphs and one of tensors. An offset for each tensor follows
_UNPLACED = -1  # TFLite Micro finds a place for such a tensor
_SCRATCH, _FAST_SCRATCH = 2, 3  # among the inputs of the NPU's op
Offsets = dict[tuple[int, Value], int]  # by the subgraph's position and the tensor


def _tensors(graph: Graph) -> Iterator[tuple[int, Value]]:
    """Every tensor with its subgraph's position, in the order of the file."""
    for position, each in enumerate(graph.graphs()):
        for value in sorted({*each.unused, *each.values().values()}, key=lambda value: value.id):
            yield position, value


def read_offsets(graph: Graph) -> Offsets:
    """Where the plan of a graph that has just been read puts each tensor. It is empty without a plan."""
    if _PLAN not in graph.metadata:
        return {}
    return dict(zip(_tensors(graph), np.frombuffer(graph.metadata[_PLAN], "<i4")[_HEADER_WORDS:].tolist(), strict=True))


def write_offsets(graph: Graph, offsets: Offsets) -> None:
    """Makes the graph's plan, if it has one, fit the tensors that it has now. TFLite Micro places the new ones."""
    if _PLAN in graph.metadata:
        placed = [offsets.get(tensor, _UNPLACED) for tensor in _tensors(graph)]
        header = [*np.frombuffer(graph.metadata[_PLAN], "<i4", _HEADER_WORDS - 1), len(placed)]
        graph.metadata[_PLAN] = np.array([*header, *placed], "<i4").tobytes()


def fast_scratch(graph: Graph) -> set[tuple[int, Value]]:
    """The tensors that Vela meant for a dedicated SRAM. In the other memory modes, one scratch tensor serves for both.

    Vela puts them at offset 0, like the other scratch memory. In one arena the two would overlap, unless the program
    gives the driver fast memory.
    """
    return {
        (position, op.inputs[_FAST_SCRATCH])
        for position, each in enumerate(graph.graphs())
        for op in each.ops
        if op.name == CUSTOM_OP and op.inputs[_FAST_SCRATCH] != op.inputs[_SCRATCH]
    }


def scratch_bytes(op: Op) -> list[int]:
    """The buffers in which the NPU's kernel lists the address and the size of each tensor. Other ops have none."""
    return [8 * len(op.inputs + op.outputs)] * 2 if op.name == CUSTOM_OP else []
