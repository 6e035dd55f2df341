"""A model as layers: each a trained op, with the activations, pools and sums that follow it."""

import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..tflite.flatbuffer import Graph
from ..tflite.naming import module_of
from ..tflite.precision import WEIGHTED
from .activations import MOVERS, Readers
from .kernels import reals
from .stepping import Stepper
from .subset import Sample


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


def with_readers(graph: Graph, layer: Layer, consumers: Readers) -> list[Any]:
    """A layer's results stay unrounded only if whatever reads them is float too."""
    ops = list(layer.ops)
    for op in ops:  # grows as it goes, through ops that only pass values on
        if op in layer.ops or graph.op_name(op) in MOVERS:
            ops += [reader for tensor in op.outputs for reader in consumers[tensor] if reader not in ops]
    return ops


def rules_for(graph: Graph, ops: list[Any]) -> list[dict[str, str]]:
    """Rules that keep these in float."""
    modules = {module_of(graph, op) or "" for op in graph.ops}
    rules = []
    for op in ops:
        module = module_of(graph, op) or ""
        is_leaf = module and not any(other.startswith(f"{module}.") for other in modules)
        pattern = re.sub(r"([*?[])", r"[\1]", module)
        rules.append({"module": pattern} if is_leaf else {"module": pattern, "op": graph.op_name(op)})
    return [rule for position, rule in enumerate(rules) if rule not in rules[:position]]


def each_rounded_alone(
    graph: Graph, quantized: Graph, layers: list[Layer], samples: list[Sample]
) -> Iterator[list[list[np.ndarray]]]:
    """For each layer, each sample's outputs when only that layer rounds, as it does in the quantized model."""
    twins = {op.outputs[0]: op for op in quantized.ops}
    stepper = Stepper(graph := graph.copy(), samples)
    positions = {op.outputs[0]: position for position, op in enumerate(graph.ops)}
    for layer in layers:
        own, tensors, buffers = {op.outputs[0] for op in layer.ops}, len(graph.tensors), len(graph.model.buffers)
        stepper.advance(start := positions[layer.ops[0].outputs[0]])
        ops = [
            new
            for op in graph.ops[start:]
            for new in (_rounding(graph, op, quantized, twins.get(op.outputs[0], op)) if op.outputs[0] in own else [op])
        ]
        values = stepper.run(ops, set(graph.main.outputs))
        del graph.tensors[tensors:], graph.model.buffers[buffers:]
        yield [list(sample) for sample in zip(*(values[tensor] for tensor in graph.main.outputs), strict=True)]


def _rounding(graph: Graph, op: Any, quantized: Graph, twin: Any) -> list[Any]:
    """The ops that take its place. They add tensors to the graph, but leave its ops alone."""
    stand_in, after = copy.copy(op), []
    stand_in.inputs, stand_in.outputs = list(op.inputs), list(op.outputs)
    for position, (tensor, stored) in enumerate(zip(op.inputs, twin.inputs, strict=True)):
        is_stored = tensor in reals(graph, op.inputs) and graph.is_constant(tensor) and quantized.is_constant(stored)
        if is_stored and quantized.dtype(stored) == "int8":
            axis, rank = quantized.tensors[stored].quantization.quantizedDimension, len(graph.shape(tensor))
            scales = quantized.scales(stored).reshape([-1 if other == axis else 1 for other in range(rank)])
            stand_in.inputs[position] = graph.add_tensor("rounded", graph.shape(tensor), "float32")
            steps = quantized.constant(stored).astype(np.float32) - quantized.zero_point(stored)
            graph.set_constant(stand_in.inputs[position], steps * scales)
    for position, tensor in enumerate(op.outputs):
        if graph.dtype(tensor) == "float32" and quantized.dtype(tensor) == "int8":
            exact = stand_in.outputs[position] = graph.add_tensor("exact", graph.shape(tensor), "float32")
            stored = graph.add_tensor("stored", graph.shape(tensor), "int8", quantized.tensors[tensor].quantization)
            after += [graph.new_op("QUANTIZE", [exact], [stored]), graph.new_op("DEQUANTIZE", [stored], [tensor], 2)]
    return [stand_in, *after]
