"""What reads a tensor, where that makes some of its values interchangeable."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...inference.decoding.activations import sigmoid
from ...records.contract import Contract, Tensor
from ..tflite.flatbuffer import Graph
from .regions import tail

# Ops whose output holds nothing but values of their inputs.
MOVERS = {
    *("RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "CONCATENATION", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V"),
    *("PAD", "RESIZE_NEAREST_NEIGHBOR", "MAX_POOL_2D", "PACK", "UNPACK", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH"),
}
Readers = dict[int, list[Any]]


@dataclass(frozen=True)
class Activation:
    function: Callable[[np.ndarray], np.ndarray]
    low: float = -math.inf  # beyond these, the result no longer changes by a step of 8 bits
    high: float = math.inf
    keeps_low: bool = False  # clipping above `low` would turn near-zero results into a bias, so no method may
    headroom: float | None = None  # where rare values matter most: they are never clipped, and get this to spare
    bounds_are_exact: bool = False  # the range is just these, unless much lies outside them


IDENTITY = Activation(lambda x: x)
RESULT = Activation(lambda x: x, headroom=0)  # a clipped result loses the very values that win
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
    "RSQRT": RESULT,
}
_HARD_GATE = Activation(lambda x: np.clip(x + 3, 0, 6), -3, 3)
_SCALED_GATED = replace(IDENTITY, keeps_low=True)


def find_activations(graph: Graph, contract: Contract | None = None) -> dict[int, Activation]:
    """For each tensor, the function that all its values go through next, in the graph or on the host."""
    consumers, decoding = graph.consumers(), tail(graph)
    found = dict.fromkeys(graph.main.outputs, RESULT)
    if contract:
        found = {index: _on_the_host(t, contract) for index, t in zip(found, contract.outputs, strict=False)}

    def through(op: Any, output: int) -> Activation:
        name = graph.op_name(op)
        if name in MOVERS:
            return found[output]
        if op.outputs[0] in decoding:
            return _SCORE if name == "LOGISTIC" else _BY_OP.get(name, RESULT)
        return _HARD_GATE if _is_hard_gate(graph, op) else _BY_OP.get(name, IDENTITY)

    for tensor in reversed([tensor for op in graph.ops for tensor in op.outputs]):
        readers = consumers[tensor]
        if tensor in found:
            found[tensor] = RESULT if readers else found[tensor]
        elif gated := self_gate(graph, tensor, consumers):
            found[tensor] = gated.activation if gated.gain is None else _SCALED_GATED
        else:
            uses = {through(op, output) for op in readers for output in op.outputs}
            found[tensor] = uses.pop() if len(uses) == 1 else _any_of(uses)
    return found


def _any_of(uses: set[Activation]) -> Activation:
    """As the gates of a recurrent cell read their parts of one sum."""
    if not uses or not all(math.isfinite(use.high - use.low) and not use.bounds_are_exact for use in uses):
        return IDENTITY
    low, high = min(use.low for use in uses), max(use.high for use in uses)
    return Activation(lambda x: np.clip(x, low, high), low, high)


@dataclass(frozen=True)
class SelfGate:
    """x times a function of x, as SiLU and hard-swish are. After equalizing, the function reads x times a gain."""

    gate: Any  # the op that computes the function
    activation: Activation
    gain: np.ndarray | None


def self_gate(graph: Graph, tensor: int, consumers: Readers) -> SelfGate | None:
    if len(consumers[tensor]) != 2:
        return None
    gate, product = consumers[tensor]
    if (gain := _channel_gain(graph, gate, tensor)) is not None and len(consumers[gate.outputs[0]]) == 1:
        (gate,) = consumers[gate.outputs[0]]
    is_product = graph.op_name(product) == "MUL" and set(product.inputs) == {tensor, gate.outputs[0]}
    if not is_product or len(consumers[gate.outputs[0]]) != 1:
        return None
    if graph.op_name(gate) == "LOGISTIC":
        return SelfGate(gate, _SILU, gain)
    return SelfGate(gate, _BY_OP["HARD_SWISH"], gain) if _is_hard_gate(graph, gate) else None


def channel_bounds(graph: Graph) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """For tensors whose channels were scaled apart on their way to an activation: where that stops caring."""
    consumers, found, bounds = graph.consumers(), find_activations(graph), {}
    for tensor in found:
        gain, readers = None, consumers[tensor]
        if gated := self_gate(graph, tensor, consumers):
            gain, activation = gated.gain, gated.activation
        elif len(readers) == 1 and tensor not in graph.main.outputs:
            gain, activation = _channel_gain(graph, readers[0], tensor), found[readers[0].outputs[0]]
        if gain is not None and math.isfinite(activation.low):
            bounds[tensor] = np.float32(activation.low) / gain, np.float32(activation.high) / gain
    return bounds


def _channel_gain(graph: Graph, op: Any, tensor: int) -> np.ndarray | None:
    if graph.op_name(op) != "MUL" or op.inputs[0] != tensor or not graph.is_constant(op.inputs[1]):
        return None
    gain = graph.constant(op.inputs[1])
    is_plain = gain.dtype == np.float32 and not op.builtinOptions.fusedActivationFunction
    return gain if is_plain and gain.ndim == 1 and gain.size == graph.shape(tensor)[-1] and gain.min() > 0 else None


def _is_hard_gate(graph: Graph, op: Any) -> bool:
    return (
        graph.op_name(op) == "ADD"
        and op.builtinOptions.fusedActivationFunction == schema.ActivationFunctionType.RELU6
        and graph.is_constant(op.inputs[1])
        and bool((graph.constant(op.inputs[1]) == 3).all())
    )


def _on_the_host(output: Tensor, contract: Contract) -> Activation:
    kinds = {group.kind for group in output.groups}
    if kinds == {"logit"}:
        return _SCORE
    is_unit = contract.coordinates == "normalized" and kinds == {"coordinates", "probability"}
    return _UNIT if is_unit else RESULT
