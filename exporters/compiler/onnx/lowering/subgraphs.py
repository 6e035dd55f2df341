"""Takes parts out of the graph that is being built, and puts other graphs into it."""

import copy
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace

from ...ir import ops
from ...ir.builder import Builder
from ...ir.graph import Graph
from ...ir.op import Op
from ...ir.values import Value
from .tensors import LaidOut, builder, building, constant


def ops_behind(
    candidates: Sequence[Op], wanted: Iterable[Value], given: Container[Value] = ()
) -> tuple[list[Op], list[Value]]:
    """The ops that compute the wanted values from those that are given, and the values that these ops start from."""
    missing, needed = dict.fromkeys(wanted), []
    for op in reversed(candidates):
        if any(value in missing and value not in given for value in op.outputs):
            needed.append(op)
            missing |= dict.fromkeys(op.inputs)
            for value in op.outputs:
                missing.pop(value, None)
    return needed[::-1], [value for value in missing if not value.is_constant]


def inline(graph: Graph, inputs: Sequence[LaidOut]) -> list[LaidOut]:
    """Appends the ops of a graph whose inputs and outputs are in ONNX's axis order, and returns its outputs."""
    target = builder()
    if set(graph.other_subgraphs).difference(*(op.bodies for op in graph.all_ops())):
        raise NotImplementedError("its conversion has branches, which cannot be moved into another graph")
    twins = {value: x.cast(value.dtype).read() for value, x in zip(graph.inputs, inputs, strict=True)}
    for value in graph.values().values():
        if value not in twins:
            fresh = target.value(value.dims, value.dtype)
            twins[value] = replace(value, id=fresh.id, name=fresh.name)
    for op in map(copy.copy, graph.ops):
        op.inputs = [twins[value] for value in op.inputs]
        if isinstance(op, ops.Opaque):
            op.intermediates = [twins[value] for value in op.intermediates]
        target.add_all(op, [twins[value] for value in op.outputs])
    return [LaidOut.of(twins[value]) for value in graph.outputs]


def repeat(count: int, turn: Callable[[LaidOut, list[LaidOut]], list[LaidOut]], state: list[LaidOut]) -> list[LaidOut]:
    """Appends a WHILE of `count` turns. A turn takes its number and the state, and may read any earlier tensor."""
    start = [constant(0, "int32"), *state]
    return while_loop(lambda now: now[0] < count, lambda now: [now[0] + 1, *turn(now[0], now[1:])], start)[1:]


def while_loop(
    goes_on: Callable[[list[LaidOut]], LaidOut], turn: Callable[[list[LaidOut]], list[LaidOut]], state: list[LaidOut]
) -> list[LaidOut]:
    """Appends a WHILE, and returns its last state. A turn may read any earlier tensor, and `goes_on` only the state."""
    outer = builder()
    operands = [x.read() for x in state]
    body = Graph(name=f"body_{outer.graph.next_id}", next_id=outer.graph.next_id)  # its ids differ from the outer ones
    with building(inner := Builder(body, outer.origin)):
        body.inputs = [inner.value(value.dims, value.dtype) for value in operands]
        body.outputs = [x.read() for x in turn(list(map(LaidOut.of, body.inputs)))]
    body.ops, starts = ops_behind(body.ops, body.outputs)
    captured = [value for value in starts if value not in body.inputs]  # these pass through the loop unchanged
    body.inputs, body.outputs = body.inputs + captured, body.outputs + captured
    condition = Graph(name=f"condition_{outer.graph.next_id}")
    with building(inner := Builder(condition, outer.origin)):
        condition.inputs = [inner.value(value.dims, value.dtype) for value in body.inputs]
        condition.outputs = [goes_on(list(map(LaidOut.of, condition.inputs))).value]
    results = outer.add_all(ops.While([*operands, *captured], condition=condition, body=body.copy()))
    return [LaidOut.of(value) for value in results[: len(operands)]]
