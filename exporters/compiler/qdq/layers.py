"""Ops with weights, and ops on pictures, which ONNX has channel-first."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .operation import Op, Translator
from .views import NCHW, View, aligned


def _window(op: Op, x: View, kernel: Sequence[int], dilations: Sequence[int] = (1, 1)) -> dict[str, Any]:
    strides = [op.options.strideH, op.options.strideW]
    reaches = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    sides = zip(op.shape[1:3], strides, reaches, x.shape[1:3], strict=True)
    extra = [max(0, (after - 1) * stride + reach - before) for after, stride, reach, before in sides]
    pads = [total // 2 for total in extra] + [total - total // 2 for total in extra]
    return {"kernel_shape": list(kernel), "strides": strides, "pads": pads}


def _bias(bias: View | None) -> list[str]:
    if bias is None:
        return []
    if (grid := bias.grid) and grid.dtype == "int64":  # beside 16-bit activations. ONNX has no such grid
        if np.abs(bias.constant).max() < 2**31:
            bias = replace(bias, source=bias.constant.astype(np.int32), grid=replace(grid, dtype="int32"))
        else:
            bias = replace(bias, source=(bias.constant * np.array(grid.scales)).astype(np.float32), grid=None)
    return [bias.reshaped([bias.size]).read(as_weights=True)]


def _operands(x: str, weights: View, order: list[int], bias: View | None) -> list[str]:
    if weights.is_constant and not weights.grid and weights.net.is_dequantized(x):
        x = weights.net.node("Clip", x)  # it does nothing, but ONNX Runtime rounds float weights that follow a grid
    return [x, weights.read(order, as_weights=True), *_bias(bias)]


def _convolution(op: Op, x: View, weights: View, order: list[int], bias: View | None) -> View:
    dilations = [op.options.dilationHFactor, op.options.dilationWFactor]
    window = _window(op, x, weights.shape[1:3], dilations)
    if (border := x.border) and border.value == 0:
        x, window["pads"] = border.inside, np.add(window["pads"], border.pads).tolist()
    operands = _operands(x.read(NCHW), weights, order, bias)
    groups = x.shape[3] // weights.shape[order[1]]
    return op.result(op.net.node("Conv", *operands, dilations=dilations, group=groups, **window), NCHW)


def _transposed_convolution(op: Op, _: View, weights: View, x: View, bias: View | None = None) -> View:
    kernel, strides = np.array(weights.shape[1:3]), [op.options.strideH, op.options.strideW]
    extra = (np.array(x.shape[1:3]) - 1) * strides + kernel - op.shape[1:3]
    before = extra.clip(0) // 2 * (op.options.padding == schema.Padding.SAME)
    result = op.net.node(
        "ConvTranspose",
        *_operands(x.read(NCHW), weights, [3, 0, 1, 2], bias),
        kernel_shape=kernel.tolist(),
        strides=strides,
        pads=[*before.tolist(), *(extra - before).clip(0).tolist()],
        output_padding=(-extra).clip(0).tolist(),
    )
    return op.result(result, NCHW)


def _dense(op: Op, x: View, weights: View, bias: View | None = None) -> View:
    """A Gemm, since after a MatMul the bias would be an op of its own, and the sum would be rounded twice."""
    width, depth = weights.shape
    x = x if x.shape[-1:] == [depth] else x.reshaped([x.size // depth, depth])
    order = x.with_last(-1)
    rows = x.transposed(order).reshaped([x.size // depth, depth]).read_plain()
    product = op.net.node("Gemm", *_operands(rows, weights, [0, 1], bias), transB=1)
    return View(op.net, product, [x.size // depth, width], [*x.shape[:-1], width], order, "float32")


def _matrix_product(op: Op, left: View, right: View) -> View:
    def upright(x: View, is_swapped: bool) -> View:
        return x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if is_swapped else x

    left, right = upright(left, op.options.adjX), upright(right, op.options.adjY)
    if right.rank == 2:
        order, second = left.with_last(-2, -1), right.read([0, 1], as_weights=True)
    else:
        (left, right), order = aligned([left, right])
        order = replace(left, order=order).with_last(-2, -1)
        second = right.read(order, as_weights=True)
    return op.result(op.net.node("MatMul", left.read(order), second), order)


def _max_pool(op: Op, x: View) -> View:
    window = _window(op, x, kernel := [op.options.filterHeight, op.options.filterWidth])
    if border := x.border:
        pads, grid = np.add(window["pads"], border.pads), x.grid
        is_lowest = grid.holds(border.value, math.inf) if grid else border.value < -1e30
        if is_lowest and (pads < kernel * 2).all():
            x, window["pads"] = border.inside, pads.tolist()
    return op.result(op.net.node("MaxPool", x.read(NCHW), **window), NCHW)


def _average_pool(op: Op, x: View) -> View:
    window = _window(op, x, [op.options.filterHeight, op.options.filterWidth])
    return op.result(op.net.node("AveragePool", x.read(NCHW), **window), NCHW)


def _resize(mode: str) -> Translator:
    def resize(op: Op, x: View, _: View) -> View:
        options = op.options
        places = "half_pixel" if options.halfPixelCenters else "align_corners" if options.alignCorners else "asymmetric"
        result = op.net.node(
            "Resize",
            *(x.read(NCHW), "", "", op.net.indices(op.shape[axis] for axis in NCHW)),
            mode=mode,
            coordinate_transformation_mode=places,
            nearest_mode="floor" if places == "asymmetric" else "round_prefer_ceil",
        )
        return op.result(result, NCHW)

    return resize


def _local_response(op: Op, x: View) -> View:
    how, size = op.options, 2 * op.options.radius + 1
    return op.result(
        op.net.node("LRN", x.read(NCHW), size=size, alpha=how.alpha * size, beta=how.beta, bias=how.bias), NCHW
    )


def _in_blocks(kind: str) -> Translator:
    return lambda op, x: op.result(op.net.node(kind, x.read(NCHW), blocksize=op.options.blockSize), NCHW)


OPS: dict[str, Translator] = {
    "AVERAGE_POOL_2D": _average_pool,
    "BATCH_MATMUL": _matrix_product,
    "CONV_2D": lambda op, x, weights, bias=None: _convolution(op, x, weights, NCHW, bias),
    "DEPTH_TO_SPACE": _in_blocks("DepthToSpace"),
    "DEPTHWISE_CONV_2D": lambda op, x, weights, bias=None: _convolution(op, x, weights, [3, 0, 1, 2], bias),
    "FULLY_CONNECTED": _dense,
    "LOCAL_RESPONSE_NORMALIZATION": _local_response,
    "MAX_POOL_2D": _max_pool,
    "RESIZE_BILINEAR": _resize("linear"),
    "RESIZE_NEAREST_NEIGHBOR": _resize("nearest"),
    "SPACE_TO_DEPTH": _in_blocks("SpaceToDepth"),
    "TRANSPOSE_CONV": _transposed_convolution,
}
