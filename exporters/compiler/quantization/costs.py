"""Estimates how long a graph will take on one thread under XNNPACK, once its ops have their quick forms.

The unit is a nanosecond of one particular CPU, so only ratios mean anything on another. Nothing is timed in a build.
"""

from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op
from .kernel_times import kernel_time
from .quick_forms import speed_up


def op_cost(op: Op) -> float:
    """The time of the op alone, in the types that its tensors have."""
    values = [*op.inputs, *op.outputs]
    return latency(Graph([], list(op.outputs), [op], next_id=max((value.id for value in values), default=0) + 1))


def latency(graph: Graph) -> float:
    """The time of the whole graph. That can be less than the sum for its ops, since some merge with their readers."""
    speed_up(graph := graph.copy())
    return latency_as_written(graph)


def latency_as_written(graph: Graph) -> float:
    """The time of the graph with its ops just as they are."""
    consumers = graph.consumers()
    return sum(kernel_time(op) for op in graph.ops if not (op.outputs and _is_absorbed(op, consumers[op.result])))


def _is_absorbed(op: Op, readers: list[Op]) -> bool:
    """XNNPACK makes the padding of a picture part of the one convolution that reads it."""
    if not isinstance(op, ops.Pad) or len(readers) != 1 or not isinstance(readers[0], ops.Convolution):
        return False
    return not readers[0].is_same and op.x.shape[::3] == op.result.shape[::3]
