"""Computes Erf as tanh(x * P(x * x)), from ops that TFLite has builtins for. It is within 2e-6 of the true value."""

import numpy as np
import onnx_graphsurgeon as gs

from .erf_polynomial import LIMIT, POLYNOMIAL
from .matching import become


def rewrite(graph: gs.Graph) -> bool:
    """Replaces each Erf, for which onnx2tf would need a Flex op.

    Before: x ─ Erf
    After:  x ─ Max(-4) ─ Min(4) ─ Mul and Add, for the polynomial ─ Tanh
    """
    nodes = [node for node in graph.nodes if node.op == "Erf"]
    for node in nodes:
        _expand(graph, node)
    return bool(nodes)


def _expand(graph: gs.Graph, erf: gs.Node) -> None:
    def apply(op: str, *operands: gs.Tensor | float) -> gs.Variable:
        name, source = f"{erf.outputs[0].name}_{len(graph.nodes)}", erf.inputs[0]
        inputs = [
            gs.Constant(f"{name}_constant", np.array(x, np.float32)) if isinstance(x, float) else x for x in operands
        ]
        result = gs.Variable(name, source.dtype, source.shape)
        graph.nodes.append(gs.Node(op, f"{erf.name}_{len(graph.nodes)}", inputs=inputs, outputs=[result]))
        return result

    x = apply("Min", apply("Max", erf.inputs[0], -LIMIT), LIMIT)
    square = apply("Mul", x, x)
    total: gs.Tensor | float = POLYNOMIAL[0]
    for coefficient in POLYNOMIAL[1:]:
        total = apply("Add", apply("Mul", square, total), coefficient)
    become(erf, "Tanh", [apply("Mul", x, total)])
