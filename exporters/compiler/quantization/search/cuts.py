"""Decides whether a model's front and tail go into float files of their own.

That changes the file's inputs and outputs. So it is settled before the search, and done only if the file would
otherwise fail.
"""

import math
from dataclasses import replace

from ....records.contract import HeadForm
from ....records.quantization import Cutting, Plan
from ...ir.graph import Graph
from ...ir.values import Value
from ..kernel_times import kernel_time
from ..precisions import lacking_kernels, ruled, without_kernel
from ..regions import Region, computes, front, splits, tail
from ..transforms import activation_equalization
from ..transforms.base import Phase
from ..transforms.float_fallback import is_beyond_integers
from .faults import find_fault
from .loop import Search
from .paired_test import LEAST_GAIN
from .state import State

_WORTH_A_CUT = 0.15  # of the error without it
# Of the multiply-adds. A spectrogram can be much of a small model's work, and a decoder is little of it.
_MOST_CUT_OFF = {"front": 1 / 2, "tail": 1 / 10}
_HOPELESS = 0.3  # with so much less error after a cut, equalizing would not have saved the uncut file


def adapted(search: Search, uncut: State, cutting: Cutting) -> tuple[State, str | None]:
    """The state after the float phase, with the cuts that it needs, and the reason for them."""
    graph, context = uncut.model.graph, uncut.context
    # Files pass tensors by name, so each output has to be a result of its own.
    has_own_outputs = len(graph.producers().keys() & graph.outputs) == len(graph.outputs)
    if cutting == Cutting.never or uncut.model.contract.head != HeadForm.original or not has_own_outputs:
        return search.run(uncut, {Phase.float_model}), None
    start, reason = _at_the_layers(search, uncut, cutting)
    state = search.run(start, {Phase.float_model})
    if not context.can_test or state.model.is_quantized_already:
        return state, reason
    if (fault := find_fault(state.graph, context.test, doubts=())) and (deeper := _by_ranking(state, uncut)):
        candidate = search.run(deeper, {Phase.float_model})
        if is_beyond_integers(candidate, state) and search.prefers("cut further in", candidate, state, 1 / 2):
            return candidate, reason or f"with every op in 8 bits, the INT8 file would fail the check '{fault}'"
    return state, reason


def _by_ranking(state: State, uncut: State) -> State | None:
    """The uncut state with the front or the tail that holds nearly all of the error, if there is one.

    That finds a spectrogram that is made of convolutions, or a decoder with layers in it.
    """
    graph, total = uncut.model.graph, sum(state.ranking.values())
    whole, crossings = sum(op.multiply_adds() for op in graph.ops), _crossings(graph)
    for ops, side, other in ((graph.ops, "front", state.tail), (graph.ops[::-1], "tail", state.front)):
        work, time, removed, options = 0, 0.0, 0.0, []
        inside, touched = set[Value](), set[Value]()  # a value is inside once it no longer crosses the cut
        for count, op in enumerate(ops, 1):
            if (work := work + op.multiply_adds()) > _MOST_CUT_OFF[side] * whole or op.result in other:
                break
            crossing, touched = crossings[count if side == "front" else -count - 1], {*touched, *op.inputs, *op.outputs}
            removed += math.fsum(state.ranking.get(value, 0) for value in touched - crossing - inside)
            inside |= touched - crossing
            touched, time, left = touched & crossing, time + kernel_time(op), max(total - removed, 0)
            if len(crossing) <= len(graph.inputs if side == "front" else graph.outputs) + 1 and left < total / 4:
                options.append((left**0.5 + state.context.price(time), count))
        if options:
            region = Region(op.result for op in ops[: min(options)[1]])
            first, last = (own & graph.producers().keys() for own in (state.front, state.tail))
            return (
                replace(uncut, front=first | region, tail=last)
                if side == "front"
                else replace(uncut, front=first, tail=last | region)
            )
    return None


def _crossings(graph: Graph) -> list[set[Value]]:
    """For each number of first ops, from none to all, the activations that the rest of the graph takes from them."""
    last_read = {value: position for position, op in enumerate(graph.ops) for value in op.inputs}
    found = [last_read.keys() & graph.inputs]
    for position, op in enumerate(graph.ops):
        found.append({value for value in (*found[-1], *op.outputs) if last_read.get(value, -1) > position})
    return found


