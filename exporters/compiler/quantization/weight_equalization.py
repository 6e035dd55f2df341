"""Cross-layer equalization (Nagel et al., 2019), for weights that share one scale per tensor.

A ReLU commutes with a positive factor, so a channel can be shrunk in one convolution and grown in the next without
changing the result. Factors that even out the channels let small weights keep their precision.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..tflite.flatbuffer import Graph

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_COMMUTING = (schema.ActivationFunctionType.NONE, schema.ActivationFunctionType.RELU)
_PASSES = 3  # a convolution in two pairs is changed by each


def equalize(graph: Graph) -> None:
    for first, second in list(_pairs(graph)) * _PASSES:
        before, after = graph.constant(first.inputs[1]), graph.constant(second.inputs[1])
        is_depthwise = graph.op_name(first) == "DEPTHWISE_CONV_2D"
        written, read = np.abs(before).max((0, 1, 2) if is_depthwise else (1, 2, 3)), np.abs(after).max((0, 1, 2))
        # A dead channel has a bias but hardly any weights, and growing it would blow up its activations.
        alive = (written > 1e-5 * written.max()) & (read > 0)
        factors = np.sqrt(np.divide(written, read, out=np.ones_like(written), where=alive)).clip(0.01, None)
        graph.set_constant(first.inputs[1], before / (factors if is_depthwise else factors[:, None, None, None]))
        graph.set_constant(first.inputs[2], graph.constant(first.inputs[2]) / factors)
        graph.set_constant(second.inputs[1], after * factors)


def _pairs(graph: Graph) -> Iterator[tuple[Any, Any]]:
    consumers = graph.consumers()

    def only_reader(op: Any) -> Any:
        readers = consumers[op.outputs[0]]
        return readers[0] if len(readers) == 1 and op.outputs[0] not in graph.main.outputs else None

    def is_own(tensor: int) -> bool:
        return tensor >= 0 and graph.is_constant(tensor) and len(consumers[tensor]) == 1

    for first in graph.ops:
        if graph.op_name(first) not in _CONVOLUTIONS or first.builtinOptions.fusedActivationFunction not in _COMMUTING:
            continue
        second = only_reader(first)
        while second and graph.op_name(second) in ("PAD", "MAX_POOL_2D"):
            second = only_reader(second)
        if not second or graph.op_name(second) not in _CONVOLUTIONS:
            continue
        has_own_weights = len(first.inputs) == 3 and all(map(is_own, (*first.inputs[1:], second.inputs[1])))
        if (
            has_own_weights
            and graph.shape(first.outputs[0])[-1]
            == graph.shape(second.inputs[0])[-1]
            == graph.shape(second.inputs[1])[-1]
        ):
            yield first, second
