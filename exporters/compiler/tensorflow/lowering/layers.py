"""Layers with weights. Keyword arguments are ONNX's attributes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .arithmetic import broadcast
from .tensors import LaidOut

NHWC = [0, 2, 3, 1]


def _convolution(planar: Callable[..., Any]) -> Callable[..., LaidOut]:
    """A 1-D convolution becomes a 2-D one of height 1, which is all that TFLite has."""

    def convolve(x: LaidOut, weight: LaidOut, bias: LaidOut | None = None, **attributes: Any) -> LaidOut:
        if x.rank not in (3, 4) or attributes.pop("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID"):
            raise NotImplementedError("a convolution in 3-D or with automatic padding")
        attributes.pop("kernel_shape", None)
        is_linear = x.rank == 3
        if is_linear:
            x, weight = (t.reshaped([*t.shape[:2], 1, t.shape[2]]) for t in (x, weight))
            for name, filler in (("strides", 1), ("dilations", 1), ("pads", 0), ("output_padding", 0)):
                if name in attributes:
                    attributes[name] = [entry for value in attributes[name] for entry in (filler, value)]
        result = planar(x.arranged(NHWC), weight.constant.transpose(2, 3, 1, 0), **attributes)
        y = LaidOut(tf.nn.bias_add(result, bias.tensor) if bias else result, NHWC)
        return y.reshaped([*y.shape[:2], y.shape[3]]) if is_linear else y

    return convolve


def same_pads(
    sizes: Sequence[int], kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> list[int]:
    """What TensorFlow's SAME padding is in ONNX's terms."""
    totals = [
        max(0, (math.ceil(size / stride) - 1) * stride + (reach - 1) * dilation + 1 - size)
        for size, reach, stride, dilation in zip(sizes, kernel, strides, dilations, strict=False)
    ]
    return [total // 2 for total in totals] + [total - total // 2 for total in totals]


def _conv(
    x: Any,
    kernel: np.ndarray,
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    group: int = 1,
) -> Any:
    is_same = list(pads) == same_pads(x.shape[1:3], kernel.shape, strides, dilations)
    if any(pads) and not is_same:
        x = tf.pad(x, [[0, 0], list(pads[::2]), list(pads[1::2]), [0, 0]])
    padding = "SAME" if is_same and any(pads) else "VALID"
    if x.shape[1] == kernel.shape[0] == 1:
        strides = [strides[1]] * 2  # TensorFlow's depthwise kernel wants them equal
    if 1 < group == x.shape[3] and strides[0] == strides[1] and 1 in (strides[0], max(dilations)):
        kernel = kernel.reshape(*kernel.shape[:2], group, -1)
        return tf.nn.depthwise_conv2d(x, kernel, [1, *strides, 1], padding, dilations=list(dilations))
    return tf.nn.conv2d(x, kernel, list(strides), padding, dilations=list(dilations))


def _conv_transpose(
    x: Any,
    kernel: np.ndarray,
    strides: Sequence[int] = (1, 1),
    dilations: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    output_padding: Sequence[int] = (0, 0),
    group: int = 1,
) -> Any:
    if group != 1 or max(dilations) != 1:
        raise NotImplementedError("a grouped or dilated transposed convolution")
    full = [(x.shape[axis + 1] - 1) * strides[axis] + kernel.shape[axis] for axis in (0, 1)]
    y = tf.nn.conv2d_transpose(x, kernel, [x.shape[0], *full, kernel.shape[2]], list(strides), "VALID")
    beyond = [output_padding[axis] - pads[axis + 2] for axis in (0, 1)]
    if max(beyond) > 0:
        y = tf.pad(y, [[0, 0], [0, max(0, beyond[0])], [0, max(0, beyond[1])], [0, 0]])
    return y[:, pads[0] : full[0] + beyond[0], pads[1] : full[1] + beyond[1]]


def _matmul(a: LaidOut, b: LaidOut) -> LaidOut:
    if b.rank == 2:  # a Linear layer: only the axis that it sums over has to move
        a = a.with_last(-1)
        flat = tf.matmul(tf.reshape(a.tensor, [-1, a.shape[-1]]), b.arranged(None))
        return a.like(tf.reshape(flat, [*a.tensor.shape[:-1], b.shape[1]]))
    if 1 in (a.rank, b.rank):
        raise NotImplementedError("a product with a vector")
    is_swapped = b.order[-1] == b.rank - 2
    order = [*range(b.rank - 2), b.rank - 1, b.rank - 2] if is_swapped else None
    return LaidOut.of(tf.matmul(a.arranged(None), b.arranged(order), transpose_b=is_swapped))


def _gemm(
    a: LaidOut, b: LaidOut, c: LaidOut | None = None, *, alpha: float = 1, beta: float = 1, **flags: int
) -> LaidOut:
    a, b = (LaidOut(t.tensor, t.order[::-1]) if flags.get(flag) else t for t, flag in ((a, "transA"), (b, "transB")))
    product = _matmul(a, b)
    product = product if alpha == 1 else product.like(product.tensor * alpha)
    return broadcast(lambda y, bias: y + (bias if beta == 1 else bias * beta), product, c) if c else product


def _affine(x: LaidOut, gain: LaidOut, shift: LaidOut | None) -> LaidOut:
    scaled = broadcast(tf.multiply, x, gain)
    return broadcast(tf.add, scaled, shift) if shift else scaled


def _per_channel(values: np.ndarray, x: LaidOut) -> LaidOut:
    return LaidOut.of(values.reshape(-1, *[1] * (x.rank - 2)))


def _standardized(x: LaidOut, axes: range, epsilon: float) -> LaidOut:
    positions = sorted(map(x.position, axes))
    centred = x.tensor - tf.reduce_mean(x.tensor, positions, keepdims=True)
    return x.like(centred * tf.math.rsqrt(tf.reduce_mean(centred * centred, positions, keepdims=True) + epsilon))


def _batch_norm(x: LaidOut, *parameters: LaidOut, epsilon: float = 1e-5, **_: float) -> LaidOut:
    scale, bias, mean, variance = (parameter.constant for parameter in parameters)
    gain = scale / np.sqrt(variance + epsilon)
    return _affine(x, _per_channel(gain, x), _per_channel(bias - mean * gain, x))


def _instance_norm(x: LaidOut, scale: LaidOut, bias: LaidOut, *, epsilon: float = 1e-5) -> LaidOut:
    gain, shift = _per_channel(scale.constant, x), _per_channel(bias.constant, x)
    return _affine(_standardized(x, range(2, x.rank), epsilon), gain, shift)


def _layer_norm(
    x: LaidOut,
    scale: LaidOut,
    bias: LaidOut | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> LaidOut:
    return _affine(_standardized(x, range(axis % x.rank, x.rank), epsilon), scale, bias)


OPS: dict[str, Callable[..., Any]] = {
    "BatchNormalization": _batch_norm,
    "Conv": _convolution(_conv),
    "ConvTranspose": _convolution(_conv_transpose),
    "Gemm": _gemm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "MatMul": _matmul,
}
