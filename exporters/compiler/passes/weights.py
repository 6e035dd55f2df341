"""Stores the weights of a float graph in fewer bits. Neither way needs calibration."""

from functools import cache, partial

import numpy as np

from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.values import Quantization, Value
from .base import graph_pass

_FEWEST_INT8_WEIGHTS = 1024  # fewer save less than their scales and the quantizing of x cost


@graph_pass(exact=False)
def store_weights_as_float16(graph: Graph) -> bool:
    """Halves every float constant, apart from those that are too large or too small for float16.

    Before: float32 constant ─ op
    After:  float16 constant ─ DEQUANTIZE ─ op
    """
    is_changed = False
    for each in graph.graphs():
        given, each.ops, restored = each.ops, [], dict[Value, Value]()
        for op in given:
            builder = Builder(each, op.origin)
            for value in op.inputs:
                if value not in restored and _is_float_constant(value) and _fits_float16(value.constant):
                    restored[value] = builder.add(
                        ops.Dequantize([each.new_constant(value.constant, "float16", value.name)])
                    )
            op.inputs = [restored.get(value, value) for value in op.inputs]
            each.ops.append(op)
        is_changed |= bool(restored)
    return is_changed


@graph_pass(exact=False)
def store_weights_as_int8(graph: Graph) -> bool:
    """Dynamic range quantization: large weights become int8, and their kernels quantize x as they run.

    Before: x, float32 weights ─ CONV_2D      float32 table ─ GATHER
    After:  x, int8 weights ─ CONV_2D         int8 table ─ GATHER ─ DEQUANTIZE
    """
    is_changed = False
    for each in graph.graphs():
        given, each.ops, stored = each.ops, [], cache(partial(_as_int8, each))  # shared weights stay shared
        for op in given:
            each.ops.append(op)
            match op:
                case ops.Gather(x=table, result=result) if _is_worth_int8(table):
                    op.x, builder = stored(table), Builder(each, op.origin)
                    op.outputs = [builder.value(result.dims, op.x.quantized)]
                    builder.add(ops.Dequantize([op.result]), result)
                case ops.Layer() if _is_worth_int8(op.weights):
                    op.weights = stored(op.weights, op.output_axis)
                case ops.BatchMatMul() if _is_worth_int8(op.y):
                    op.y = stored(op.y)
                case _:
                    continue
            if isinstance(op, ops.FullyConnected | ops.BatchMatMul):
                op.asymmetric_quantize_inputs = True
            is_changed = True
    return is_changed


def _is_float_constant(value: Value) -> bool:
    return value.is_constant and value.dtype == "float32" and not value.verbatim and value.size > 0


def _fits_float16(data: np.ndarray) -> bool:
    """A mask of -1e9 would become infinite, and an epsilon of 1e-12 would become zero."""
    largest, limits = np.abs(data).max(initial=0, where=np.isfinite(data)), np.finfo(np.float16)
    return bool(largest == 0 or limits.smallest_normal <= largest <= limits.max)


def _is_worth_int8(value: Value) -> bool:
    return _is_float_constant(value) and value.size >= _FEWEST_INT8_WEIGHTS and bool(np.isfinite(value.constant).all())


def _as_int8(graph: Graph, weights: Value, axis: int | None = None) -> Value:
    """Symmetric, with a scale for each index along `axis`, or with one for all."""
    largest = np.abs(weights.constant).max(tuple(other for other in range(weights.rank) if other != axis))
    quantization = Quantization("int8", np.maximum(largest / 127, np.finfo(np.float32).tiny), axis=axis or 0)
    return graph.new_constant(quantization.quantize(weights.constant), quantization, weights.name)
