"""Ops that select or rearrange elements. Keyword arguments are ONNX's attributes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .tensors import LaidOut, aligned


def _transpose(x: LaidOut, *, perm: list[int] | None = None) -> LaidOut:
    perm = perm or list(reversed(range(x.rank)))
    return LaidOut(x.tensor, [perm.index(axis) for axis in x.order])


def _reshape(x: LaidOut, shape: LaidOut, *, allowzero: int = 0) -> LaidOut:
    sizes = [size or (0 if allowzero else x.shape[axis]) for axis, size in enumerate(shape.constant.tolist())]
    return x.reshaped([size if size >= 0 else math.prod(x.shape) // -math.prod(sizes) for size in sizes])


def _flatten(x: LaidOut, *, axis: int = 1) -> LaidOut:
    return x.reshaped([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def _changing_unit_axes(function: Callable[..., np.ndarray]) -> Callable[..., LaidOut]:
    return lambda x, axes=None: x.reshaped(
        function(np.broadcast_to(0, x.shape), tuple(axes.constant.ravel()) if axes else None).shape
    )


def _concat(*parts: LaidOut, axis: int) -> LaidOut:
    tensors, order = aligned([part for part in parts if 0 not in part.shape])
    return LaidOut(tf.concat(tensors, list(order).index(axis % len(order))), order)


def _sliced(x: LaidOut, slices: dict[int, slice]) -> LaidOut:
    return x.like(x.tensor[tuple(slices.get(axis, slice(None)) for axis in x.order)])


def _slice(
    x: LaidOut, starts: LaidOut, ends: LaidOut, axes: LaidOut | None = None, steps: LaidOut | None = None
) -> LaidOut:
    slices = {}
    for index, (start, end) in enumerate(zip(starts.constant.tolist(), ends.constant.tolist(), strict=True)):
        axis, step = int(axes.constant[index]) % x.rank if axes else index, int(steps.constant[index]) if steps else 1
        start, end, step = slice(start, end, step).indices(x.shape[axis])
        slices[axis] = slice(start, end if end >= 0 else None, step)
    return _sliced(x, slices)


def _split(x: LaidOut, sizes: LaidOut | None = None, *, axis: int = 0, num_outputs: int) -> list[LaidOut]:
    lengths = sizes.constant if sizes else [math.ceil(x.shape[axis] / num_outputs)] * num_outputs
    ends = np.minimum(np.cumsum(lengths), x.shape[axis]).tolist()
    return [_sliced(x, {axis % x.rank: slice(start, end)}) for start, end in zip([0, *ends], ends, strict=False)]


def _gather(x: LaidOut, indices: LaidOut, *, axis: int = 0) -> LaidOut:
    axis %= x.rank
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    flat, length = indices.reshaped([math.prod(indices.shape)]).tensor, x.shape[axis]
    if indices.is_constant and len(flat) == 1:
        start = int(flat[0]) % length
        return _sliced(x, {axis: slice(start, start + 1)}).reshaped(shape)
    flat = (flat % length).astype(np.int32) if indices.is_constant else tf.cast(flat, tf.int32) % length
    return x.like(tf.gather(x.tensor, flat, axis=x.position(axis))).reshaped(shape)


def _gather_elements(x: LaidOut, indices: LaidOut, *, axis: int = 0) -> LaidOut:
    cut = {other: slice(0, size) for other, size in enumerate(indices.shape) if other != axis % x.rank}
    x = _sliced(x, cut).with_last(axis)
    *outer, length = x.tensor.shape
    starts = np.arange(math.prod(outer), dtype=np.int32).reshape(*outer, 1) * length
    return x.like(tf.gather(tf.reshape(x.tensor, [-1]), tf.cast(indices.arranged(x.order), tf.int32) % length + starts))


def _tile(x: LaidOut, repeats: LaidOut) -> LaidOut:
    return x.like(tf.tile(x.tensor, [int(repeats.constant[axis]) for axis in x.order]))


def _expand(x: LaidOut, shape: LaidOut) -> LaidOut:
    full = np.broadcast_shapes(tuple(x.shape), tuple(shape.constant))
    x = x.reshaped([1] * (len(full) - x.rank) + x.shape)
    return _tile(x, LaidOut.of(np.array(full) // x.shape))


def _pad(x: LaidOut, pads: LaidOut, fill: LaidOut | None = None, *, mode: bytes = b"constant") -> LaidOut:
    pairs = pads.constant.reshape(2, -1).T
    if mode not in (b"constant", b"reflect"):
        raise NotImplementedError(f"the mode {mode.decode()}")
    value = fill.constant.item() if fill else 0
    x = x.like(tf.pad(x.tensor, np.maximum(pairs, 0)[list(x.order)].tolist(), mode.decode(), value))
    crops = np.maximum(-pairs, 0).tolist()
    return _sliced(x, {axis: slice(low, x.shape[axis] - high) for axis, (low, high) in enumerate(crops)})


def _depth_to_space(x: LaidOut, *, blocksize: int, mode: bytes = b"DCR") -> LaidOut:
    if mode == b"CRD":
        x = _gather(x, LaidOut.of(np.arange(x.shape[1]).reshape(-1, blocksize**2).T.ravel()), axis=1)
    return LaidOut(tf.nn.depth_to_space(x.arranged([0, 2, 3, 1]), blocksize), [0, 2, 3, 1])


OPS: dict[str, Callable[..., Any]] = {
    "Concat": _concat,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "Pad": _pad,
    "Reshape": _reshape,
    "Shape": lambda x, start=0, end=None: LaidOut.of(np.array(x.shape[start:end], np.int64)),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _changing_unit_axes(np.squeeze),
    "Tile": _tile,
    "Transpose": _transpose,
    "Unsqueeze": _changing_unit_axes(np.expand_dims),
}
