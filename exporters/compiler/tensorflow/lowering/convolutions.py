"""Convolutions, all as the 2-D ones that integer kernels and NPUs have. Keyword arguments are ONNX's attributes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from .arithmetic import add
from .movement import concat, pad_with, unstack
from .tensors import NHWC, LaidOut, lying_along
from .windows import Window, is_same, windows_over

_HWIO = [2, 3, 1, 0]


def conv(
    x: LaidOut, weight: LaidOut, bias: LaidOut | None = None, *, group: int = 1, kernel_shape: Any = (), **geometry: Any
) -> LaidOut:
    return _convolved(x, weight, bias, windows_over(x.shape[2:], weight.shape[2:], **geometry), group)


def _convolved(x: LaidOut, weight: LaidOut, bias: LaidOut | None, windows: list[Window], group: int) -> LaidOut:
    if len(windows) == 1:
        y = _convolved(_one_row(x), _one_row(weight), bias, [Window(), *windows], group)
        return y.reshaped([*y.shape[:2], y.shape[3]])
    if len(windows) > 2:
        return _layer_by_layer(x, weight, bias, windows, group)
    x, kernel = LaidOut(x.arranged(NHWC), NHWC), weight.arranged(_HWIO)
    padding = "SAME" if is_same(windows) else "VALID"
    picture = (x if padding == "SAME" else pad_with(x, {2: windows[0].pads, 3: windows[1].pads})).tensor
    strides, dilations = [window.stride for window in windows], [window.dilation for window in windows]
    if picture.shape[1] == kernel.shape[0] == 1:
        strides = [strides[1]] * 2  # TensorFlow's depthwise kernel wants them equal
    if 1 < group == x.shape[1] and strides[0] == strides[1] and 1 in (strides[0], max(dilations)):
        kernel = LaidOut.of(kernel).reshaped([*kernel.shape[:2], group, kernel.shape[3] // group]).tensor
        y = tf.nn.depthwise_conv2d(picture, kernel, [1, *strides, 1], padding, dilations=dilations)
    else:
        y = tf.nn.conv2d(picture, kernel, strides, padding, dilations=dilations)
        if bias and group > 1:  # TensorFlow would fuse a BiasAdd into a kernel that has no groups, and fail
            return LaidOut(y + bias.tensor, NHWC)
    return LaidOut(tf.nn.bias_add(y, bias.tensor) if bias else y, NHWC)


def _one_row(x: LaidOut) -> LaidOut:
    return x.reshaped([*x.shape[:2], 1, x.shape[2]])


def _layer_by_layer(x: LaidOut, weight: LaidOut, bias: LaidOut | None, windows: list[Window], group: int) -> LaidOut:
    """Depth joins the batch, and each layer of the kernel reads its own slice of it."""
    depth, *plane = windows
    swap = [0, 2, 1, *range(3, x.rank)]
    x = pad_with(x.with_last(1), {2: depth.pads}).transposed(swap)
    slices = [x.sliced({1: slice(tap[0], tap[-1] + 1, depth.stride)}) for tap in (depth.taps + depth.before).T.tolist()]
    layers = [part.reshaped([x.shape[0] * depth.count, *x.shape[2:]]) for part in slices]
    kernels = unstack(weight, 2)
    if group == 1:  # one sum is rounded once in INT8
        layers, kernels = [concat(*layers, axis=1)], [concat(*kernels, axis=1)]
    biases = [bias, *[None] * len(layers)]
    y = add(*(_convolved(*parts, plane, group) for parts in zip(layers, kernels, biases, strict=False)))
    return y.reshaped([x.shape[0], depth.count, *y.shape[1:]]).transposed(swap)


def _conv_transpose(
    x: LaidOut,
    weight: LaidOut,
    bias: LaidOut | None = None,
    *,
    group: int = 1,
    kernel_shape: Any = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    auto_pad: bytes = b"NOTSET",
    **geometry: Any,
) -> LaidOut:
    """Here a window's pads are what is cut off the full result."""
    windows = []
    for axis, window in enumerate(windows_over(x.shape[2:], weight.shape[2:], **geometry)):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or b"SAME" in auto_pad:
            wanted = output_shape[axis + 2 - x.rank] if output_shape else window.size * window.stride
            excess = _full_length(window) + extra - wanted
            window = window.padded_by(max(0, excess), auto_pad == b"SAME_UPPER")
            extra -= min(0, excess) if output_shape else 0
        windows.append(replace(window, after=window.after - extra))
    if group != 1 or len(windows) > 2 or any(window.dilation != 1 for window in windows):
        return _spread_and_convolved(x, weight, bias, windows, group)
    if len(windows) == 2:
        return _planar_transposed(x, weight, bias, windows)
    y = _planar_transposed(_one_row(x), _one_row(weight), bias, [Window(), *windows])
    return y.reshaped([*y.shape[:2], y.shape[3]])


def _full_length(window: Window) -> int:
    return (window.size - 1) * window.stride + window.reach


def _planar_transposed(x: LaidOut, weight: LaidOut, bias: LaidOut | None, windows: list[Window]) -> LaidOut:
    """Where it can, this leaves nothing between the op, its bias and its activation, so that they fuse."""
    same = all(w.kernel >= w.stride and w == w.padded_by(w.kernel - w.stride) for w in windows)
    same = same and any(any(window.pads) for window in windows)
    sizes = [window.size * window.stride if same else _full_length(window) for window in windows]
    shape, strides = [x.shape[0], *sizes, weight.shape[1]], [window.stride for window in windows]
    y = tf.nn.conv2d_transpose(x.arranged(NHWC), weight.arranged(_HWIO), shape, strides, "SAME" if same else "VALID")
    margins = {} if same else {axis: (-window.before, -window.after) for axis, window in enumerate(windows, 2)}
    if bias and any(window.after < 0 for window in windows):  # the rows that are added get the bias too
        return add(pad_with(LaidOut(y, NHWC), margins), lying_along(bias, 1, 4))
    return pad_with(LaidOut(tf.nn.bias_add(y, bias.tensor) if bias else y, NHWC), margins)


def _spread_and_convolved(
    x: LaidOut, weight: LaidOut, bias: LaidOut | None, windows: list[Window], group: int
) -> LaidOut:
    """Any transposed convolution is a plain one, with a mirrored kernel, over its input with zeros in between."""
    x, margins = x.with_last(1), {}
    for axis, window in enumerate(windows, 2):
        x = x.along(axis, lambda rows, stride=window.stride: _spread(rows, stride)) if window.stride > 1 else x
        margins[axis] = (window.reach - 1 - window.before, window.reach - window.stride - window.after)
    x = pad_with(x, margins)
    inputs, outputs, *kernel = weight.shape
    weight = weight.sliced(dict.fromkeys(margins, slice(None, None, -1)))
    weight = weight.reshaped([group, inputs // group, outputs, *kernel]).transposed([0, 2, 1, *range(3, x.rank + 1)])
    weight = weight.reshaped([group * outputs, inputs // group, *kernel])
    return conv(x, weight, bias, group=group, dilations=[window.dilation for window in windows])


def _spread(rows: Any, stride: int) -> Any:
    outer, length, inner = rows.shape
    return tf.reshape(tf.pad(rows, [[0, 0], [0, 0], [0, (stride - 1) * inner]]), [outer, length * stride, inner])


OPS: dict[str, Callable[..., Any]] = {"Conv": conv, "ConvTranspose": _conv_transpose}
