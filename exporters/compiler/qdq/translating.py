"""Walks a TFLite graph, and puts each op's results on their grids."""

import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ...records.errors import StageError
from ..tflite.clips import CLIPS, fused_activation
from ..tflite.flatbuffer import Graph
from . import elementwise, layers, loops, movement, reductions
from .network import Grid, Network
from .operation import Op
from .views import View, as_activation

OPS = elementwise.OPS | layers.OPS | loops.OPS | movement.OPS | reductions.OPS
_USUAL_OPSET, _OPSET_FOR_INT16 = 17, 21
_LATER_OPSETS = {"BITWISE_XOR": 18, "UNSORTED_SEGMENT_MAX": 18, "UNSORTED_SEGMENT_MIN": 18, "GELU": 20}


def opset_for(graph: Graph) -> int:
    """NPU toolchains lag behind, so it is no later than the ops need."""
    parts = list(_subgraphs(graph))
    if any(part.dtype(t) == "int16" and len(part.scales(t)) for part in parts for t in range(len(part.tensors))):
        return _OPSET_FOR_INT16
    return max([_USUAL_OPSET, *(_LATER_OPSETS.get(part.op_name(op), 0) for part in parts for op in part.ops)])


def _subgraphs(graph: Graph) -> Iterator[Graph]:
    for subgraph in graph.model.subgraphs:
        (part := copy.copy(graph)).main = subgraph
        subgraph.operators = subgraph.operators or []
        yield part


def translate(graph: Graph, net: Network, inputs: Sequence[View]) -> list[View]:
    """Inputs and outputs are real values, whatever grids the file has them on."""
    views: dict[int, View] = {}

    def view(tensor: int) -> View:
        if tensor not in views:
            constant = View.of(net, graph.constant(tensor), graph.shape(tensor), None, _real_type(graph, tensor))
            views[tensor] = replace(constant, grid=_grid(graph, tensor))
        return views[tensor]

    for tensor, given in zip(graph.main.inputs, inputs, strict=True):
        net.prefix = graph.name(tensor)
        views[tensor] = _stored(graph, tensor, given.cast(_real_type(graph, tensor)))
    for op in graph.ops:
        name, net.prefix = graph.op_name(op), graph.name(op.outputs[0])
        shapes, dtypes = list(map(graph.shape, op.outputs)), [_real_type(graph, tensor) for tensor in op.outputs]
        try:
            if name not in OPS:
                raise NotImplementedError("edgebake has no ONNX form for that op")
            described = Op(net, op.builtinOptions, shapes, dtypes, functools.partial(_call, graph))
            results = OPS[name](described, *(view(tensor) if tensor >= 0 else None for tensor in op.inputs))
            for tensor, result in zip(op.outputs, results if isinstance(results, list) else [results], strict=True):
                views[tensor] = _stored(graph, tensor, _activated(graph, op, result))
        except NotImplementedError as reason:
            raise StageError(
                f"The {name} at {graph.name(op.outputs[0])} cannot be written as ONNX: {reason}. Change that part of "
                "the model, cut it off with model.outputs, or use the target tflite_int8."
            ) from reason
    return list(map(view, graph.main.outputs))


def _call(graph: Graph, index: int, net: Network, inputs: Sequence[View]) -> list[View]:
    return translate(list(_subgraphs(graph))[index], net, inputs)


def _real_type(graph: Graph, tensor: int) -> str:
    return "float32" if len(graph.scales(tensor)) else graph.dtype(tensor)


def _grid(graph: Graph, tensor: int) -> Grid | None:
    if not len(scales := graph.scales(tensor)):
        return None
    parameters = graph.tensors[tensor].quantization
    axis = parameters.quantizedDimension if len(scales) > 1 < len(graph.shape(tensor)) else 0
    return Grid(graph.dtype(tensor), tuple(scales.tolist()), tuple(map(int, parameters.zeroPoint)), axis)


def _activated(graph: Graph, op: Any, result: View) -> View:
    """A grid that clips as the fused activation does stands for it, which is the form that runtimes fuse."""
    if (fused := fused_activation(op)) == "NONE":
        return result
    if not (bounds := CLIPS.get(fused)):
        raise NotImplementedError(f"{fused} is fused into it")
    grid = _grid(graph, op.outputs[0])
    return result if grid and grid.holds(*bounds) else elementwise.clipped(result, *bounds)


def _stored(graph: Graph, tensor: int, result: View) -> View:
    if grid := _grid(graph, tensor):
        result = result.on_grid(as_activation(grid, result.net))
    return result.reshaped(graph.shape(tensor))
