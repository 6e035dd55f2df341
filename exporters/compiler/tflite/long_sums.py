"""Splits sums that have too many terms for one of LiteRT's kernels.

In float, a kernel adds its terms one by one, so its rounding error grows with their number. A normalization over a
large map then magnifies that. In integers, the terms could overflow the accumulator.
"""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .accumulators import overflows, reach
from .flatbuffer import Graph, quantization
from .rewriting import Chain, apply

_REDUCTIONS = ("MEAN", "SUM")
_FLOAT_TERMS = 2**12  # so many equal ones lose about 2e-5 of their sum
_INTEGER_TERMS = 2**15  # so many 16-bit values fit, and so many products of two 8-bit ones
_PARTIAL = "_partial"  # ends the name of each tensor on the way to a split reduction


def split_float_sums(graph: Graph) -> None:
    apply(graph, _REDUCTIONS, _reduce_in_steps, only=_is_float)


def rejoin_sums(graph: Graph) -> None:
    """Undoes `split_float_sums`. Integers add up exactly, and every further step would round them again."""
    producers = graph.producers()
    steps = {tensor for tensor in producers if graph.name(tensor).endswith(_PARTIAL)} - {*graph.main.outputs}
    graph.main.operators = [op for op in graph.ops if op.outputs[0] not in steps]
    for op in graph.ops:
        while op.inputs and op.inputs[0] in steps:
            op.inputs[0] = producers[op.inputs[0]].inputs[0]


def split_integer_sums(graph: Graph) -> None:
    apply(graph, _REDUCTIONS, _reduce_in_steps, only=overflows)
    apply(graph, ["BATCH_MATMUL"], _multiply_in_parts, only=overflows)


def _is_float(graph: Graph, op: Any) -> bool:
    return graph.dtype(op.outputs[0]) == "float32"


def _reduce_in_steps(chain: Chain, op: Any) -> None:
    """Shortens the longest axis until the op itself has few enough terms left."""
    graph, (x, axes), name = chain.graph, op.inputs, chain.graph.op_name(op)
    if not graph.is_constant(axes) or not graph.shape(x):
        return
    most = _FLOAT_TERMS if _is_float(graph, op) else _INTEGER_TERMS
    reduced = sorted(set(graph.constant(axes).ravel() % len(graph.shape(x))))
    while math.prod(graph.shape(x)[axis] for axis in reduced) > most:
        axis = max(reduced, key=graph.shape(x).__getitem__)
        x = (_along if graph.shape(x)[axis] <= most else _in_blocks)(chain, name, x, axis)
    for step in chain.ops:
        graph.tensors[step.outputs[0]].name += _PARTIAL.encode()
    if chain.ops:
        chain.emit(name, [x, axes], op.outputs, op.builtinOptions)


def _along(chain: Chain, name: str, x: int, axis: int) -> int:
    shape = chain.graph.shape(x)
    count, shape[axis] = shape[axis], 1
    result = _widened(chain, x, shape, count if name == "SUM" else 1)
    return chain.emit(name, [x, chain.constant([axis])], [result], schema.ReducerOptionsT(keepDims=True))


def _in_blocks(chain: Chain, name: str, x: int, axis: int) -> int:
    """Reduces blocks of an axis to one value each. Zeros fill up the last, which a mean then has to make up for."""
    shape = chain.graph.shape(x)
    before, length, after = shape[:axis], shape[axis], shape[axis + 1 :]
    blocks = -(-length // (each := math.isqrt(length)))
    if missing := blocks * each - length:
        widths = chain.constant([[0, missing * (other == axis)] for other in range(len(shape))])
        x = chain.emit("PAD", [x, widths], [chain.like(x, [*before, blocks * each, *after])])
    x = _along(chain, name, chain.reshape(x, chain.like(x, [math.prod(before), blocks, each, math.prod(after)])), 2)
    x = chain.reshape(x, chain.like(x, shape := [*before, blocks, *after]))
    if name == "SUM" or not missing:
        return x
    gain = blocks * each / length
    factor = chain.constant(gain, "float32")
    return chain.emit("MUL", [x, factor], [_widened(chain, x, shape, gain)], schema.MulOptionsT())


def _widened(chain: Chain, x: int, shape: list[int], gain: float) -> int:
    """A new tensor that holds so many times the values of `x`."""
    scales = chain.graph.scales(x)
    return chain.like(x, shape, quantization(scales * gain, chain.graph.zero_point(x)) if scales.size else None)


def _multiply_in_parts(chain: Chain, op: Any) -> None:
    """Multiplies slices of the shared axis, and adds the products up. Each may be as large as the whole."""
    graph, (left, right), result, options = chain.graph, op.inputs, op.outputs[0], op.builtinOptions
    axes = -2 if options.adjX else -1, -1 if options.adjY else -2
    grid = quantization(graph.scales(result) * reach(graph, result) / np.iinfo(graph.dtype(result)).max, 0)
    length, products = graph.shape(left)[axes[0]], []
    for start in range(0, length, _INTEGER_TERMS):
        count = min(_INTEGER_TERMS, length - start)
        parts = [chain.slice(x, axis, start, count) for x, axis in zip((left, right), axes, strict=True)]
        products.append(chain.emit("BATCH_MATMUL", parts, [chain.like(result, grid=grid)], options))
    total = products[0]
    for product in products[1:]:
        into = result if product == products[-1] else chain.like(total)
        total = chain.emit("ADD", [total, product], [into], schema.AddOptionsT(potScaleInt16=False))
