"""Ops that read or write at given positions. Keyword arguments are ONNX's attributes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .arithmetic import add, broadcast, multiply, select
from .movement import concat, pad_with, ready_to_unpack, take, unstack
from .reductions import reduce_sum
from .tensors import LaidOut, constant, lying_along

_COMBINE = {
    b"add": tf.math.unsorted_segment_sum,
    b"mul": tf.math.unsorted_segment_prod,
    b"max": tf.math.unsorted_segment_max,
    b"min": tf.math.unsorted_segment_min,
}


def _wrapped(indices: LaidOut, length: int) -> LaidOut:
    """ONNX counts from the end with negative indices, and TFLite refuses them."""
    return broadcast(tf.math.floormod, indices.cast(np.int32), constant(length, np.int32))


def _counting(length: int, axis: int, rank: int) -> LaidOut:
    return lying_along(np.arange(length, dtype=np.int32), axis, rank)


def gather(x: LaidOut, indices: LaidOut, *, axis: int = 0) -> LaidOut:
    axis %= x.rank
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    if not indices.size:
        return constant(np.zeros(shape), x.dtype)
    flat = _wrapped(indices.reshaped([indices.size]), x.shape[axis])
    if flat.is_constant:
        return take(ready_to_unpack(x, axis), flat.constant, axis).reshaped(shape)
    return x.like(tf.gather(x.tensor, flat.tensor, axis=x.position(axis))).reshaped(shape)


def _gather_elements(x: LaidOut, indices: LaidOut, *, axis: int = 0) -> LaidOut:
    cut = {other: slice(0, size) for other, size in enumerate(indices.shape) if other != axis % x.rank}
    x = x.sliced(cut).with_last(axis)
    *outer, length = x.tensor.shape
    starts = np.arange(math.prod(outer), dtype=np.int32).reshape(*outer, 1) * length
    return x.like(tf.gather(tf.reshape(x.tensor, [-1]), tf.cast(indices.arranged(x.order), tf.int32) % length + starts))


def _row_numbers(coordinates: Sequence[LaidOut], sizes: Sequence[int]) -> LaidOut:
    """Where those coordinates lie once their axes are merged into one."""
    rows = _wrapped(coordinates[0], sizes[0])
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        rows = add(multiply(rows, constant(size, np.int32)), _wrapped(coordinate, size))
    return rows


def _gather_nd(x: LaidOut, indices: LaidOut, *, batch_dims: int = 0) -> LaidOut:
    batches = [_counting(x.shape[axis], axis, indices.rank - 1) for axis in range(batch_dims)]
    depth = batch_dims + indices.shape[-1]
    rows = _row_numbers([*batches, *unstack(indices, -1)], x.shape[:depth])
    return gather(x.reshaped([math.prod(x.shape[:depth]), *x.shape[depth:]]), rows)


def _scatter(x: LaidOut, rows: LaidOut, depth: int, updates: LaidOut, reduction: bytes) -> LaidOut:
    """`rows` counts along the first `depth` axes as if they were one."""
    if not updates.size:
        return x
    if reduction == b"none" and rows.is_constant and (block := _as_block(rows.constant.ravel(), x.shape[:depth])):
        return _assigned(x, updates.reshaped([*map(len, block), *x.shape[depth:]]), block)
    count, width = math.prod(x.shape[:depth]), math.prod(x.shape[depth:])
    candidates = concat(x.reshaped([count, width]), updates.reshaped([rows.size, width]), axis=0)
    places = concat(_counting(count, 0, 1), rows.reshaped([rows.size]), axis=0)
    if reduction != b"none":
        values = candidates.cast(np.float32 if x.dtype.kind == "f" else np.int32).arranged(None)
        return LaidOut.of(_COMBINE[reduction](values, places.tensor, count)).cast(x.dtype).reshaped(x.shape)
    last_writers = broadcast(lambda *pair: _COMBINE[b"max"](*pair, count), _counting(places.size, 0, 1), places)
    return gather(candidates, last_writers).reshaped(x.shape)


def _as_block(rows: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray] | None:
    """The positions on each axis, if the rows are all their combinations in order, as in `x[:, 2:4] = y`."""
    block = [np.unique(coordinates) for coordinates in np.unravel_index(rows, sizes)]
    if math.prod(map(len, block)) != len(rows):
        return None
    return block if np.array_equal(np.ravel_multi_index(np.ix_(*block), sizes).ravel(), rows) else None


def _assigned(x: LaidOut, update: LaidOut, block: list[np.ndarray], axis: int = 0) -> LaidOut:
    """As slices and a concatenation, which quantize well and which every device has."""
    if axis == len(block):
        return update
    positions, length = block[axis], x.shape[axis]
    inner = _assigned(take(x, positions, axis), update, block, axis + 1)
    if np.all(np.diff(positions) == 1):
        before, after = (x.sliced({axis: cut}) for cut in (slice(0, positions[0]), slice(positions[-1] + 1, length)))
        return concat(before, inner, after, axis=axis)
    sources = np.arange(length)
    sources[positions] = length + np.arange(len(positions))
    return take(concat(x, inner, axis=axis), sources, axis)


def _scatter_nd(x: LaidOut, indices: LaidOut, updates: LaidOut, *, reduction: bytes = b"none") -> LaidOut:
    depth = indices.shape[-1]
    return _scatter(x, _row_numbers(unstack(indices, -1), x.shape[:depth]), depth, updates, reduction)


def _scatter_elements(
    x: LaidOut, indices: LaidOut, updates: LaidOut, *, axis: int = 0, reduction: bytes = b"none"
) -> LaidOut:
    coordinates = [_counting(size, other, x.rank) for other, size in enumerate(indices.shape)]
    coordinates[axis] = indices
    return _scatter(x, _row_numbers(coordinates, x.shape), x.rank, updates, reduction)


def _write_to_cache(
    cache: LaidOut, update: LaidOut, starts: LaidOut | None = None, *, axis: int = -2, mode: bytes = b"linear"
) -> LaidOut:
    depth = axis % cache.rank + 1
    coordinates = [_counting(size, other, depth) for other, size in enumerate(update.shape[:depth])]
    if starts:  # row numbers wrap round, which is the circular mode; the linear one may not reach the end
        coordinates[-1] = add(coordinates[-1], lying_along(starts.cast(np.int32), 0, depth))
    return _scatter(cache, _row_numbers(coordinates, cache.shape[:depth]), depth, update, b"none")


def _unpool(x: LaidOut, indices: LaidOut, shape: LaidOut | None = None, **window: list[int]) -> LaidOut:
    count = x.rank - 2
    strides, pads = window.get("strides", [1] * count), np.reshape(window.get("pads", [0] * 2 * count), (2, -1))
    grown = (np.array(x.shape[2:]) - 1) * strides + window["kernel_shape"] - pads.sum(0)
    sizes = shape.constant.tolist() if shape else [*x.shape[:2], *grown.tolist()]
    return _scatter(constant(np.zeros(sizes), x.dtype), indices.cast(np.int32), x.rank, x, b"none")


def _one_hot(indices: LaidOut, depth: LaidOut, values: LaidOut, *, axis: int = -1) -> LaidOut:
    count, axis = int(depth.constant.item()), axis % (indices.rank + 1)
    indices = indices.cast(np.int32).reshaped([*indices.shape[:axis], 1, *indices.shape[axis:]])
    classes = _counting(count, axis, indices.rank)
    is_on = broadcast(lambda index, each: tf.equal(tf.where(index < 0, index + count, index), each), indices, classes)
    return select(is_on, *unstack(values, 0)[::-1])


def reversed_within(x: LaidOut, lengths: LaidOut, *, batch_axis: int = 1, time_axis: int = 0) -> LaidOut:
    steps, batches = _counting(x.shape[time_axis], time_axis, 2), _counting(x.shape[batch_axis], batch_axis, 2)
    ends = lying_along(lengths.cast(np.int32), batch_axis, 2)
    sources = broadcast(lambda step, end: tf.where(step < end, end - 1 - step, step), steps, ends)
    rows = _row_numbers([batches, sources] if time_axis else [sources, batches], x.shape[:2])
    return gather(x.reshaped([math.prod(x.shape[:2]), *x.shape[2:]]), rows)


def _compress(x: LaidOut, condition: LaidOut, *, axis: int | None = None) -> LaidOut:
    chosen = LaidOut.of(np.flatnonzero(condition.constant))
    return gather(x.reshaped([x.size]), chosen) if axis is None else gather(x, chosen, axis=axis)


def _fold(columns: LaidOut, image: LaidOut, block: LaidOut, **window: list[int]) -> LaidOut:
    """Each pixel gathers the entries that fall on it, one for each place in the block, or else a zero."""
    sizes, kernel = image.constant.tolist(), block.constant.tolist()
    strides, dilations = (window.get(name, [1] * len(sizes)) for name in ("strides", "dilations"))
    pads = np.reshape(window.get("pads", [0] * 2 * len(sizes)), (2, -1)).T
    pixels = np.pad(np.arange(math.prod(sizes)).reshape(sizes), pads, constant_values=-1)
    reach = (np.array(kernel) - 1) * dilations + 1
    windows = np.lib.stride_tricks.sliding_window_view(pixels, tuple(reach))
    covered = (
        windows[tuple(slice(None, None, step) for step in (*strides, *dilations))].reshape(-1, math.prod(kernel)).T
    )
    sources = np.full((len(covered), math.prod(sizes) + 1), covered.size)
    np.put_along_axis(sources, covered, np.arange(covered.size).reshape(covered.shape), 1)
    planes = [columns.shape[0], columns.shape[1] // len(covered)]
    entries = pad_with(columns.reshaped([*planes, covered.size]), {2: (0, 1)})
    return reduce_sum(gather(entries, LaidOut.of(sources[:, :-1]), axis=2), axes=[2]).reshaped([*planes, *sizes])


OPS: dict[str, Callable[..., Any]] = {
    "Col2Im": _fold,
    "Compress": _compress,
    "Gather": gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "MaxUnpool": _unpool,
    "OneHot": _one_hot,
    "ReverseSequence": reversed_within,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _write_to_cache,
}
