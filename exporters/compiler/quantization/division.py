"""Writes an 8-bit division as products, since LiteRT's integer DIV cannot be trusted.

That kernel raises if any divisor rounds to zero. It also shifts by more than 31 bits where a quotient is far below one
step, and then gives half of the range instead of zero. RSQRT and MUL have neither fault, and NPUs run them.
"""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..tflite.equivalents import scalar
from ..tflite.flatbuffer import Graph, quantization
from ..tflite.rewriting import Chain
from .grids import Grid, Range

_HEADROOM = 2  # a divisor may be so many times smaller than any in the samples


def divide_by_products(chain: Chain, op: Any, smallest: float) -> None:
    """Emits `x / d` as `x * r * r` with `r = rsqrt(|d|)`, and the sign of `d` if that can be negative.

    `smallest` is the lowest divisor that calibration saw. One reciprocal would do in float, but it spans the square of
    the range of `r`, which 8 bits cannot hold. A divisor that rounds to zero gives a finite result.
    """
    graph, (x, divisor), quotient = chain.graph, op.inputs, op.outputs[0]
    step, is_signed = float(graph.scales(divisor)[0]), smallest < 0
    size = chain.emit("ABS", [divisor], [chain.like(divisor, grid=quantization(step, -128))]) if is_signed else divisor
    largest_root = max(smallest / _HEADROOM, step) ** -0.5
    root = chain.emit("RSQRT", [size], [chain.like(divisor, grid=quantization(largest_root / 255, -128))])
    # The size of x * r is the geometric mean of those of x and x / d.
    ends = np.abs([_range(graph, x), _range(graph, quotient)])
    of_x, of_quotient = ends.max(1, keepdims=True).repeat(2, 1) if is_signed else ends
    below, above = np.minimum(np.sqrt(of_x * of_quotient), of_x * largest_root)
    grid = Grid.over((-below, above), symmetric=is_signed)
    half = chain.like(quotient, grid=quantization(grid.scale, grid.zero))
    chain.emit("MUL", [x, root], [half], schema.MulOptionsT())
    if is_signed:
        clamp = schema.MulOptionsT(schema.ActivationFunctionType.RELU_N1_TO_1)
        sign = chain.like(divisor, grid=quantization(1, 0))
        chain.emit("MUL", [divisor, scalar(chain, 1 / step, divisor)], [sign], clamp)
        half = chain.emit("MUL", [half, sign], [chain.like(half)], schema.MulOptionsT())
    chain.emit("MUL", [half, root], [quotient], schema.MulOptionsT(op.builtinOptions.fusedActivationFunction))


def _range(graph: Graph, tensor: int) -> Range:
    step, zero = float(graph.scales(tensor)[0]), graph.zero_point(tensor)
    return (-128 - zero) * step, (127 - zero) * step
