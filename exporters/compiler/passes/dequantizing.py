"""Turns the graph of a file with compressed weights or 8-bit activations into a float32 graph."""

import math

import numpy as np

from ...records.errors import InputError
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Op, Tie
from ..ir.values import Quantization, Value
from ..tflite.running import run_alone
from ..tflite.schema import has_block_scales
from .base import graph_pass

_CONVERSIONS = ("QUANTIZE", "DEQUANTIZE", "DENSIFY")
_PACKED_BITS = {"int2": 2, "int4": 4}


def scale_of(value: Value) -> Quantization | None:
    """The quantization that kernels apply to the value. Old converters also state one for floats, or a scale of 0."""
    given = value.quantization
    is_stored = value.dtype in ("int8", "uint8", "int16") or (value.is_constant and "int" in value.dtype)
    return given if given and is_stored and given.scales.any() else None


@graph_pass(exact=False)
def dequantize(graph: Graph) -> bool:
    """Gives every op real operands. An 8-bit activation is still rounded, by two ops whose scale the quantizer keeps.

    Before: int8 x, int8 weights ─ CONV_2D ─ int8 y
    After:  x ─ QUANTIZE ─ DEQUANTIZE, float32 weights ─ CONV_2D ─ QUANTIZE ─ DEQUANTIZE ─ y
    """
    return any([_dequantize(each) for each in graph.graphs()])  # noqa: C419 (every graph needs it)


def _dequantize(graph: Graph) -> bool:
    values, only_cast = list(graph.values().values()), _only_cast(graph)
    scales = {value: scale for value in values if (scale := scale_of(value)) and value not in only_cast}
    stored = [(value.dtype, value.quantization) for value in values]
    for value in values:
        if value.is_constant:
            value.data = _real_data(graph, value)
        value.retype("float32" if value in scales or value.dtype == "float16" else value.dtype)
        value.verbatim = None
    given, graph.ops, real, rounded_to = graph.ops, [], dict[Value, Value](), dict[Value, Quantization]()

    def rounded(x: Value, value: Value, builder: Builder) -> Value:
        if value not in scales or scales[value].dtype == "int16" or scales[value].is_per_channel or x.is_constant:
            return x
        scale = scales[value].with_scale(scales[value].scale).retyped("uint8")  # both ops' earliest versions take it
        if rounded_to.get(x) != scale:
            rounded_to[x := builder.add(ops.Dequantize([builder.add(ops.Quantize([x]), scale)]))] = scale
        return x

    real |= {value: rounded(value, value, Builder(graph)) for value in graph.inputs}
    for op in given:
        op.inputs, builder = [real.get(value, value) for value in op.inputs], Builder(graph, op.origin)
        if op.name in _CONVERSIONS:
            real[op.result] = rounded(op.x, op.result, builder)
            continue
        if isinstance(op, ops.FullyConnected | ops.BatchMatMul):
            op.asymmetric_quantize_inputs = False
        graph.ops.append(op)
        if not _reads_table(op):
            real |= {value: rounded(value, value, builder) for value in op.outputs}
    graph.outputs = [real.get(value, value) for value in graph.outputs]
    return stored != [(value.dtype, value.quantization) for value in values]


def _only_cast(graph: Graph) -> set[Value]:
    """The inputs whose integers are used as they are, whatever scale the file states."""
    readers = graph.consumers()
    return {x for x in graph.inputs if readers[x] and all(isinstance(op, ops.Cast) for op in readers[x])}


def _reads_table(op: Op) -> bool:
    """Whether the op picks from a constant. Its result has a scale even where only the weights are quantized."""
    return op.tie == Tie.picks and op.x.is_constant


def _real_data(graph: Graph, value: Value) -> np.ndarray:
    if has_block_scales(value):
        raise InputError(
            f"The weights {value.name} have a scale for each block, which edgebake cannot read. "
            "Name the float model that the file was made from."
        )
    data = value.constant
    if "sparsity" in (value.verbatim or ()):
        dense = graph.new_value(value.dims, value.dtype)
        (data,) = run_alone(ops.Opaque([value], outputs=[dense], code="DENSIFY"))
    elif bits := _PACKED_BITS.get(value.dtype):  # the first number is in the lowest bits of a byte
        fields = data.view(np.uint8)[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        data = (fields.view(np.int8) >> (8 - bits)).ravel()[: math.prod(value.shape)].reshape(value.shape)
    if scale := scale_of(value):
        return scale.dequantize(data)
    return data.astype(np.float32) if data.dtype == np.float16 else data
