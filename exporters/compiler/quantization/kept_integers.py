"""Writes the INT8 file of a model that is an integer graph already. Only its inputs and outputs change."""

from ...engine.stage import Job
from ...records.contract import Contract
from ...records.manifest import Details
from ...records.quantization import IoType
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.summary import float_ops, integer_share
from ..ir.values import Quantization, Value
from ..passes.dense import dense_as_convolution
from ..tflite.artifact import write_model
from ..tflite.reader import read


def write(job: Job, io: IoType, per_channel_dense: bool) -> None:
    """Writes the file, its contract and its details."""
    graph = read(job.inputs["model"])
    if not per_channel_dense:
        dense_as_convolution(graph)
    graph.inputs = [_input(graph, value, io) for value in graph.inputs]
    graph.outputs = [_output(graph, value, io) for value in graph.outputs]
    details = Details(kept_in_float=len(float_ops(graph)), integer_share=integer_share(graph))
    write_model(graph, Contract.read(job.inputs["contract"]), job.out, details)


def _input(graph: Graph, x: Value, io: IoType) -> Value:
    """The input in this type. An op that only converts it makes way."""
    readers = graph.consumers()[x]
    if len(readers) == 1 and _only_converts(readers[0], x, readers[0].result) and x not in graph.outputs:
        graph.ops.remove(readers[0])
        x = readers[0].result
    if not _is_8_bit(x) or x.dtype == io:
        return x
    outer = graph.new_value(x.dims, _as(x, io))
    graph.ops.insert(0, ops.Quantize([outer], outputs=[x]))
    return outer


def _output(graph: Graph, y: Value, io: IoType) -> Value:
    """The output in this type. An op that only converts it makes way."""
    op, ends = graph.producers().get(y), [*graph.inputs, *graph.outputs]
    if op and _only_converts(op, y, op.x) and not graph.consumers()[y] and ends.count(y) == 1 and op.x not in ends:
        graph.ops.remove(op)
        y = op.x
    if not _is_8_bit(y) or y.dtype == io:
        return y
    builder = Builder(graph, op.origin if op else None)
    return builder.add(ops.Dequantize([y])) if io == IoType.float32 else builder.add(ops.Quantize([y]), _as(y, io))


def _only_converts(op: Op, outer: Value, inner: Value) -> bool:
    """Whether the op lies between 8-bit integers and either floats or the same numbers in the other 8-bit type."""
    if not isinstance(op, ops.Quantize | ops.Dequantize) or not _is_8_bit(inner):
        return False
    return outer.dtype == "float32" or (_is_8_bit(outer) and outer.quantized.bounds == inner.quantized.bounds)


def _is_8_bit(value: Value) -> bool:
    return value.dtype in ("int8", "uint8") and bool(value.quantization and value.quantization.scale)


def _as(value: Value, io: IoType) -> Quantization | str:
    return "float32" if io == IoType.float32 else value.quantized.retyped(io)
