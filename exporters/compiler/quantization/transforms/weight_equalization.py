"""Cross-layer equalization (Nagel et al., 2019), for weights that share one scale per tensor."""

from collections.abc import Iterator

import numpy as np

from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Activation
from ...ir.values import Value
from ...passes.base import graph_pass
from ..activations import only_reader

_ROUNDS = 3  # a convolution in two pairs is changed by each


@graph_pass(exact=False)
def equalize_weights(graph: Graph) -> bool:
    """Evens out the channels of neighbouring convolutions' weights. A ReLU commutes with the positive factors s.

    Before: CONV(w, b) ─ RELU ─ CONV(v)
    After:  CONV(w / s, b / s) ─ RELU ─ CONV(v * s)
    """
    pairs = list(_pairs(graph))
    for first, bias, second in pairs * _ROUNDS:
        before, after = first.weights.constant, second.weights.constant
        others = tuple(axis for axis in range(4) if axis != first.output_axis)
        written, read = np.abs(before).max(others), np.abs(after).max((0, 1, 2))
        # A dead channel has a bias but hardly any weights, and growing it would blow up its activations.
        alive = (written > 1e-5 * written.max()) & (read > 0)
        factors = np.sqrt(np.divide(written, read, out=np.ones_like(written), where=alive)).clip(0.01, None)
        first.weights.data, bias.data = before / np.expand_dims(factors, others), bias.constant / factors
        second.weights.data = after * factors
    return bool(pairs)


def _pairs(graph: Graph) -> Iterator[tuple[ops.Convolution, Value, ops.Convolution]]:
    consumers = graph.consumers()

    for first in graph.ops:
        if not isinstance(first, ops.Convolution) or first.activation not in (Activation.none, Activation.relu):
            continue
        second = only_reader(first.result, consumers, graph.outputs)
        while isinstance(second, ops.Pad | ops.MaxPool2D):
            second = only_reader(second.result, consumers, graph.outputs)
        if isinstance(second, ops.Convolution) and first.bias:
            is_own = all(v.is_constant and len(consumers[v]) == 1 for v in (first.weights, first.bias, second.weights))
            if is_own and first.result.shape[-1] == second.x.shape[-1] == second.weights.shape[-1]:
                yield first, first.bias, second
