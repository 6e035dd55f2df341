"""A model as layers: each a trained op, with the activations, pools and sums that follow it."""

import copy
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..tflite.flatbuffer import Graph, quantization
from ..tflite.naming import module_of
from ..tflite.precision import WEIGHTED
from .activations import MOVERS


@dataclass
class Layer:
    name: str
    ops: list[Any] = field(default_factory=list)


def find_layers(graph: Graph) -> list[Layer]:
    """In the order of their first ops."""
    layers: list[Layer] = []
    owner: dict[int, int] = {}
    for op in graph.ops:
        earlier = [owner[tensor] for tensor in op.inputs if tensor in owner]
        if graph.op_name(op) in WEIGHTED or not earlier:
            layers.append(Layer(module_of(graph, op) or graph.name(op.outputs[0])))
            earlier = [len(layers) - 1]
        layers[max(earlier)].ops.append(op)
        owner |= dict.fromkeys(op.outputs, max(earlier))
    return layers


def rules_for(graph: Graph, layer: Layer) -> list[dict[str, str]]:
    """Rules that keep a layer in float. Its results stay unrounded only if whatever reads them is float too."""
    consumers, ops = graph.consumers(), list(layer.ops)
    for op in ops:  # grows as it goes, through ops that only pass values on
        if op in layer.ops or graph.op_name(op) in MOVERS:
            ops += [reader for tensor in op.outputs for reader in consumers[tensor] if reader not in ops]
    modules = {module_of(graph, op) or "" for op in graph.ops}
    rules = []
    for op in ops:
        module = module_of(graph, op) or ""
        is_leaf = module and not any(other.startswith(f"{module}.") for other in modules)
        pattern = re.sub(r"([*?[])", r"[\1]", module)
        rules.append({"module": pattern} if is_leaf else {"module": pattern, "op": graph.op_name(op)})
    return [rule for position, rule in enumerate(rules) if rule not in rules[:position]]


class Simulator:
    """Makes float ops round as their twins in the quantized model do."""

    def __init__(self, graph: Graph, quantized: Graph) -> None:
        self._graph, self._quantized = graph, quantized
        self._twins = {quantized.name(i): i for i in range(len(quantized.tensors)) if len(quantized.scales(i))}
        for op in quantized.ops:
            if quantized.op_name(op) == "DEQUANTIZE":
                self._twins.setdefault(quantized.name(op.outputs[0]), op.inputs[0])

    def scale(self, tensor: int) -> float | None:
        twin = self._twins.get(self._graph.name(tensor))
        return None if twin is None else float(self._quantized.scales(twin).max())

    def rounded(self, op: Any) -> list[Any]:
        """The ops that take its place. They add tensors to the graph, but leave its ops alone."""
        graph, quantized, stand_in, after = self._graph, self._quantized, copy.copy(op), []
        stand_in.inputs, stand_in.outputs = list(op.inputs), list(op.outputs)
        for position, tensor in enumerate(op.inputs):
            twin = self._twins.get(graph.name(tensor)) if tensor >= 0 and graph.is_constant(tensor) else None
            if twin is not None and quantized.dtype(twin) == "int8" and quantized.shape(twin) == graph.shape(tensor):
                axis = quantized.tensors[twin].quantization.quantizedDimension
                scales = quantized.scales(twin).reshape(
                    [-1 if a == axis else 1 for a in range(len(graph.shape(tensor)))]
                )
                stand_in.inputs[position] = graph.add_tensor("rounded", graph.shape(tensor), "float32")
                steps = quantized.constant(twin).astype(np.float32) - quantized.zero_point(twin)
                graph.set_constant(stand_in.inputs[position], steps * scales)
        for position, tensor in enumerate(op.outputs):
            if (twin := self._twins.get(graph.name(tensor))) is not None:
                zero = quantized.zero_point(twin) - 128 * (quantized.dtype(twin) == "uint8")
                exact = stand_in.outputs[position] = graph.add_tensor("exact", graph.shape(tensor), "float32")
                stored = graph.add_tensor(
                    "stored", graph.shape(tensor), "int8", quantization(quantized.scales(twin), zero)
                )
                after += [
                    graph.new_op("QUANTIZE", [exact], [stored]),
                    graph.new_op("DEQUANTIZE", [stored], [tensor], 2),
                ]
        return [stand_in, *after]
