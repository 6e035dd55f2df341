"""What reads a tensor, where that makes some of its values interchangeable."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...inference.decoding.activations import sigmoid
from ...records.contract import Contract, Tensor
from ..tflite.flatbuffer import Graph
from .rules import tail

# Ops whose output holds nothing but values of their inputs.
MOVERS = {
    *("RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "CONCATENATION", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V"),
    *("PAD", "RESIZE_NEAREST_NEIGHBOR", "MAX_POOL_2D", "PACK", "UNPACK", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
}


@dataclass(frozen=True)
class Activation:
    function: Callable[[np.ndarray], np.ndarray]
    low: float = -math.inf  # beyond these, the result no longer changes by a step of 8 bits
    high: float = math.inf
    keeps_low: bool = False  # clipping above `low` would turn near-zero results into a bias, so no method may
    headroom: float | None = None  # where rare values matter most: they are never clipped, and get this to spare
    bounds_are_exact: bool = False  # the range is just these, unless much lies outside them


IDENTITY = Activation(lambda x: x)
_RESULT = Activation(lambda x: x, headroom=0)  # a clipped result loses the very values that win
_SILU = Activation(lambda x: x * sigmoid(x), -5.5, keeps_low=True)
_SIGMOID = Activation(sigmoid, -6.3, 6.3)
_SCORE = Activation(sigmoid, -8, 8, headroom=1)
# On the grid of TFLite's sigmoid, so that scores join the coordinates without being rounded again.
_UNIT = Activation(lambda x: np.clip(x, 0, 1), 0, 255 / 256, bounds_are_exact=True)
_BY_OP = {
    "LOGISTIC": _SIGMOID,
    "TANH": Activation(np.tanh, -4, 4),
    "RELU": Activation(lambda x: np.maximum(x, 0), 0),
    "RELU6": Activation(lambda x: np.clip(x, 0, 6), 0, 6),
    "HARD_SWISH": Activation(lambda x: x * np.clip(x + 3, 0, 6) / 6, -3, keeps_low=True),
    "GELU": Activation(lambda x: x * sigmoid(1.702 * x), -3.5, keeps_low=True),
}


def find_activations(graph: Graph, contract: Contract) -> dict[int, Activation]:
    """For each tensor, the function that all its values go through next, in the graph or on the host."""
    consumers, decoding = graph.consumers(), tail(graph)
    found = {index: _on_the_host(t, contract) for index, t in zip(graph.main.outputs, contract.outputs, strict=True)}

    def through(op: Any, output: int) -> Activation:
        name = graph.op_name(op)
        if name in MOVERS:
            return found[output]
        if graph.name(output) in decoding:
            return _SCORE if name == "LOGISTIC" else _BY_OP.get(name, _RESULT)
        return _BY_OP.get(name, IDENTITY)

    for tensor in reversed([tensor for op in graph.ops for tensor in op.outputs]):
        readers = consumers[tensor]
        if tensor in found:
            found[tensor] = _RESULT if readers else found[tensor]
        elif _is_silu(graph, tensor, consumers):
            found[tensor] = _SILU
        else:
            uses = {through(op, output) for op in readers for output in op.outputs}
            found[tensor] = uses.pop() if len(uses) == 1 else IDENTITY
    return found


def _is_silu(graph: Graph, tensor: int, consumers: dict[int, list[Any]]) -> bool:
    readers = {graph.op_name(op): op for op in consumers[tensor]}
    if len(consumers[tensor]) != 2 or readers.keys() != {"LOGISTIC", "MUL"}:
        return False
    (gate,) = readers["LOGISTIC"].outputs
    return set(readers["MUL"].inputs) == {tensor, gate} and len(consumers[gate]) == 1


def _on_the_host(output: Tensor, contract: Contract) -> Activation:
    kinds = {group.kind for group in output.groups}
    if kinds == {"logit"}:
        return _SCORE
    is_unit = contract.coordinates == "normalized" and kinds == {"coordinates", "probability"}
    return _UNIT if is_unit else _RESULT
