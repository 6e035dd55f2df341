"""Finds the node at which a conversion goes wrong, and the smallest part of the graph that shows it."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx

from ...records.errors import StageError
from .cutting import cut, described, names_read
from .evaluating import TOLERANCE, evaluate
from .modules import module_path, node_label


class Fault(StageError):
    """A conversion fails at this node, or computes it wrongly."""

    def __init__(self, node: onnx.NodeProto, reason: str) -> None:
        self.node, self.reason = node, " ".join(reason.split())[:240].rstrip(".")
        super().__init__(f"cannot convert {node_label(node.op_type, node.name)}: {self.reason}")

    def to_dict(self) -> dict[str, str]:
        """The fault as a contract records it."""
        name = self.node.name
        return {"node": name, "op": self.node.op_type, "module": module_path(name), "reason": self.reason}


def differing(node: onnx.NodeProto, error: float) -> Fault:
    """The fault of a node whose result has this relative error."""
    amount = f"by {error:.3g} of its range" if np.isfinite(error) else "in shape, or is not finite"
    return Fault(node, f"its result differs from ONNX Runtime's {amount}")


def first_divergence(model: onnx.ModelProto, error_of: Callable[[str], float]) -> Fault | None:
    """The earliest wrong node on a path to a wrong output, or None. `error_of` gives a tensor's relative error.

    A wrong tensor that harms no output, as inside a fused op, is passed over.
    """
    suspects, first = {value.name for value in model.graph.output}, None
    for node in reversed(model.graph.node):
        if (error := max(map(error_of, suspects.intersection(node.output)), default=0)) > TOLERANCE:
            first = differing(node, error)
            suspects |= names_read(node)
    return first


def reproducer(
    model: onnx.ModelProto,
    example: list[np.ndarray],
    node: onnx.NodeProto,
    still_fails: Callable[[onnx.ModelProto, list[np.ndarray]], bool],
) -> tuple[onnx.ModelProto, Mapping[str, np.ndarray]]:
    """A model of the node and as few of its ancestors as show the fault, and inputs for that model.

    Ancestors may be needed because a layout is lost upstream of where that shows.
    """
    producers = {name: other for other in model.graph.node for name in other.output if name}
    values = evaluate(model, example, producers) | {v.name: x for v, x in zip(model.graph.input, example, strict=True)}
    outputs = described({name: values[name] for name in node.output if name})
    depth = 1
    while True:
        frontier = names_read(node)
        for _ in range(depth - 1):
            frontier = {earlier for name in frontier & producers.keys() for earlier in names_read(producers[name])}
        starts = {name: values[name] for name in sorted(frontier & producers.keys())}
        part = cut(model, described({n: x for n, x in starts.items() if len(producers[n].output) == 1}), outputs)
        inputs = {value.name: values[value.name] for value in part.graph.input}
        if not starts or still_fails(part, list(inputs.values())):
            return part, inputs
        depth += max(1, depth // 2)
