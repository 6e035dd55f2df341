"""Pooling and resizing of pictures. Keyword arguments are ONNX's attributes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ....patches.shims.onnx2tf_max_pool import padded_with_edges
from .layers import NHWC, same_pads
from .tensors import LaidOut


def _pooling(pool: Callable[..., Any]) -> Callable[..., LaidOut]:
    def apply(
        x: LaidOut,
        *,
        kernel_shape: Sequence[int],
        strides: Sequence[int] = (1, 1),
        pads: Sequence[int] = (0, 0, 0, 0),
        dilations: Sequence[int] = (1, 1),
        ceil_mode: int = 0,
        count_include_pad: int = 0,
    ) -> LaidOut:
        if x.rank != 4 or max(dilations) != 1:
            raise NotImplementedError("pooling that is dilated, or not in 2-D")
        sizes, pads, beyond = x.shape[2:], list(pads), [0, 0]
        for axis in (0, 1) if ceil_mode else ():
            span = sizes[axis] + pads[axis] + pads[axis + 2] - kernel_shape[axis]
            short = -span % strides[axis]
            beyond[axis] = short if span + short < sizes[axis] + pads[axis] else 0  # no window starts in the padding
        if count_include_pad and any(beyond):
            raise NotImplementedError("a last window that counts only some of its padding")
        pads = [*pads[:2], pads[2] + beyond[0], pads[3] + beyond[1]]
        is_same = any(pads) and not count_include_pad and pads == same_pads(sizes, kernel_shape, strides, dilations)
        paddings = [[0, 0], pads[::2], pads[1::2], [0, 0]] if any(pads) and not is_same else None
        window = list(kernel_shape), list(strides), "SAME" if is_same else "VALID"
        return LaidOut(pool(x.arranged(NHWC), paddings, count_include_pad, *window), NHWC)

    return apply


def _max_pool(x: Any, paddings: list[list[int]] | None, _: int, *window: Any) -> Any:
    if paddings:
        # Only a traced tensor knows its op. Where zeros are right, they give what the edges gave in the eager trial.
        never_negative = hasattr(x, "op") and x.op.type in ("Relu", "Relu6", "Sigmoid")
        x = tf.pad(x, paddings) if never_negative else padded_with_edges(tf, x, paddings)
    return tf.nn.max_pool2d(x, *window)


def _average_pool(x: Any, paddings: list[list[int]] | None, count_include_pad: int, *window: Any) -> Any:
    if paddings and not count_include_pad:
        raise NotImplementedError("an average that leaves out padding of its own")
    return tf.nn.avg_pool2d(tf.pad(x, paddings) if paddings else x, *window)


def _resize(
    x: LaidOut,
    _: LaidOut | None = None,
    scales: LaidOut | None = None,
    sizes: LaidOut | None = None,
    *,
    mode: bytes = b"nearest",
    coordinate_transformation_mode: bytes = b"half_pixel",
    nearest_mode: bytes = b"round_prefer_floor",
    cubic_coeff_a: float = 0,
) -> LaidOut:
    wanted = sizes.constant if sizes else np.multiply(x.shape, scales.constant if scales else 0)
    if x.rank != 4 or list(wanted[:2]) != x.shape[:2] or np.any(wanted % 1) or min(wanted[2:]) < 2:
        raise NotImplementedError("resizing other than of a picture, to a whole size")
    picture, size, how = x.arranged(NHWC), wanted[2:].astype(np.int32), coordinate_transformation_mode
    if (mode, how, nearest_mode) == (b"nearest", b"asymmetric", b"floor"):
        return LaidOut(tf.raw_ops.ResizeNearestNeighbor(images=picture, size=size), NHWC)
    if mode != b"linear" or how not in (b"half_pixel", b"pytorch_half_pixel", b"align_corners", b"asymmetric"):
        raise NotImplementedError(f"{mode.decode()} resizing with {how.decode()}")
    grid = {"align_corners": how == b"align_corners", "half_pixel_centers": how.endswith(b"half_pixel")}
    return LaidOut(tf.raw_ops.ResizeBilinear(images=picture, size=size, **grid), NHWC)


OPS: dict[str, Callable[..., Any]] = {
    "AveragePool": _pooling(_average_pool),
    "MaxPool": _pooling(_max_pool),
    "Resize": _resize,
}
