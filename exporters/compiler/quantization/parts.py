"""Runs a graph with large weights one part after another, which takes less memory and no more time.

An interpreter holds two more copies of its weights: those in its file, and those that its kernels have rearranged.
"""

import itertools
from collections.abc import Callable, Iterable
from functools import partial

from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.ops import Opaque
from ..ir.values import Value
from ..tflite.running import Session
from .running import Arrays, Known
from .samples import Sample

_MOST_WEIGHTS = 3 * 2**20  # in one part
_MOST_HANDED_ON = 2**22  # the values that all samples of a batch take from one part to the next
_SMALLEST_BATCH = 16  # so that opening each part's interpreter again costs little
Use = Callable[[int, bool, Known], None]


def run_in_parts(graph: Graph, wanted: list[Value], samples: Iterable[Sample], use: Use) -> None:
    """Calls `use` with a sample's position, whether it is held out, and some of its `wanted` values, until it has all.

    The arrays are only lent. Each value gets the samples in their order.
    """
    if not (first := next(samples := iter(samples), None)):
        return
    is_whole = sum(map(_weights, graph.ops)) <= _MOST_WEIGHTS or any(map(_forbids_parts, graph.ops))
    parts, remaining = [] if is_whole else _split(graph, set(wanted)), itertools.chain([first], samples)
    if len(parts) < 2:
        session = Session(graph, wanted)
        for position, inputs, is_held_out in remaining:
            session.lend(inputs, partial(use, position, is_held_out))
        return
    widest = max(_size(part.inputs) for part in parts)
    count = max(_SMALLEST_BATCH, _MOST_HANDED_ON // (widest or 1))
    while batch := list(itertools.islice(remaining, count)):
        for number, part in enumerate(parts):
            following = parts[number + 1].inputs if number + 1 < len(parts) else []
            own = {value for op in part.ops for value in op.outputs}.union(() if number else part.inputs)
            _run_part(part, [value for value in wanted if value in own], following, batch, use)


def _run_part(part: Graph, wanted: list[Value], following: list[Value], batch: list[Sample], use: Use) -> None:
    """Replaces the inputs of each sample of the batch with the `following` ones, which the next part takes."""
    session = Session(part, list(dict.fromkeys([*wanted, *following])))

    def take_in(position: int, is_held_out: bool, known: Known) -> Arrays:
        use(position, is_held_out, {value: known[value] for value in wanted})
        return [known[value].copy() for value in following]

    for index, (position, inputs, is_held_out) in enumerate(batch):
        batch[index] = Sample(position, session.lend(inputs, partial(take_in, position, is_held_out)), is_held_out)


def _split(graph: Graph, wanted: set[Value]) -> list[Graph]:
    """Returns the parts. Each takes all the earlier values that it or a later part reads."""
    last_read = {value: position for position, op in enumerate(graph.ops) for value in op.inputs}
    parts, inputs, start = list[Graph](), graph.inputs, 0
    weights = [0, *itertools.accumulate(map(_weights, graph.ops))]
    for stop in range(1, len(graph.ops) + 1):
        held, next_one = weights[stop] - weights[start], sum(map(_weights, graph.ops[stop : stop + 1]))
        if stop == len(graph.ops) or (held and next_one and held + next_one > _MOST_WEIGHTS):
            ops = graph.ops[start:stop]
            results = [value for op in ops for value in op.outputs]
            handed_on = [value for value in (*inputs, *results) if last_read.get(value, -1) >= stop]
            outputs = [value for value in results if value in wanted or last_read.get(value, -1) >= stop]
            parts.append(graph.excerpt(ops, inputs, outputs))
            inputs, start = handed_on, stop
    return parts


def _forbids_parts(op: Op) -> bool:
    """An op without a definition may keep a state. One that computes weights would have them handed on every time."""
    return isinstance(op, Opaque) or all(value.is_constant for value in op.inputs)


def _weights(op: Op) -> int:
    return _size(value for value in op.inputs if value.is_constant)


def _size(values: Iterable[Value]) -> int:
    return sum(value.size for value in values)
