"""Grouped CONV_2D, which older runtimes cannot parse, as ops that they can. For float and quantized models."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...records.devices import Change
from .flatbuffer import Graph, quantization
from .rewriting import Chain, apply

_CHANNELS = 3


def group_count(graph: Graph, op: Any) -> int:
    source, weights = graph.shape(op.inputs[0]), graph.shape(op.inputs[1])
    return source[-1] // weights[-1] if source and weights and weights[-1] else 1


def ungroup(graph: Graph) -> list[Change]:
    done = [*apply(graph, ["CONV_2D"], grouped_conv_as_depthwise), *apply(graph, ["CONV_2D"], split_grouped_conv)]
    if done:
        read = {*graph.main.outputs, *graph.consumers()}
        graph.main.operators = [op for op in graph.ops if graph.op_name(op) != "DEQUANTIZE" or op.outputs[0] in read]
    return done


def grouped_conv_as_depthwise(chain: Chain, op: Any) -> None:
    graph = chain.graph
    filters, *_, depth = graph.shape(op.inputs[1])
    if depth != 1 or not _can_ungroup(graph, op):
        return
    options = schema.DepthwiseConv2DOptionsT(depthMultiplier=filters // group_count(graph, op))
    for field in ("padding", "strideH", "strideW", "dilationHFactor", "dilationWFactor", "fusedActivationFunction"):
        setattr(options, field, getattr(op.builtinOptions, field))
    weights = _derive(chain, op.inputs[1], lambda value: value.transpose(3, 1, 2, 0), slice(None), _CHANNELS)
    chain.emit("DEPTHWISE_CONV_2D", [op.inputs[0], weights, *op.inputs[2:]], op.outputs, options)


def split_grouped_conv(chain: Chain, op: Any) -> None:
    graph = chain.graph
    if not _can_ungroup(graph, op):
        return
    source, output, groups = op.inputs[0], op.outputs[0], group_count(graph, op)
    filters, *_, depth = graph.shape(op.inputs[1])
    width = filters // groups
    parts = [chain.like(source, [*graph.shape(source)[:-1], depth]) for _ in range(groups)]
    chain.emit("SPLIT", [chain.constant(_CHANNELS), source], parts, schema.SplitOptionsT(numSplits=groups))
    results = []
    for group, part in enumerate(parts):
        rows = slice(group * width, (group + 1) * width)
        parameters = [-1 if tensor < 0 else _derive(chain, tensor, np.asarray, rows, 0) for tensor in op.inputs[1:]]
        result = chain.like(output, [*graph.shape(output)[:-1], width])
        results.append(chain.emit("CONV_2D", [part, *parameters], [result], copy.copy(op.builtinOptions)))
    chain.emit("CONCATENATION", results, [output], schema.ConcatenationOptionsT(axis=_CHANNELS))


def _can_ungroup(graph: Graph, op: Any) -> bool:
    if group_count(graph, op) <= 1:
        return False
    # A dynamic-range kernel quantizes its whole input at run time, so a part of that input would round differently.
    dynamic_range = graph.dtype(op.inputs[0]) == "float32" and graph.dtype(op.inputs[1]) != "float32"
    return not dynamic_range and all(_stored(graph, tensor) is not None for tensor in op.inputs[1:] if tensor >= 0)


def _stored(graph: Graph, tensor: int) -> int | None:
    """The constant behind a parameter: in a float16 model, it comes through a DEQUANTIZE."""
    if graph.is_constant(tensor):
        return tensor
    producer = graph.producers().get(tensor)
    if producer is not None and graph.op_name(producer) == "DEQUANTIZE" and graph.is_constant(producer.inputs[0]):
        return producer.inputs[0]
    return None


def _derive(chain: Chain, tensor: int, arrange: Callable[[np.ndarray], np.ndarray], rows: slice, axis: int) -> int:
    """A parameter for some of the output channels, which `arrange` moves to `axis`."""
    graph = chain.graph
    stored = _stored(graph, tensor)
    assert stored is not None
    scales, grid = graph.scales(stored), copy.deepcopy(graph.tensors[stored].quantization)
    if scales.size > 1:
        grid = quantization(scales[rows], np.broadcast_to(grid.zeroPoint, scales.shape)[rows], axis)
    derived = chain.constant(arrange(graph.constant(stored)[rows]), graph.dtype(stored), grid)
    if stored == tensor:
        return derived
    return chain.emit("DEQUANTIZE", [derived], [chain.like(tensor, graph.shape(derived))])
