"""Walks a graph, gives each op to the function that writes its ONNX form, and quantizes the results."""

import functools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....records.errors import StageError
from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Op
from ...ir.values import Value
from .network import Network, value_info
from .views import View, saturates_within


class Scope(dict[Value, View]):
    """The view of each value of one graph."""

    def __init__(self, net: Network, graph: Graph) -> None:
        self.net, self.producers = net, graph.producers()

    def __missing__(self, value: Value) -> View:
        self[value] = replace(self.view(value, value.constant), quantization=value.quantization)
        return self[value]

    def view(self, value: Value, source: str | np.ndarray, order: Sequence[int] = ()) -> View:
        """A view of an ONNX tensor that holds this value's real numbers, with its axes in this order or in its own."""
        return View.of(self.net, source, value.shape, real_type(value), order)


def real_type(value: Value) -> str:
    """The type of the numbers that a value stands for."""
    return "float32" if value.quantization else value.dtype


@functools.singledispatch
def translate(op: Op, scope: Scope) -> View | list[View]:
    """Writes an op's ONNX form, and returns its results. Each form is registered for the classes that it takes.

    The caller applies a fused activation, quantizes each result, and reshapes it to the shape that the graph has.
    """
    raise NotImplementedError("edgebake has no ONNX form for that op")


def translate_graph(graph: Graph, net: Network, inputs: Sequence[View]) -> list[View]:
    """Writes all of a graph's ops, and returns its outputs. An input that is not yet quantized is given as floats."""
    scope = Scope(net, graph)
    for value, given in zip(graph.inputs, inputs, strict=True):
        net.prefix = value.name
        scope[value] = given.cast(real_type(value)).quantized(value.quantization).reshaped(value.shape)
    for op in graph.ops:
        net.prefix = op.result.name
        try:
            results = translate(op, scope)
            for value, result in zip(op.outputs, results if isinstance(results, list) else [results], strict=True):
                scope[value] = _activated(op, result).quantized(value.quantization).reshaped(value.shape)
        except NotImplementedError as reason:
            raise StageError(
                f"The {op.name} at {op.result.name} cannot be written as ONNX: {reason}. Change that part of "
                "the model, cut it off with model.outputs, or build only TFLite targets."
            ) from reason
    return [scope[value] for value in graph.outputs]


def _activated(op: Op, result: View) -> View:
    """Applies the fused activation, unless the result's quantization clips as much.

    A quantized result is rounded before it is clipped, which gives the same integers. ONNX Runtime computes a layer
    in float unless a QuantizeLinear follows it directly.
    """
    if not op.activation:
        return result
    if not (clip := ops.CLIPS.get(op.activation)):
        raise NotImplementedError(f"{op.activation.name.upper()} is fused into it")
    quantization = op.result.quantization
    if quantization and saturates_within(quantization, clip.bounds):
        return result
    return result.quantized(quantization).clipped(clip.bounds)


@translate.register
def _while(op: ops.While, scope: Scope) -> list[View]:
    """TFLite asks before each turn whether to go on, and ONNX before the first and after each."""
    net, carried = scope.net, [scope[value] for value in op.inputs]
    body = Network(net.opset, net.dialect, net.taken, net.prefix)
    kinds = [("bool", []), *((x.dtype, x.shape) for x in carried)]
    inputs = [value_info(body.new_name("before"), *kind) for kind in (("int64", []), *kinds)]
    before = [View.of(body, info.name, x.shape, x.dtype) for info, x in zip(inputs[2:], carried, strict=True)]
    after = translate_graph(op.body, body, before)
    results = [x.read_plain() for x in (translate_graph(op.condition, body, after)[0].reshaped([]), *after)]
    turn = body.finish(inputs, [value_info(body.new_name("after"), *kind) for kind in kinds], results)
    starts = translate_graph(op.condition, net, carried)[0].reshaped([]).read()
    finals = net.node_with(len(carried), "Loop", "", starts, *(x.read_plain() for x in carried), body=turn)
    return list(map(scope.view, op.outputs, finals))
