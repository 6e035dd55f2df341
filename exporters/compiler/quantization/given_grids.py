"""The grids that a model brings with it: an already quantized one's, and those of 8-bit inputs and outputs.

In the float file they are ops that round and cast. Here those ops go, and their grids become the tensors' ranges.
"""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..tflite.flatbuffer import Graph
from .grids import Range
from .ranges import is_copy

_BYTES = ("int8", "uint8")
_ROUNDING = ("CAST", "MAXIMUM", "MINIMUM", "ROUND")  # what storing a result on its grid does anyway


def is_quantized_already(graph: Graph) -> bool:
    return any(graph.op_name(op) == "QUANTIZE" for op in graph.ops)


def adopt_grids(graph: Graph) -> dict[int, Range]:
    """Changes the graph. Tensors keep their indices."""
    fixed = _from_inputs(graph) | _from_outputs(graph) | _from_pairs(graph)
    consumers = graph.consumers()
    for op in reversed(graph.ops):
        if is_copy(graph, op) and op.outputs[0] in fixed and len(consumers[op.inputs[0]]) == 1:
            fixed.setdefault(op.inputs[0], fixed[op.outputs[0]])
    for op in graph.ops:
        if is_copy(graph, op) and op.inputs[0] in fixed:
            fixed[op.outputs[0]] = fixed[op.inputs[0]]
    return fixed


def _limits(dtype: str) -> Range:
    return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)


def _bypass(graph: Graph, op: Any) -> None:
    graph.ops.remove(op)
    for holder in graph.ops:
        holder.inputs = [op.inputs[0] if tensor == op.outputs[0] else tensor for tensor in holder.inputs]
    graph.main.outputs = [op.inputs[0] if tensor == op.outputs[0] else tensor for tensor in graph.main.outputs]


def _gain_and_shift(graph: Graph, op: Any) -> tuple[float, float] | None:
    """Of an op that scales or shifts every element alike, and does nothing else."""
    if graph.op_name(op) not in ("ADD", "SUB", "MUL") or op.builtinOptions.fusedActivationFunction:
        return None
    if not graph.is_constant(op.inputs[1]) or (value := graph.constant(op.inputs[1])).size != 1:
        return None
    number = value.item()
    return {"ADD": (1.0, number), "SUB": (1.0, -number), "MUL": (number, 0.0)}[graph.op_name(op)]


def _from_pairs(graph: Graph) -> dict[int, Range]:
    fixed: dict[int, Range] = {}
    for op in [op for op in graph.ops if graph.op_name(op) == "QUANTIZE"]:
        consumers, stored = graph.consumers(), op.outputs[0]
        low, high = (
            float(graph.scales(stored)[0]) * (end - graph.zero_point(stored)) for end in _limits(graph.dtype(stored))
        )
        fixed |= {reader.outputs[0]: (low, high) for reader in consumers[stored]}
        if len(consumers[op.inputs[0]]) == 1:  # otherwise the others would read it clipped
            fixed[op.inputs[0]] = low, high
            for each in (op, *consumers[stored]):
                _bypass(graph, each)
    return fixed


def _from_inputs(graph: Graph) -> dict[int, Range]:
    """Bytes that are only cast become a quantized input with a scale of 1."""
    fixed = {}
    for first in (tensor for tensor in graph.main.inputs if graph.dtype(tensor) in _BYTES):
        chain, consumers = [first], graph.consumers()
        while len(readers := consumers[chain[-1]]) == 1 and is_copy(graph, readers[0]):
            chain.append(readers[0].outputs[0])
        is_cast = [(graph.op_name(op), graph.dtype(op.outputs[0])) for op in readers] == [("CAST", "float32")]
        if not is_cast or set(chain) & set(graph.main.outputs):
            continue
        low, high = _limits(graph.dtype(first))
        for tensor in chain:
            fixed[tensor], graph.tensors[tensor].type = (low, high), schema.TensorType.FLOAT32
        last = readers[0].outputs[0]
        _bypass(graph, readers[0])
        # Scaling and shifting lose nothing if each result has the grid that follows from the last, and that holds zero.
        while len(readers := consumers[last]) == 1 and (affine := _gain_and_shift(graph, readers[0])):
            low, high = sorted(end * affine[0] + affine[1] for end in (low, high))
            last = readers[0].outputs[0]
            fixed[last] = min(low, 0), max(high, 0)
    return fixed


def _from_outputs(graph: Graph) -> dict[int, Range]:
    """Likewise for an output that is rounded, shifted, clamped and cast to bytes."""
    fixed = {}
    for output in [tensor for tensor in graph.main.outputs if graph.dtype(tensor) in _BYTES]:
        producers, consumers = graph.producers(), graph.consumers()
        chain, tensor = list[Any](), output
        while (op := producers.get(tensor)) and len(consumers[tensor]) == bool(chain):
            if not (is_copy(graph, op) or _gain_and_shift(graph, op) or graph.op_name(op) in _ROUNDING):
                break
            chain.append(op)
            tensor = op.inputs[0]
            if graph.op_name(op) == "ROUND":
                break
        names = list(map(graph.op_name, chain))
        if names[-1:] != ["ROUND"] or names.count("CAST") != 1 or len(consumers[tensor]) != 1:
            continue
        low, high = _limits(graph.dtype(output))
        clamps = [op for op in chain if graph.op_name(op) in ("MAXIMUM", "MINIMUM")]
        if not all(
            graph.is_constant(op.inputs[1]) and np.isin(graph.constant(op.inputs[1]), (low, high)).all()
            for op in clamps
        ):
            continue
        for op in chain:
            fixed[op.outputs[0]], graph.tensors[op.outputs[0]].type = (low, high), schema.TensorType.FLOAT32
            gain, shift = _gain_and_shift(graph, op) or (1, 0)
            low, high = sorted((end - shift) / gain for end in (low, high))
            if graph.op_name(op) in _ROUNDING:
                _bypass(graph, op)
        fixed[tensor] = low, high
    return fixed
