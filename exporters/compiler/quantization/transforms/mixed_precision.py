"""Mixed precision: the few layers that gain most for their latency and bytes stay in float.

Float, and not 16 bits, since XNNPACK has no 16-bit kernels and LiteRT's own are many times slower.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....records.quantization import Precision, Step
from ...ir.op import Op
from ...ir.values import Value
from ..costs import op_cost
from ..layers import integer_layers
from ..precisions import ruled
from ..search.state import State
from .base import Phase, Transform

_MOST_IN_FLOAT = 1 / 5  # of the multiply-adds. With more, `tflite_fp16` or `tflite_dynamic` is the better file
_FEW = 1e6  # multiply-adds take no time in either type, so a tiny model need only stay mostly integer


def _propose(state: State) -> Iterator[Step]:
    """Takes whichever layer saves most for its price while that pays. The second step has only the better half."""
    graph, ranking, context = state.model.graph, state.ranking, state.context
    consumers, twins, fixed = graph.consumers(), state.graph.producers(), ruled(graph, context.settings.rules)
    layers = integer_layers(state.precisions, graph)
    integer = {op for op in graph.ops if state.precisions.get(op.result) == Precision.int8 and op.result not in fixed}
    needs = {index: [op for op in layer.with_readers(consumers) if op in integer] for index, layer in enumerate(layers)}
    saves = [sum(ranking.get(value, 0) for op in layer.ops for value in op.outputs) for layer in layers]

    def price(op: Op) -> float:
        """With a conversion for its result, and four bytes for each weight in place of one."""
        weights = sum(value.size for value in op.inputs if value.is_constant)
        slower = max(op_cost(op) - op_cost(twins.get(op.result, op)), op_cost(op) / 4)
        return context.price(slower, 3 * weights)

    prices, power, taken = {op: price(op) for op in integer}, sum(ranking.values()), list[int]()
    total = sum(op.multiply_adds() for op in graph.ops)
    room = min(max(_MOST_IN_FLOAT * total, _FEW), total / 2)
    while needs := {index: ops for index, ops in needs.items() if sum(op.multiply_adds() for op in ops) <= room}:
        costs = {index: sum(prices[op] for op in ops) for index, ops in needs.items()}
        best = max(needs, key=lambda index: saves[index] / (costs[index] + 1e-12))
        if power**0.5 - max(power - saves[best], 0) ** 0.5 <= costs[best]:
            break
        floated, power = needs.pop(best), max(power - saves[best], 0)
        taken, room = [*taken, best], room - sum(op.multiply_adds() for op in floated)
        needs = {index: [op for op in ops if op not in floated] for index, ops in needs.items()}
    for count in (count for count in dict.fromkeys([len(taken), len(taken) // 2]) if count):
        yield Step(
            "mixed_precision", tensors=tuple(layers[index].ops[0].result.name for index in sorted(taken[:count]))
        )


def _apply(state: State, step: Step) -> State:
    """A layer is named by its first result."""
    layers = integer_layers(state.precisions, graph := state.model.graph)
    firsts = set(state.named(step.tensors, [layer.ops[0].result for layer in layers]))
    layers = [layer for layer in layers if layer.ops[0].result in firsts]
    consumers = graph.consumers()
    floated: set[Value] = {op.result for layer in layers for op in layer.with_readers(consumers)}
    return replace(state, in_float=state.in_float | floated - state.front - state.tail)


TRANSFORM = Transform(
    "mixed_precision",
    Phase.float_model,
    lambda settings: None if settings.mixed else False,
    _propose,
    _apply,
    usually_helps=True,
)
