"""Estimates how long a graph takes on one thread of a CPU, under XNNPACK. The unit is about a nanosecond."""

from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op

_SLOW_IN_INTEGERS = ops.Prelu, ops.HardSwish, ops.Clip, ops.Extremum, ops.Gelu, ops.AveragePool2D


def op_cost(op: Op) -> float:
    """The time that the op takes, in the types that its tensors have."""
    is_float = op.x.dtype == "float32"
    is_slow = not is_float and (op.x.dtype == "int16" or isinstance(op, _SLOW_IN_INTEGERS))
    per_product = 0.05 if isinstance(op, ops.DepthwiseConv2D) else 0.016 if is_float else 0.2 if is_slow else 0.004
    return 100 + per_product * op.multiply_adds() + (3 if is_slow else 0.1) * max(op.x.size, op.result.size)


def latency(graph: Graph) -> float:
    """The time that all ops of the graph take."""
    return sum(map(op_cost, graph.ops))
