"""Float fallback: the ops between two layers stay in float where 8 bits cannot hold what they compute.

Such ops, as of a normalization or of a recurrent cell's gates, have no weights and no multiply-adds. Unless the recipe
asks for mixed precision, this is the last resort for a file that would fail.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....records.quantization import Precision, Step
from ...ir import ops
from ...ir.op import Op
from ..costs import op_cost
from ..kernels import operands
from ..precisions import ruled
from ..search.faults import find_fault
from ..search.state import State
from .base import Phase, Transform

_LEAST_UNASKED = 3 / 4  # of the error's power, which is half of the error


def _subgraphs(state: State) -> list[list[Op]]:
    """The connected sets of integer ops that lie between layers, each in the order of the graph."""
    graph, fixed = state.model.graph, ruled(state.model.graph, state.context.settings.rules)
    integer = [op for op in graph.ops if state.precisions.get(op.result) == Precision.int8 and op.result not in fixed]
    between = [op for op in integer if not op.multiply_adds() and not (isinstance(op, ops.Gather) and op.x.is_constant)]
    producers, labels = graph.producers(), {op: [op] for op in between}
    for op in between:
        for before in (producers.get(value) for value in operands(op)):
            if before in labels and (other := labels[before]) is not (own := labels[op]):
                other += own
                labels |= dict.fromkeys(own, other)
    found: dict[int, list[Op]] = {}
    for op in between:
        found.setdefault(id(labels[op]), []).append(op)
    return list(found.values())


def _propose(state: State) -> Iterator[Step]:
    context = state.context
    if not context.settings.mixed and not (
        context.may_fall_back and find_fault(state.graph, context.test.objective, for_any_role=True)
    ):
        return
    subgraphs, consumers, offers = _subgraphs(state), state.model.graph.consumers(), []
    for members in subgraphs:
        inner = [value for op in members for value in op.outputs if {*consumers[value]} <= {*members}]
        offers.append((sum(state.ranking.get(value, 0) for value in inner), sum(map(op_cost, members)) / 2))
    taken = state.worth_buying(offers)
    if taken and (
        context.settings.mixed or sum(offers[i][0] for i in taken) > _LEAST_UNASKED * sum(state.ranking.values())
    ):
        worst = (max(subgraphs[i], key=lambda op: state.ranking.get(op.result, 0)) for i in taken)
        yield Step("float_fallback", tensors=tuple(op.result.name for op in worst))


def _apply(state: State, step: Step) -> State:
    """A step names each subgraph by any one of its results."""
    subgraphs = [{op.result for op in members} for members in _subgraphs(state)]
    named = state.named(step.tensors, [result for results in subgraphs for result in results])
    floated = {result for results in subgraphs if results.intersection(named) for result in results}
    return replace(state, in_float=state.in_float | floated)


TRANSFORM = Transform("float_fallback", Phase.float_model, lambda _: None, _propose, _apply)
