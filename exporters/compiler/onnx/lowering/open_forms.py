"""The forms that ops take where a size is open. Keyword arguments are ONNX's attributes.

Most ops need none: their usual form only carries sizes along. One that needs a number raises, and is then named.
"""

import itertools
import math
from typing import Any

import numpy as np
import onnx

from ...ir import ops
from ...ir.dims import broadcast, example_of, is_open, trial_values
from . import indexing, movement
from .arithmetic import select
from .movement import concat, counting, filled, pad_with, repeated
from .open_resizing import resize
from .size_arithmetic import Sizes, sizes_tensor
from .tensors import Item, LaidOut, Step, emit, lying_along

_ENDLESS = 2**31 - 1  # exporters write this bound, or a larger one, for the end of an axis


def has_open_sizes(x: Item | None) -> bool:
    """Whether the item's shape is open, or its values are sizes that are."""
    return isinstance(x, Sizes) or (isinstance(x, LaidOut) and is_open(*x.sizes))


def _reshape(x: LaidOut, shape: LaidOut, *, allowzero: int = 0) -> LaidOut:
    sizes = [size or (0 if allowzero else x.shape[axis]) for axis, size in enumerate(shape.constant.tolist())]
    if -1 in sizes:
        sizes[sizes.index(-1)] = _remaining(x.size, -math.prod(sizes))
    return x.reshaped(sizes)


def _remaining(total: int, known: int) -> int:
    """What -1 stands for. It is a number where the two formulas differ only at sizes that the model does not take."""
    rest = total // known
    if rest * known == total:
        return rest
    is_whole = trial_values(total) == trial_values(rest * known)
    values = np.broadcast_to(trial_values(rest), is_whole.shape)[is_whole]
    return example_of(rest) if (values == example_of(rest)).mean() > 0.5 else rest


def _squeeze(x: LaidOut, axes: LaidOut | None = None) -> LaidOut:
    if not axes and any(is_open(size) and example_of(size) == 1 for size in x.shape):
        raise NotImplementedError("it drops every axis of length 1, and a dynamic axis may or may not have that length")
    dropped = (axes.constant % x.rank).ravel().tolist() if axes else [a for a, size in enumerate(x.shape) if size == 1]
    return x.reshaped([size for axis, size in enumerate(x.shape) if axis not in dropped])


def _unsqueeze(x: LaidOut, axes: LaidOut) -> LaidOut:
    rank, sizes = x.rank + axes.size, iter(x.shape)
    return x.reshaped([1 if axis in axes.constant % rank else next(sizes) for axis in range(rank)])


def _slice(
    x: LaidOut, starts: LaidOut, ends: LaidOut, axes: LaidOut | None = None, steps: LaidOut | None = None
) -> LaidOut:
    slices = {}
    for index, bounds in enumerate(zip(starts.constant.tolist(), ends.constant.tolist(), strict=True)):
        axis, step = int(axes.constant[index]) % x.rank if axes else index, int(steps.constant[index]) if steps else 1
        start, stop = (None if abs(example_of(bound)) >= _ENDLESS else bound for bound in bounds)
        slices[axis] = slice(start, stop, step)
    return x.sliced(slices)


def _split(
    x: LaidOut, sizes: LaidOut | None = None, *, output_count: int, axis: int = 0, num_outputs: int = 0
) -> list[LaidOut]:
    length = x.shape[axis]
    lengths = sizes.constant.tolist() if sizes else [(length + output_count - 1) // output_count] * output_count
    starts, x = [0, *itertools.accumulate(lengths[:-1])], movement.ready_to_unpack(x, axis)
    return [x.sliced({axis % x.rank: slice(*ends)}) for ends in itertools.pairwise([*starts, None])]


def _gather(x: LaidOut, indices: LaidOut, *, axis: int = 0) -> LaidOut:
    axis %= x.rank
    if indices.is_constant and is_open(x.shape[axis]) and indices.size == 1:
        first = indices.constant.item()
        entry = x.sliced({axis: slice(first, first + 1 or None)})
        return entry.reshaped([*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]])
    if x.is_constant and not indices.is_constant:  # an embedding, whose result then needs no reshape
        return emit(ops.Gather([x.read(), (indices.cast(np.int32) % x.shape[axis]).read()], axis=axis))
    return indexing.gather(x, indices, axis=axis)


def _pad(
    x: LaidOut, pads: LaidOut, fill: LaidOut | None = None, axes: LaidOut | None = None, *, mode: bytes = b"constant"
) -> LaidOut:
    chosen = (axes.constant % x.rank).tolist() if axes else range(x.rank)
    margins = dict(zip(chosen, pads.constant.reshape(2, -1).T.tolist(), strict=True))
    if mode == b"constant" or not is_open(*(x.shape[axis] for axis in margins if any(margins[axis]))):
        return movement.pad(x, pads, fill, axes, mode=mode)
    if mode == b"reflect":
        return pad_with(x, margins, None)
    if mode != b"edge":
        raise NotImplementedError("it wraps around a dynamic axis")
    for axis, (before, after) in margins.items():
        first, last = (x.sliced({axis: cut}) for cut in (slice(0, 1), slice(-1, None)))
        ends = [[repeated(end, {axis: count})] if count else [] for end, count in ((first, before), (last, after))]
        x = concat(*ends[0], x, *ends[1], axis=axis)
    return x


def _expand(x: LaidOut, shape: LaidOut) -> LaidOut:
    full: Any = broadcast(tuple(x.shape), tuple(shape.constant.tolist()))
    x = x.with_rank(len(full))
    return repeated(x, {axis: full[axis] for axis, size in enumerate(x.shape) if size == 1})


def _constant_of_shape(shape: LaidOut, *, value: onnx.TensorProto | None = None) -> LaidOut:
    number = np.zeros(1, np.float32) if value is None else onnx.numpy_helper.to_array(value)
    return filled(shape.constant.tolist(), number.item(), np.float32 if number.dtype.kind == "f" else number.dtype)


def _range(start: LaidOut, limit: LaidOut, step: LaidOut) -> LaidOut:
    bounds: list[Any] = [x.constant.item() for x in (start, limit, step)]
    first, last, stride = sizes_tensor(bounds).constant.tolist()
    if any(isinstance(bound, float) and not bound.is_integer() for bound in bounds):
        raise NotImplementedError("its range has values that are not whole numbers")
    steps = counting(-((first - last) // stride))
    return (steps * stride + first).cast(start.dtype)


def _triangle(x: LaidOut, k: LaidOut | None = None, *, upper: int = 1) -> LaidOut:
    rows, columns = (lying_along(counting(x.shape[axis]), axis, 2) for axis in (-2, -1))
    diagonal = rows + k.cast(np.int32) if k else rows
    return select(columns >= diagonal if upper else columns <= diagonal, x, 0)


OPS: dict[str, Step] = {
    "ConstantOfShape": _constant_of_shape,
    "Expand": _expand,
    "Gather": _gather,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Resize": resize,
    "Shape": lambda x, start=0, end=None: sizes_tensor(x.shape[start:end]),
    "Size": lambda x: sizes_tensor(x.size),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Trilu": _triangle,
    "Unsqueeze": _unsqueeze,
}
