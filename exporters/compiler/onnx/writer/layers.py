"""The ONNX forms of ops with weights, and of ops on pictures, which ONNX has channel-first."""

import math
from dataclasses import replace

import numpy as np

from ...axes import aligned
from ...ir import ops
from ...ir.values import Quantization
from .translating import Scope, translate
from .views import View, saturates_within

_NCHW, _LAST_AXIS_FIRST = [0, 3, 1, 2], [3, 0, 1, 2]


def _pads(op: ops.Windowed) -> list[int]:
    (top, bottom), (left, right) = op.effective_pads()
    return [top, left, bottom, right]


def _operands(op: ops.Layer, scope: Scope, x: str, weight_order: list[int]) -> list[str]:
    """The input, the weights and any bias of a Conv, a ConvTranspose or a Gemm."""
    if op.weights.is_constant and not op.weights.quantization and scope.net.is_dequantized(x):
        x = scope.net.node("Clip", x)  # it does nothing, but ONNX Runtime rounds float weights that follow integers
    operands = [x, scope[op.weights].read(weight_order, as_weights=True)]
    if not op.bias:
        return operands
    bias = scope[op.bias]
    if (wide := op.bias.quantization) and wide.dtype == "int64":  # beside 16-bit activations; ONNX has no such type
        if np.abs(steps := op.bias.constant).max() < 2**31:
            bias = replace(bias, source=steps.astype(np.int32), quantization=Quantization("int32", wide.scales))
        else:
            bias = replace(bias, source=(steps * wide.scales).astype(np.float32), quantization=None)
    return [*operands, bias.reshaped([bias.size]).read(as_weights=True)]


@translate.register
def _convolution(op: ops.Conv2D | ops.DepthwiseConv2D, scope: Scope) -> View:
    x, pads = scope[op.x], _pads(op)
    if (border := x.border) and border.value == 0:
        x, pads = border.inside, np.add(pads, border.pads).tolist()
    order, groups = (_NCHW, op.groups) if isinstance(op, ops.Conv2D) else (_LAST_AXIS_FIRST, x.shape[3])
    window = {"kernel_shape": op.weights.shape[1:3], "strides": op.strides, "dilations": op.dilations, "pads": pads}
    result = scope.net.node("Conv", *_operands(op, scope, x.read(_NCHW), order), group=groups, **window)
    return scope.view(op.result, result, _NCHW)


@translate.register
def _transposed_convolution(op: ops.TransposeConv, scope: Scope) -> View:
    before = _pads(op)[:2]
    after = (np.array(op.x.shape[1:3]) - 1) * op.strides + op.reach - op.result.shape[1:3] - before
    pads = {"pads": before + after.clip(0).tolist(), "output_padding": (-after).clip(0).tolist()}
    operands = _operands(op, scope, scope[op.x].read(_NCHW), _LAST_AXIS_FIRST)
    result = scope.net.node("ConvTranspose", *operands, kernel_shape=op.reach, strides=op.strides, **pads)
    return scope.view(op.result, result, _NCHW)


@translate.register
def _dense(op: ops.FullyConnected, scope: Scope) -> View:
    """A Gemm, since after a MatMul the bias would be an op of its own, and the sum would be rounded twice."""
    x, (width, depth) = scope[op.x], op.weights.shape
    count = x.size // depth
    x = x if x.shape[-1:] == [depth] else x.reshaped([count, depth])
    order = x.order_with_last(-1)
    rows = x.transposed(order).reshaped([count, depth]).read_plain()
    product = scope.net.node("Gemm", *_operands(op, scope, rows, [0, 1]), transB=1)
    return replace(View.of(scope.net, product, [*x.shape[:-1], width], "float32", order), source_shape=[count, width])


@translate.register
def _matrix_product(op: ops.BatchMatMul, scope: Scope) -> View:
    left, right = (
        x.transposed([*range(x.rank - 2), x.rank - 1, x.rank - 2]) if is_swapped else x
        for x, is_swapped in ((scope[op.x], op.adj_x), (scope[op.y], op.adj_y))
    )
    if right.rank == 2:
        order, second = left.order_with_last(-2, -1), right.read([0, 1], as_weights=True)
    else:
        (left, right), order = aligned([left, right])
        order = replace(left, order=order).order_with_last(-2, -1)
        second = right.read(order, as_weights=True)
    return scope.view(op.result, scope.net.node("MatMul", left.read(order), second), order)


@translate.register
def _pool(op: ops.MaxPool2D | ops.AveragePool2D, scope: Scope) -> View:
    x, pads, kind = scope[op.x], _pads(op), "MaxPool" if isinstance(op, ops.MaxPool2D) else "AveragePool"
    if kind == "MaxPool" and (border := x.border):
        total, scale = np.add(pads, border.pads), x.quantization
        is_lowest = saturates_within(scale, (border.value, math.inf)) if scale else border.value < -1e30
        if is_lowest and (total < op.window * 2).all():
            x, pads = border.inside, total.tolist()
    result = scope.net.node(kind, x.read(_NCHW), kernel_shape=op.window, strides=op.strides, pads=pads)
    return scope.view(op.result, result, _NCHW)


@translate.register
def _resize(op: ops.ResizeBilinear | ops.ResizeNearestNeighbor, scope: Scope) -> View:
    places = "half_pixel" if op.half_pixel_centers else "align_corners" if op.align_corners else "asymmetric"
    result = scope.net.node(
        "Resize",
        *(scope[op.x].read(_NCHW), "", "", scope.net.indices(op.result.shape[axis] for axis in _NCHW)),
        mode="linear" if isinstance(op, ops.ResizeBilinear) else "nearest",
        coordinate_transformation_mode=places,
        nearest_mode="floor" if places == "asymmetric" else "round_prefer_ceil",
    )
    return scope.view(op.result, result, _NCHW)


@translate.register
def _local_response(op: ops.LocalResponseNormalization, scope: Scope) -> View:
    size = 2 * op.radius + 1
    numbers = {"alpha": float(op.alpha * size), "beta": float(op.beta), "bias": float(op.bias)}
    return scope.view(op.result, scope.net.node("LRN", scope[op.x].read(_NCHW), size=size, **numbers), _NCHW)


@translate.register
def _blocks(op: ops.DepthToSpace | ops.SpaceToDepth, scope: Scope) -> View:
    result = scope.net.node(type(op).__name__, scope[op.x].read(_NCHW), blocksize=op.block_size)
    return scope.view(op.result, result, _NCHW)
