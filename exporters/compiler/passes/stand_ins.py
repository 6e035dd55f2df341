"""Builds, out of ops that every target has, what other converters write as ops that only TFLite has."""

import struct
from collections.abc import Callable

import numpy as np

from ..ir import ops
from ..ir.builder import Builder
from ..ir.op import Activation
from ..ir.values import Value
from ..tflite.schema import options_of

MEDIAPIPE_TRANSPOSE_CONV = "Convolution2DTransposeBias"  # a custom op, but XNNPACK runs it


def _transposed_convolution(builder: Builder, op: ops.Opaque, inputs: list[Value]) -> Value:
    """MediaPipe's op is TRANSPOSE_CONV with a bias, which that did not take at first."""
    (x, weights, bias), (padding, across, down) = inputs, struct.unpack_from("<3i", op.custom_options)
    is_same, sides = padding == 1, zip(x.shape[1:3], (down, across), weights.shape[1:3], strict=True)
    size = [side * stride if is_same else (side - 1) * stride + reach for side, stride, reach in sides]
    shape = builder.constant([x.shape[0], *size, weights.shape[0]])
    return builder.add(ops.TransposeConv([shape, weights, x, bias], strides=(down, across), is_same=is_same))


def _convolution_3d(builder: Builder, op: ops.Opaque, inputs: list[Value]) -> Value:
    """One CONV_2D, with a picture for each depth of the result, and the slices under the kernel as its channels."""
    (x, weights, *bias), options = inputs, options_of(op)
    (batch, depth, *picture), (taps, *window, _, filters) = x.shape, weights.shape
    stride, dilation, is_same = options["strideD"], options["dilationDFactor"], not options["padding"]
    reach = (taps - 1) * dilation + 1
    count = -(-depth // stride) if is_same else (depth - reach) // stride + 1
    missing = max(0, (count - 1) * stride + reach - depth)
    x = builder.reshape(x, [batch, depth, picture[0] * picture[1], picture[2]])
    x = builder.add(ops.Pad([x, builder.constant([[0, 0], [missing // 2, missing - missing // 2], [0, 0], [0, 0]])]))
    slices = [_every(builder, x, tap * dilation, count, stride) for tap in range(taps)]
    x = builder.reshape(
        builder.add(ops.Concatenation(slices, axis=3)), [batch * count, *picture[:2], taps * picture[2]]
    )
    kernel = builder.constant(weights.constant.transpose(4, 1, 2, 0, 3).reshape(filters, *window, -1), "float32")
    y = builder.add(
        ops.Conv2D(
            [x, kernel, *(bias or [builder.constant(np.zeros(filters), "float32")])],
            strides=(options["strideH"], options["strideW"]),
            dilations=(options["dilationHFactor"], options["dilationWFactor"]),
            is_same=is_same,
            activation=Activation(options["fusedActivationFunction"]),
        )
    )
    return builder.reshape(y, [batch, count, *y.shape[1:]])


def _every(builder: Builder, x: Value, start: int, count: int, stride: int) -> Value:
    """So many entries along axis 1, a stride apart."""
    bounds = [0, start], [x.shape[0], start + (count - 1) * stride + 1], [1, stride]
    return builder.add(ops.StridedSlice([x, *map(builder.constant, bounds)]))


STAND_INS: dict[str, Callable[[Builder, ops.Opaque, list[Value]], Value]] = {
    MEDIAPIPE_TRANSPOSE_CONV: _transposed_convolution,
    "CONV_3D": _convolution_3d,
}
