"""Decides whether a model's front and tail go into float files of their own.

That changes the file's inputs and outputs. So it is settled before the search, and done only if the file would
otherwise fail.
"""

from dataclasses import replace

from ....records.contract import HeadForm
from ....records.quantization import Cutting, Plan
from ...ir.values import Value
from ..precisions import lacking_kernels, ruled, without_kernel
from ..regions import Region, computes, front, splits, tail
from ..transforms import activation_equalization
from .faults import find_fault
from .loop import Search
from .state import State

_WORTH_A_CUT = 0.15  # of the error without it
_HOPELESS = 0.3  # with so much less error after a cut, equalizing would not have saved the uncut file


def choose_cuts(search: Search, uncut: State, cutting: Cutting) -> tuple[State, str | None]:
    """The state with the cuts that it needs, and the reason for them."""
    graph, context = uncut.model.graph, uncut.context
    # Files pass tensors by name, so each output has to be a result of its own.
    has_own_outputs = len(graph.producers().keys() & graph.outputs) == len(graph.outputs)
    if cutting == Cutting.never or uncut.model.contract.head != HeadForm.original or not has_own_outputs:
        return uncut, None
    start, reason = _required(uncut, cutting)
    candidates = {} if start.model.is_quantized_already else _candidates(start)
    if not candidates or not (fault := find_fault(start.graph, context.test.objective)):
        return start, reason
    best = start
    for name, candidate in candidates.items():
        best = candidate if search.prefers(name, candidate, best, _WORTH_A_CUT) else best
    if best is start:
        return start, reason
    if search.error(best) > _HOPELESS * search.error(start):
        equalized = search.run(start, [activation_equalization.TRANSFORM])
        if equalized is not start and not find_fault(equalized.graph, context.test.objective):
            return equalized, reason
    why = f"uncut, the INT8 file would fail the check '{fault}'"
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
            first, before = [*first, op.result], before | {*op.inputs}
    for op in graph.ops:
        if after.intersection((*op.inputs, *op.outputs)):
            last, after = [*last, op.result], after | {*op.outputs}
    return replace(state, front=Region(first), tail=Region(last))
