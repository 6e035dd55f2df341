"""Estimates how long a graph will take on one thread under XNNPACK, once its ops have their quick forms.

The unit is a nanosecond of one particular CPU, so only ratios mean anything on another. Nothing is timed in a build.
"""

from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Value
from ..passes.sizes import fix_sizes
from .activations import Consumers, only_reader
from .kernel_times import kernel_time, lookup_time
from .kernels import reals
from .quick_forms import speed_up

_PER_ARRAY, _PER_ELEMENT = 3000, 0.6


def op_cost(op: Op) -> float:
    """The time of the op alone, in the types that its tensors have."""
    values = [*op.inputs, *op.outputs]
    return latency(Graph([], list(op.outputs), [op], next_id=max((value.id for value in values), default=0) + 1))


def latency(graph: Graph) -> float:
    """The time of the whole graph. That can be less than the sum for its ops, since some merge with their readers."""
    return sum(op_times(graph).values())


def conversion_time(graph: Graph) -> float:
    """The time that a caller takes to quantize the real inputs and to dequantize the outputs, as NumPy does it."""
    return sum(_PER_ARRAY + _PER_ELEMENT * value.size for value in reals([*graph.inputs, *graph.outputs]))


def op_times(graph: Graph) -> dict[Op, float]:
    """Each op's part of the graph's time. An op that merges with another has none."""
    speed_up(quick := graph.copy())
    found, producers, waiting = dict.fromkeys(graph.ops, 0.0), graph.producers(), 0.0
    for op, time in _times_as_written(quick).items():
        waiting += time
        if own := op.outputs and producers.get(op.result):  # a quick form ends in its op's own result
            found[own], waiting = found[own] + waiting, 0
    return found


def float_latency(graph: Graph) -> float:
    """The time of a float file, whose open sizes are taken to be those of the example."""
    fix_sizes(graph := graph.copy())
    return latency_as_written(graph)


def latency_as_written(graph: Graph) -> float:
    """The time of the graph with its ops just as they are."""
    return sum(_times_as_written(graph).values())


def _times_as_written(graph: Graph) -> dict[Op, float]:
    consumers, times = graph.consumers(), dict[Op, float]()
    for op in graph.ops:
        if op in times:
            continue
        if op.outputs and (product := _self_gating(op, consumers, graph.outputs)):
            times |= {op: 0, product: lookup_time(product.result)}
        else:
            times[op] = 0 if op.outputs and _is_absorbed(op, consumers[op.result]) else kernel_time(op)
    return times


def _self_gating(gate: Op, consumers: Consumers, outputs: list[Value]) -> Op | None:
    """The MUL of an 8-bit x by this function of x. XNNPACK turns the two into one table of 256 results."""
    is_offset = isinstance(gate, ops.Add) and gate.y.is_constant and gate.y.size == 1
    if not (is_offset or isinstance(gate, ops.Logistic)) or gate.result.dtype != "int8":
        return None
    product = only_reader(gate.result, consumers, outputs)
    return product if isinstance(product, ops.Mul) and set(product.inputs) == {gate.x, gate.result} else None


def _is_absorbed(op: Op, readers: list[Op]) -> bool:
    """XNNPACK makes the padding of a picture part of the one convolution that reads it."""
    if not isinstance(op, ops.Pad) or len(readers) != 1 or not isinstance(readers[0], ops.Convolution):
        return False
    return not readers[0].is_same and op.x.shape[::3] == op.result.shape[::3]
