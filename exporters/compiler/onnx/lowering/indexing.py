"""Ops that read or write at given positions. Keyword arguments are ONNX's attributes."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from ...ir import ops
from .arithmetic import equal, select
from .movement import concat, counting, pad_with, ready_to_unpack, take, unstack
from .reductions import summed
from .tensors import LaidOut, Step, constant, emit, integers, lying_along
from .windows import Geometry, windows_over

_COMBINE: dict[bytes, type[ops.SegmentReduction]] = {
    b"add": ops.UnsortedSegmentSum,
    b"mul": ops.UnsortedSegmentProd,
    b"max": ops.UnsortedSegmentMax,
    b"min": ops.UnsortedSegmentMin,
}


def _wrapped(indices: LaidOut, length: int) -> LaidOut:
    """ONNX counts from the end with negative indices, and TFLite refuses them."""
    return indices.cast(np.int32) % length


def _counting(length: int, axis: int, rank: int) -> LaidOut:
    return lying_along(counting(length), axis, rank)


def gather(x: LaidOut, indices: LaidOut, *, axis: int = 0) -> LaidOut:
    """ONNX's Gather."""
    axis %= x.rank
    shape = [*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]]
    if not indices.size:
        return constant(np.zeros(shape), x.dtype)
    flat = _wrapped(indices.reshaped([indices.size]), x.shape[axis])
    if flat.is_constant:
        return take(ready_to_unpack(x, axis), flat.constant, axis).reshaped(shape)
    return x.like(ops.Gather([x.value, flat.value], axis=x.position(axis))).reshaped(shape)


def _gather_elements(x: LaidOut, indices: LaidOut, *, axis: int = 0) -> LaidOut:
    cut = {other: slice(0, size) for other, size in enumerate(indices.shape) if other != axis % x.rank}
    x = x.sliced(cut).with_last(axis)
    *outer, length = x.sizes
    places = _wrapped(indices.transposed(x.order), length) + (counting(math.prod(outer)) * length).reshaped([*outer, 1])
    return x.like(ops.Gather([x.transposed(x.order).reshaped([x.size]).value, places.read()]))


def _row_numbers(coordinates: Sequence[LaidOut], sizes: Sequence[int]) -> LaidOut:
    """Where those coordinates lie once their axes are merged into one."""
    rows = _wrapped(coordinates[0], sizes[0])
    for coordinate, size in zip(coordinates[1:], sizes[1:], strict=True):
        rows = rows * size + _wrapped(coordinate, size)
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
        values = candidates.cast(np.float32 if x.is_float else np.int32)
        return emit(_COMBINE[reduction]([values.read(), places.value, integers(count)])).cast(x.dtype).reshaped(x.shape)
    if places.is_constant:
        last_writers = constant(np.zeros(count), np.int32)
        np.maximum.at(last_writers.constant, places.constant, np.arange(places.size))
    else:
        last_writers = emit(ops.UnsortedSegmentMax([integers(range(places.size)), places.value, integers(count)]))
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
        coordinates[-1] = coordinates[-1] + lying_along(starts.cast(np.int32), 0, depth)
    return _scatter(cache, _row_numbers(coordinates, cache.shape[:depth]), depth, update, b"none")


def _unpool(x: LaidOut, indices: LaidOut, shape: LaidOut | None = None, **geometry: Unpack[Geometry]) -> LaidOut:
    grown = [(w.size - 1) * w.stride + w.kernel - sum(w.pads) for w in windows_over(x.shape[2:], geometry)]
    sizes = shape.constant.tolist() if shape else [*x.shape[:2], *grown]
    return _scatter(constant(np.zeros(sizes), x.dtype), indices.cast(np.int32), x.rank, x, b"none")


def _one_hot(indices: LaidOut, depth: LaidOut, values: LaidOut, *, axis: int = -1) -> LaidOut:
    count, indices = int(depth.constant.item()), indices.cast(np.int32).with_unit_axis(axis)
    is_on = equal(select(indices < 0, indices + count, indices), _counting(count, axis, indices.rank))
    return select(is_on, *unstack(values, 0)[::-1])


def reversed_within(x: LaidOut, lengths: LaidOut, *, batch_axis: int = 1, time_axis: int = 0) -> LaidOut:
    """Reverses the start of each sequence, up to its own length."""
    steps, batches = _counting(x.shape[time_axis], time_axis, 2), _counting(x.shape[batch_axis], batch_axis, 2)
    ends = lying_along(lengths.cast(np.int32), batch_axis, 2)
    sources = select(steps < ends, ends - 1 - steps, steps)
    rows = _row_numbers([batches, sources] if time_axis else [sources, batches], x.shape[:2])
    return gather(x.reshaped([math.prod(x.shape[:2]), *x.shape[2:]]), rows)


def _compress(x: LaidOut, condition: LaidOut, *, axis: int | None = None) -> LaidOut:
    chosen = LaidOut.of(np.flatnonzero(condition.constant))
    return gather(x.reshaped([x.size]), chosen) if axis is None else gather(x, chosen, axis=axis)


def _fold(columns: LaidOut, image: LaidOut, block: LaidOut, **geometry: Unpack[Geometry]) -> LaidOut:
    """Each pixel gathers the entries that fall on it, one for each place in the block, or else a zero."""
    sizes, kernel = image.constant.tolist(), block.constant.tolist()
    windows = windows_over(sizes, geometry, kernel)
    pixels = np.pad(np.arange(math.prod(sizes)).reshape(sizes), [w.pads for w in windows], constant_values=-1)
    views = np.lib.stride_tricks.sliding_window_view(pixels, tuple(w.reach for w in windows))
    steps = [*(w.stride for w in windows), *(w.dilation for w in windows)]
    covered = views[tuple(slice(None, None, step) for step in steps)].reshape(-1, math.prod(kernel)).T
    sources = np.full((len(covered), math.prod(sizes) + 1), covered.size)
    np.put_along_axis(sources, covered, np.arange(covered.size).reshape(covered.shape), 1)
    planes = [columns.shape[0], columns.shape[1] // len(covered)]
    entries = pad_with(columns.reshaped([*planes, covered.size]), {2: (0, 1)})
    return summed(gather(entries, LaidOut.of(sources[:, :-1]), axis=2), [2]).reshaped([*planes, *sizes])


OPS: dict[str, Step] = {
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
