"""Which ops stay in float."""

from fnmatch import fnmatchcase
from typing import Any

from ...records.errors import InputError, suggest
from ...records.quantization import Precision, Rule
from ..tflite.flatbuffer import Graph
from ..tflite.naming import module_of
from ..tflite.precision import WEIGHTED


def kept_in_float(graph: Graph, rules: list[Rule], float_tail: bool) -> set[str]:
    """The names of those ops' outputs. The last rule that matches an op decides."""
    kept = _tail_with_joined_layers(graph) if float_tail else set()
    modules = [module_of(graph, op) or "" for op in graph.ops]
    for rule in rules:
        matched = {
            graph.name(tensor)
            for op, module in zip(graph.ops, modules, strict=True)
            if _is_within(module, rule.module) and _is_of_type(graph, op, rule.op)
            for tensor in op.outputs
        }
        if not matched:
            knows_module = any(_is_within(module, rule.module) for module in modules)
            hint = (
                suggest(rule.op, set(map(graph.op_name, graph.ops)))
                if knows_module
                else suggest(rule.module, set(modules) - {""})
            )
            raise InputError(f"quant.rules: no op matches module '{rule.module}' and op '{rule.op}'. {hint[:300]}")
        kept = kept | matched if rule.precision == Precision.float32 else kept - matched
    return kept


def _is_within(module: str, pattern: str) -> bool:
    return fnmatchcase(module, pattern) or fnmatchcase(module, f"{pattern}.*")


def _is_of_type(graph: Graph, op: Any, pattern: str) -> bool:
    return fnmatchcase(graph.op_name(op), pattern.upper())


def tail(graph: Graph) -> set[str]:
    """The names of the outputs of every op that no trained layer comes after."""
    producers, body = graph.producers(), set[int]()
    for op in reversed(graph.ops):
        if body.intersection(op.outputs) or _is_trained(graph, op, producers):
            body.update(op.inputs, op.outputs)
    return {graph.name(tensor) for op in graph.ops for tensor in op.outputs if tensor not in body}


def _tail_with_joined_layers(graph: Graph) -> set[str]:
    """Last layers whose results the tail concatenates would have to share one scale, so they stay in float with it."""
    kept, consumers = tail(graph), graph.consumers()
    joined: set[int] = set()
    for op in reversed(graph.ops):
        kind, result = graph.op_name(op), op.outputs[0]
        if graph.name(result) in kept:
            if kind == "CONCATENATION" or (kind in ("RESHAPE", "TRANSPOSE") and result in joined):
                joined.update(op.inputs)
        elif kind in WEIGHTED and result in joined and all(graph.name(o.outputs[0]) in kept for o in consumers[result]):
            kept.add(graph.name(result))
    return kept


def _is_trained(graph: Graph, op: Any, producers: dict[int, Any]) -> bool:
    """A convolution straight after a softmax only takes the expected value of a box side."""
    if graph.op_name(op) not in WEIGHTED:
        return False
    before = producers.get(op.inputs[0])
    while before and graph.op_name(before) in ("RESHAPE", "TRANSPOSE"):
        before = producers.get(before.inputs[0])
    return not (before and graph.op_name(before) == "SOFTMAX" and graph.shape(op.outputs[0])[-1] == 1)
