"""Activations as `x * gate(x)` from ops that map. The gate is rounded to 8 bits, so results can differ."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...compiler.tflite.equivalents import scalar
from ...compiler.tflite.flatbuffer import quantization
from ...compiler.tflite.rewriting import Chain, Rewrite

_GELU_SLOPE = 1.702  # x * sigmoid(1.702 x) stays within 0.021 of GELU


def hard_swish_as_product(chain: Chain, op: Any) -> None:
    source = op.inputs[0]
    lowest = np.iinfo(chain.graph.dtype(source)).min
    clamped, gate = (chain.like(source, grid=quantization(top / 255, lowest)) for top in (6, 1))
    clamp = schema.AddOptionsT(fusedActivationFunction=schema.ActivationFunctionType.RELU6)
    chain.emit("ADD", [source, scalar(chain, 3, source)], [clamped], clamp)
    chain.emit("MUL", [clamped, scalar(chain, 1 / 6, source)], [gate], schema.MulOptionsT())
    chain.emit("MUL", [source, gate], op.outputs, schema.MulOptionsT())


def gelu_as_sigmoid_product(chain: Chain, op: Any) -> None:
    graph, source = chain.graph, op.inputs[0]
    steeper = chain.like(source, grid=quantization(graph.scales(source) * _GELU_SLOPE, graph.zero_point(source)))
    gate = chain.like(source, grid=quantization(1 / 256, np.iinfo(graph.dtype(source)).min))  # LOGISTIC's fixed grid
    chain.emit("MUL", [source, scalar(chain, _GELU_SLOPE, source)], [steeper], schema.MulOptionsT())
    chain.emit("LOGISTIC", [steeper], [gate])
    chain.emit("MUL", [source, gate], op.outputs, schema.MulOptionsT())


APPROXIMATE: list[tuple[tuple[str, ...], Rewrite]] = [
    (("HARD_SWISH",), hard_swish_as_product),
    (("GELU",), gelu_as_sigmoid_product),
]
