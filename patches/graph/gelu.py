"""Joins x * (1 + erf(x / sqrt 2)) / 2 into one op. TFLite has a builtin GELU, but Erf needs Flex."""

import math

import onnx
import onnx_graphsurgeon as gs

from .matching import become, is_scalar, only_reader, other_input, producer

_DOMAIN = "com.microsoft"  # ONNX's own Gelu came with opset 20; ONNX Runtime has this one in every opset


def rewrite(graph: gs.Graph) -> bool:
    """Replaces each GELU that is spelled out.

    Before: x ─ Div(√2) ─ Erf ─ Add(1) ─ Mul(x) ─ Mul(0.5)
    After:  x ─ Gelu
    """
    matches = [match for node in graph.nodes if node.op == "Erf" and (match := _match(node))]
    for x, last in matches:
        become(last, "Gelu", [x])
        last.domain = _DOMAIN
    if matches and _DOMAIN not in (entry.domain for entry in graph.import_domains):
        graph.import_domains = [*graph.import_domains, onnx.helper.make_opsetid(_DOMAIN, 1)]
    return bool(matches)


def _match(erf: gs.Node) -> tuple[gs.Tensor, gs.Node] | None:
    """GELU's input and its last node. Exporters multiply the three factors in any order."""
    divide, add = producer(erf.inputs[0], "Div"), only_reader(erf.outputs[0], "Add")
    x = divide.inputs[0] if divide and is_scalar(divide.inputs[1], math.sqrt(2)) else _scaled(erf.inputs[0], 0.5**0.5)
    if x is None or not add or not is_scalar(other_input(add, erf.outputs[0]), 1):
        return None
    if not (first := only_reader(add.outputs[0], "Mul")):
        return None
    factor = other_input(first, add.outputs[0])
    if _scaled(factor, 0.5) is x:
        return x, first
    if second := only_reader(first.outputs[0], "Mul"):
        further = other_input(second, first.outputs[0])
        if (factor is x and is_scalar(further, 0.5)) or (further is x and is_scalar(factor, 0.5)):
            return x, second
    return None


def _scaled(tensor: gs.Tensor, factor: float) -> gs.Tensor | None:
    """What was multiplied by this factor to give the tensor, or None."""
    node = producer(tensor, "Mul")
    return next((other_input(node, c) for c in node.inputs if is_scalar(c, factor)), None) if node else None
