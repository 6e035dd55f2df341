"""Finds the activation function that reads each tensor. A range need not hold what that function cannot tell apart."""

import math
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...inference.decoding.activations import sigmoid
from ...records.contract import Contract, Role, Tensor
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Activation, Op
from ..ir.values import Value
from .kernels import passes_values_on
from .regions import tail

Consumers = Mapping[Value, list[Op]]


@dataclass(frozen=True)
class Response:
    """How the next op, or the host, responds to a tensor's values."""

    function: Callable[[np.ndarray], np.ndarray]
    low: float = -math.inf  # beyond these, the result no longer changes by a step of 8 bits
    high: float = math.inf
    keeps_low: bool = False  # clipping above `low` would turn near-zero results into a bias, so no method may
    headroom: float | None = None  # where rare values matter most: they are never clipped, and get this to spare
    bounds_are_exact: bool = False  # the range is just these, unless much lies outside them


IDENTITY = Response(lambda x: x)
UNCLIPPED = Response(lambda x: x, headroom=0)  # a clipped result loses the very values that win
SILU = Response(lambda x: x * sigmoid(x), -5.5, keeps_low=True)
RESPONSES: dict[type[Op], Response] = {
    ops.Logistic: Response(sigmoid, -6.3, 6.3),
    ops.Tanh: Response(np.tanh, -4, 4),
    ops.Relu: Response(lambda x: np.maximum(x, 0), 0),
    ops.Relu6: Response(lambda x: np.clip(x, 0, 6), 0, 6),
    ops.HardSwish: Response(lambda x: x * np.clip(x + 3, 0, 6) / 6, -3, keeps_low=True),
    ops.Gelu: Response(lambda x: x * sigmoid(1.702 * x), -3.5, keeps_low=True),
    ops.Rsqrt: UNCLIPPED,
}
_SCORE = Response(sigmoid, -8, 8, headroom=1)
# With the scale of TFLite's sigmoid, so that scores join the coordinates without being rounded again.
_UNIT = Response(lambda x: np.clip(x, 0, 1), 0, 255 / 256, bounds_are_exact=True)
_HARD_GATE = Response(lambda x: np.clip(x + 3, 0, 6), -3, 3)
_SCALED_GATED = replace(IDENTITY, keeps_low=True)


def find_responses(graph: Graph, contract: Contract | None = None) -> dict[Value, Response]:
    """For each computed tensor, the function that all its values go through next, in the graph or on the host."""
    consumers, decoding = graph.consumers(), tail(graph)
    found = dict.fromkeys(graph.outputs, UNCLIPPED)
    if contract:
        found = {value: _on_the_host(t, contract) for value, t in zip(found, contract.outputs, strict=False)}

    def through(op: Op, output: Value) -> Response:
        if passes_values_on(op):
            return found[output]
        if op.result in decoding:
            return _SCORE if isinstance(op, ops.Logistic) else RESPONSES.get(type(op), UNCLIPPED)
        return _HARD_GATE if _is_hard_gate(op) else RESPONSES.get(type(op), IDENTITY)

    for value in reversed([value for op in graph.ops for value in op.outputs]):
        if value in found:
            found[value] = UNCLIPPED if consumers[value] else found[value]
        elif gated := self_gate(value, consumers):
            found[value] = gated.response if gated.gain is None else _SCALED_GATED
        else:
            uses = {through(op, output) for op in consumers[value] for output in op.outputs}
            found[value] = uses.pop() if len(uses) == 1 else _any_of(uses)
    return found


def _any_of(uses: set[Response]) -> Response:
    """The response of several readers, such as the gates of a recurrent cell, which read their parts of one sum."""
    if not uses or not all(math.isfinite(use.high - use.low) and not use.bounds_are_exact for use in uses):
        return IDENTITY
    low, high = min(use.low for use in uses), max(use.high for use in uses)
    return Response(lambda x: np.clip(x, low, high), low, high)


@dataclass(frozen=True)
class SelfGate:
    """x times a function of x, as SiLU and hard-swish are. After equalizing, the function reads x times a gain."""

    gate: Op  # it computes the function
    response: Response
    gain: np.ndarray | None


def only_reader(value: Value, consumers: Consumers, outputs: Container[Value] = ()) -> Op | None:
    """The op that reads the value, if there is just one and the value is none of these outputs."""
    return consumers[value][0] if len(consumers[value]) == 1 and value not in outputs else None


def self_gate(x: Value, consumers: Consumers) -> SelfGate | None:
    """The SiLU or hard-swish that reads x, if nothing else does."""
    if len(consumers[x]) != 2:
        return None
    gate, product = consumers[x]
    if (gain := _channel_gain(gate, x)) is not None and len(consumers[gate.result]) == 1:
        (gate,) = consumers[gate.result]
    if not isinstance(product, ops.Mul) or set(product.inputs) != {x, gate.result} or len(consumers[gate.result]) != 1:
        return None
    if isinstance(gate, ops.Logistic):
        return SelfGate(gate, SILU, gain)
    return SelfGate(gate, RESPONSES[ops.HardSwish], gain) if _is_hard_gate(gate) else None


def channel_bounds(graph: Graph) -> dict[Value, tuple[np.ndarray, np.ndarray]]:
    """For tensors whose channels get gains on their way to an activation function: where each channel saturates it."""
    consumers, found, bounds = graph.consumers(), find_responses(graph), {}
    for value in found:
        gain, readers = None, consumers[value]
        if gated := self_gate(value, consumers):
            gain, response = gated.gain, gated.response
        elif len(readers) == 1 and value not in graph.outputs:
            gain, response = _channel_gain(readers[0], value), found[readers[0].result]
        if gain is not None and math.isfinite(response.low):
            bounds[value] = np.float32(response.low) / gain, np.float32(response.high) / gain
    return bounds


def _channel_gain(op: Op, x: Value) -> np.ndarray | None:
    if not isinstance(op, ops.Mul) or op.x != x or op.activation or (gain := op.y.data) is None:
        return None
    return gain if gain.dtype == np.float32 and list(gain.shape) == x.shape[-1:] != [] and gain.min() > 0 else None


def _is_hard_gate(op: Op) -> bool:
    return isinstance(op, ops.Add) and op.activation == Activation.relu6 and bool(np.all(op.y.data == 3))


def _on_the_host(output: Tensor, contract: Contract) -> Response:
    kinds = {group.kind for group in output.groups}
    is_one_logit = output.role_is_stated and output.role == Role.logits and output.shape[-1:] == [1]
    if kinds == {"logit"} or is_one_logit:  # a sigmoid reads it, since a softmax needs several
        return _SCORE
    return _UNIT if contract.coordinates == "normalized" and kinds == {"coordinates", "probability"} else UNCLIPPED