def _at_the_layers(search: Search, uncut: State, cutting: Cutting) -> tuple[State, str | None]:
    """The state with the cuts that it needs before its first trained layer and after its last, and their reason."""
    context = uncut.context
    start, reason = _required(uncut, cutting)
    candidates = {} if start.model.is_quantized_already else _candidates(start)
    if not candidates or not (fault := find_fault(start.draft.graph, context.test)):
        return start, reason

    def is_far_better(state: State) -> bool:
        return search.error(state.draft) <= _HOPELESS * search.error(start.draft)

    # Unless the cuts take most of the error away, the draft's plain rounding may be what fails the check.
    is_clear = all(map(is_far_better, candidates.values()))
    if not is_clear and not (fault := find_fault(start.graph, context.test)):
        return start, reason
    best = start
    for name, candidate in candidates.items():
        # The error can understate a fault: coarse corners cost a small box its overlap, but add little noise.
        is_remedy = best is start and not find_fault(candidate.draft.graph, context.test)
        best = candidate if search.prefers(name, candidate, best, LEAST_GAIN if is_remedy else _WORTH_A_CUT) else best
    if best is start:
        return start, reason
    if not is_far_better(best):
        equalized = search.run_one(start, activation_equalization.TRANSFORM)
        if equalized is not start and not find_fault(equalized.graph, context.test):
            return equalized, reason
    why = f"with every op in 8 bits, the INT8 file would fail the check '{fault}'"
    return best, f"{reason}, and {why}" if reason else why


def _required(start: State, cutting: Cutting) -> tuple[State, str | None]:
    """The state with only those cuts that the recipe asks for or a missing kernel forces, and their reason."""
    graph, settings = start.model.graph, start.context.settings
    first, last, lacking, reason = front(graph), tail(graph), [], None
    if cutting == Cutting.always and computes(graph, last):
        start, reason = replace(start, tail=last), "the recipe asks for it"
    if not settings.allow_float:
        ends = (first | last) - start.tail - start.in_float - ruled(graph, settings.rules)
        lacking = [op for op in without_kernel(graph) if op.result in ends]
    if any(op.result in first for op in lacking):
        start = replace(start, front=first)
    if any(op.result in last for op in lacking):
        start = replace(start, tail=last)
    return start, reason or (lacking_kernels(lacking).rstrip(".") if lacking else None)


def _candidates(start: State) -> dict[str, State]:
    graph, found = start.model.graph, {}
    if not start.tail and computes(graph, tail(graph)):
        found["cut the tail"] = start = replace(start, tail=tail(graph))
    if not start.front and (computes(graph, front(graph)) or splits(graph, front(graph))):
        found["cut the front too" if found else "cut the front"] = replace(start, front=front(graph))
    return found


def cuts_of(state: State, original: State) -> tuple[list[str], list[str]]:
    """The names by which a plan gives the cuts: the front's last results, and the tail's first ones."""
    graph = original.model.graph
    producers, consumers = graph.producers(), graph.consumers()
    last = [op for op in graph.ops if op.result in state.front]
    first = [op for op in graph.ops if op.result in state.tail]
    last = [op for op in last if not any(reader.result in state.front for v in op.outputs for reader in consumers[v])]
    first = [op for op in first if not any(producers[v].result in state.tail for v in op.inputs if v in producers)]
    return [op.result.name for op in last], [op.result.name for op in first]


def cut_as_planned(state: State, plan: Plan) -> State:
    """The state whose front has all that the plan's last results need, and whose tail all that follows its first."""
    graph, before, after = state.model.graph, set(state.named(plan.front)), set(state.named(plan.tail))
    first, last = list[Value](), list[Value]()
    for op in reversed(graph.ops):
        if before.intersection(op.outputs):
            first.append(op.result)
            before.update(op.inputs)
    for op in graph.ops:
        if after.intersection((*op.inputs, *op.outputs)):
            last.append(op.result)
            after.update(op.outputs)
    return replace(state, front=Region(first), tail=Region(last))
