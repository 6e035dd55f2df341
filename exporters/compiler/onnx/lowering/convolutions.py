"""Convolutions, all as the 2-D ones that integer kernels and NPUs have. Keyword arguments are ONNX's attributes."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

import numpy as np

from ...ir import ops
from .arithmetic import total
from .movement import concat, pad_with, unstack
from .tensors import NHWC, LaidOut, Step, constant, emit, integers, lying_along
from .windows import Geometry, Window, windows_over

_CHANNELS_SWAPPED = [1, 2, 3, 0]  # the order of weights whose first two axes TFLite has the other way round


def conv(
    x: LaidOut, weight: LaidOut, bias: LaidOut | None = None, *, group: int = 1, **geometry: Unpack[Geometry]
) -> LaidOut:
    """ONNX's Conv."""
    return _convolved(x, weight, bias, windows_over(x.shape[2:], geometry, weight.shape[2:]), group)


def _convolved(x: LaidOut, weight: LaidOut, bias: LaidOut | None, windows: list[Window], group: int) -> LaidOut:
    if len(windows) == 1:
        row = Window(stride=windows[0].stride)  # some kernels want equal strides
        return _convolved(x.with_unit_axis(2), weight.with_unit_axis(2), bias, [row, *windows], group).at(2, 0)
    if len(windows) > 2:
        return _layer_by_layer(x, weight, bias, windows, group)
    kind, order = (ops.DepthwiseConv2D, _CHANNELS_SWAPPED) if 1 < group == x.shape[1] else (ops.Conv2D, NHWC)
    bias = bias or constant(np.zeros(weight.shape[0]))  # the kernels need one
    rows, columns = windows
    op = kind(
        [x.read(NHWC), weight.read(order), bias.value],
        strides=(rows.stride, columns.stride),
        dilations=(rows.dilation, columns.dilation),
        pads=(rows.pads, columns.pads),
    )
    return emit(op, NHWC)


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
    y = total(*(_convolved(*parts, plane, group) for parts in zip(layers, kernels, biases, strict=False)))
    return y.reshaped([x.shape[0], depth.count, *y.shape[1:]]).transposed(swap)


def _conv_transpose(
    x: LaidOut,
    weight: LaidOut,
    bias: LaidOut | None = None,
    *,
    group: int = 1,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **geometry: Unpack[Geometry],
) -> LaidOut:
    """Here a window's pads are what is cut off the full result."""
    windows, auto_pad = [], geometry.get("auto_pad", b"")
    for axis, window in enumerate(windows_over(x.shape[2:], geometry, weight.shape[2:])):
        extra = output_padding[axis] if output_padding else 0
        if output_shape or b"SAME" in auto_pad:
            wanted = output_shape[axis + 2 - x.rank] if output_shape else window.size * window.stride
            excess = _full_length(window) + extra - wanted
            window = window.padded_by(max(0, excess), auto_pad == b"SAME_UPPER")
            extra -= min(0, excess) if output_shape else 0
        windows.append(replace(window, after=window.after - extra))
    if group != 1 or len(windows) > 2 or any(window.dilation != 1 for window in windows):
        return _spread_and_convolved(x, weight, bias, windows, group)
    if len(windows) == 1:
        return _planar_transposed(x.with_unit_axis(2), weight.with_unit_axis(2), bias, Window(), *windows).at(2, 0)
    return _planar_transposed(x, weight, bias, *windows)


def _full_length(window: Window) -> int:
    return (window.size - 1) * window.stride + window.reach


def _planar_transposed(x: LaidOut, weight: LaidOut, bias: LaidOut | None, *windows: Window) -> LaidOut:
    added = {axis: (0, -window.after) for axis, window in enumerate(windows, 2) if window.after < 0}
    rows, columns = (replace(window, after=max(0, window.after)) for window in windows)
    shape = [x.shape[0], *(_full_length(window) - sum(window.pads) for window in (rows, columns)), weight.shape[1]]
    op = ops.TransposeConv(
        [integers(shape), weight.read(_CHANNELS_SWAPPED), x.read(NHWC)],
        strides=(rows.stride, columns.stride),
        pads=(rows.pads, columns.pads),
    )
    if bias and added:  # rows beyond the full result get the bias too
        return pad_with(emit(op, NHWC), added) + lying_along(bias, 1, 4)
    op.bias = bias.value if bias else None
    return pad_with(emit(op, NHWC), added)


def _spread_and_convolved(
    x: LaidOut, weight: LaidOut, bias: LaidOut | None, windows: list[Window], group: int
) -> LaidOut:
    """Any transposed convolution is a plain one, with a mirrored kernel, over its input with zeros in between."""
    x, margins = x.with_last(1), {}
    for axis, window in enumerate(windows, 2):
        x = x.along(axis, functools.partial(_spread, stride=window.stride)) if window.stride > 1 else x
        margins[axis] = (window.reach - 1 - window.before, window.reach - window.stride - window.after)
    x = pad_with(x, margins)
    inputs, outputs, *kernel = weight.shape
    weight = weight.sliced(dict.fromkeys(margins, slice(None, None, -1)))
    weight = weight.reshaped([group, inputs // group, outputs, *kernel]).transposed([0, 2, 1, *range(3, x.rank + 1)])
    weight = weight.reshaped([group * outputs, inputs // group, *kernel])
    return conv(x, weight, bias, group=group, dilations=[window.dilation for window in windows])


def _spread(rows: LaidOut, stride: int) -> LaidOut:
    outer, length, inner = rows.shape
    return pad_with(rows, {2: (0, (stride - 1) * inner)}).reshaped([outer, length * stride, inner])


OPS: dict[str, Step] = {"Conv": conv, "ConvTranspose": _conv_transpose}
