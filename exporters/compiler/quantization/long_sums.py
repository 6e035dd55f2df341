"""Splits integer sums that have too many terms for a kernel's 32-bit accumulator."""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..tflite.accumulators import overflows
from ..tflite.equivalents import scalar
from ..tflite.flatbuffer import Graph, quantization
from ..tflite.rewriting import Chain, apply
from .grids import Grid

_TERMS = 2**15  # so many 16-bit values fit, and so many products of two 8-bit ones


def split_long_sums(graph: Graph) -> None:
    """Edits the graph in place."""
    apply(graph, ["MEAN", "SUM"], _reduce_in_steps, only=overflows)
    apply(graph, ["BATCH_MATMUL"], _multiply_in_parts, only=overflows)


def _reduce_in_steps(chain: Chain, op: Any) -> None:
    """Takes the mean along one axis after the other, and along a long axis in blocks, which zeros fill up."""
    graph, (x, axes), result = chain.graph, op.inputs, op.outputs[0]
    shape = graph.shape(x)
    reduced = sorted(set(graph.constant(axes).ravel() % len(shape)))
    gain = math.prod(shape[axis] for axis in reduced) if graph.op_name(op) == "SUM" else 1.0
    for axis in reduced:
        before, length, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        x = chain.reshape(x, chain.like(x, [before, length, after]))
        if (blocks := -(-length // _TERMS)) > 1:
            each = -(-length // blocks)
            if missing := blocks * each - length:
                widths = chain.constant([[0, 0], [0, missing], [0, 0]])
                x = chain.emit("PAD", [x, widths], [chain.like(x, [before, blocks * each, after])])
                gain *= blocks * each / length
            x = _mean_of_rows(chain, chain.reshape(x, chain.like(x, [before * blocks, each, after])))
            x = chain.reshape(x, chain.like(x, [before, blocks, after]))
        last = quantization(graph.scales(result) / gain, graph.zero_point(result)) if axis == reduced[-1] else None
        x, shape[axis] = _mean_of_rows(chain, x, last), 1
    if gain != 1:
        scaled = chain.like(result, graph.shape(x))
        x = chain.emit("MUL", [x, scalar(chain, gain, result)], [scaled], schema.MulOptionsT())
    chain.reshape(x, result)


def _mean_of_rows(chain: Chain, x: int, grid: Any = None) -> int:
    mean = chain.like(x, chain.graph.shape(x)[::2], grid)
    return chain.emit("MEAN", [x, chain.constant([1])], [mean], schema.ReducerOptionsT())


def _multiply_in_parts(chain: Chain, op: Any) -> None:
    """Multiplies slices of the shared axis, and adds the products up. Each may be as large as the whole."""
    graph, (left, right), result, options = chain.graph, op.inputs, op.outputs[0], op.builtinOptions
    axes = -2 if options.adjX else -1, -1 if options.adjY else -2
    ends = (np.array([-128, 127]) - graph.zero_point(result)) * graph.scales(result)
    grid = quantization(Grid.over(tuple(ends), symmetric=True).scale, 0)
    length, products = graph.shape(left)[axes[0]], []
    for start in range(0, length, _TERMS):
        count = min(_TERMS, length - start)
        parts = [chain.slice(x, axis, start, count) for x, axis in zip((left, right), axes, strict=True)]
        products.append(chain.emit("BATCH_MATMUL", parts, [chain.like(result, grid=grid)], options))
    total = products[0]
    for product in products[1:]:
        into = result if product == products[-1] else chain.like(total)
        total = chain.emit("ADD", [total, product], [into], schema.AddOptionsT())
