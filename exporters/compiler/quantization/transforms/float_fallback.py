"""Float fallback: the ops between two layers stay in float where 8 bits cannot hold what they compute.

Such ops, as of a normalization or of a recurrent cell's gates, have no weights and next to no multiply-adds. Unless
the recipe asks for mixed precision, this is the last resort for a file that would fail.
"""

from collections.abc import Iterator
from dataclasses import replace

from ....records.quantization import Precision, Step
from ....records.verdict import DoubtCause
from ...ir import ops
from ...ir.op import Op
from ..costs import op_cost
from ..kernels import operands
from ..precisions import ruled
from ..search.faults import find_fault
from ..search.paired_test import LEAST_GAIN
from ..search.state import State
from .base import Phase, Transform
from .layer_reconstruction import RUNS_PER_SAMPLE, reconstruct_layers

_NEGLIGIBLE = 1e-4  # of the model's multiply-adds, for a product of two activations
_SAMPLES_FOR_BIASES = 16
_DOUBTS = DoubtCause.undecided, DoubtCause.unknown  # the second: an output of unknown role may be used as it is


def _has_weights(op: Op) -> bool:
    return isinstance(op, ops.Layer) or (isinstance(op, ops.Gather) and op.x.is_constant)


def _subgraphs(state: State) -> list[list[Op]]:
    """The connected sets of integer ops that lie between layers, each in the order of the graph."""
    graph, fixed = state.model.graph, ruled(state.model.graph, state.context.settings.rules)
    integer = [op for op in graph.ops if state.precisions.get(op.result) == Precision.int8 and op.result not in fixed]
    most = _NEGLIGIBLE * sum(op.multiply_adds() for op in graph.ops)
    between = [op for op in integer if not _has_weights(op) and op.multiply_adds() <= most]
    producers, labels = graph.producers(), {op: [op] for op in between}
    for op in between:
        for before in (producers.get(value) for value in operands(op)):
            if before in labels and (other := labels[before]) is not (own := labels[op]):
                smaller, larger = sorted((own, other), key=len)
                larger += smaller
                labels |= dict.fromkeys(smaller, larger)
    found: dict[int, list[Op]] = {}
    for op in between:
        found.setdefault(id(labels[op]), []).append(op)
    return list(found.values())


def _propose(state: State) -> Iterator[Step]:
    context = state.context
    if not context.settings.mixed and not (
        context.may_fall_back and find_fault(state.graph, context.test, doubts=_DOUBTS)
    ):
        return
    subgraphs, consumers, offers = _subgraphs(state), state.model.graph.consumers(), []
    for members in subgraphs:
        inside = set(members)
        inner = [value for op in members for value in op.outputs if inside.issuperset(consumers[value])]
        offers.append((sum(state.ranking.get(value, 0) for value in inner), sum(map(op_cost, members)) / 2))
    # In a graph that has broken down, the ranking sees only the first fault. So the second step takes them all.
    everything = [position for position, (saved, _) in enumerate(offers) if saved]
    for taken in filter(None, dict.fromkeys([tuple(sorted(state.worth_buying(offers))), tuple(everything)])):
        worst = (max(subgraphs[position], key=lambda op: state.ranking.get(op.result, 0)) for position in taken)
        step = Step("float_fallback", tensors=tuple(op.result.name for op in worst))
        if context.settings.mixed or is_beyond_integers(_apply(state, step), state):
            yield step


def is_beyond_integers(candidate: State, state: State) -> bool:
    """Whether the candidate has half of the state's error, even once the state's biases have been corrected.

    A bias can swamp all else, and is no reason to change a file's types or its interface.
    """
    context, test = state.context, state.context.test
    try:
        if (error := test.error(candidate.graph)) > test.error(state.graph) / 2:
            return False
        context.budget.spend(RUNS_PER_SAMPLE * len(samples := context.samples.fitted(_SAMPLES_FOR_BIASES)))
        return error <= test.error(reconstruct_layers(state.model.graph, state.graph, samples)) / 2
    except RuntimeError:  # LiteRT cannot run one of them, which the test will see too
        return True


def _apply(state: State, step: Step) -> State:
    """A step names each subgraph by any one of its results."""
    subgraphs = [{op.result for op in members} for members in _subgraphs(state)]
    named = set(state.named(step.tensors, [result for results in subgraphs for result in results]))
    floated = {result for results in subgraphs if results.intersection(named) for result in results}
    return replace(state, in_float=state.in_float | floated)


TRANSFORM = Transform(
    "float_fallback",
    Phase.float_model,
    lambda _: None,
    _propose,
    _apply,
    least_gain=lambda settings: LEAST_GAIN if settings.mixed else 1 / 2,
)
