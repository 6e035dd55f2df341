"""Ops that rearrange elements. Keyword arguments are ONNX's attributes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, cast

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from ...axes import aligned
from ...ir import ops
from ...ir.dims import is_open, larger
from .arithmetic import select
from .tensors import NHWC, LaidOut, NotConstant, Series, Step, constant, emit, integers

Margins = Mapping[int, Sequence[int]]  # for some axes, how much is added before and after. Less than 0 removes.
_MODES: dict[bytes, Literal["edge", "reflect", "wrap"]] = {b"edge": "edge", b"reflect": "reflect", b"wrap": "wrap"}


def take(x: LaidOut, indices: np.ndarray, axis: int) -> LaidOut:
    """The entries at these indices. A run of neighbours becomes a slice, which more devices have than GATHER."""
    axis %= x.rank
    if np.all(np.diff(indices) == 1):
        return x.sliced({axis: slice(int(indices[0]), int(indices[-1]) + 1)})
    if x.is_constant:
        return LaidOut.of(x.constant.take(indices, axis))
    return x.like(ops.Gather([x.value, integers(indices)], axis=x.position(axis)))


def concat(*parts: LaidOut, axis: int) -> LaidOut:
    """Joins tensors along an axis."""
    if all(part.is_constant for part in parts):
        return LaidOut.of(np.concatenate([part.constant for part in parts if part.size] or [parts[0].constant], axis))
    tensors, order = aligned([part for part in parts if part.size] or parts[:1], NHWC)
    if len(tensors) == 1:
        return tensors[0]
    return emit(ops.Concatenation([x.read(order) for x in tensors], axis=order.index(axis % len(order))), order)


def stack(parts: Sequence[LaidOut], axis: int) -> LaidOut:
    """Joins tensors along a new axis."""
    return concat(*(part.with_unit_axis(axis) for part in parts), axis=axis)


def unstack(x: LaidOut, axis: int) -> list[LaidOut]:
    """One tensor for each index of an axis, without that axis."""
    return [x.at(axis, index) for index in range(x.shape[axis])]


def _lengthened(x: LaidOut, margins: Margins, fill: float | None) -> LaidOut:
    widths = [margins.get(axis, (0, 0)) for axis in x.order]
    if not np.any(widths):
        return x
    if isinstance(x.data, np.ndarray) and fill is not None:
        return LaidOut(np.pad(x.data, np.array(widths), constant_values=fill), x.order)
    if x.rank > 5:  # more than TFLite pads
        for axis, pair in margins.items():
            x = x.along(axis, functools.partial(_lengthened, margins={1: pair}, fill=fill))
        return x
    operands = [x.value, integers(widths)]
    if fill is None:
        return x.like(ops.MirrorPad(operands))
    return x.like(ops.PadV2([*operands, constant(fill, x.dtype).value]) if fill else ops.Pad(operands))


def pad_with(x: LaidOut, margins: Margins, fill: float | None = 0) -> LaidOut:
    """Pads with a number, or with a reflection if `fill` is None. Negative margins are cut off."""
    added = {axis: [cast(int, larger(margin, 0)) for margin in pair] for axis, pair in margins.items()}
    x = _lengthened(x, {axis: pair for axis, pair in added.items() if any(pair)}, fill)
    return x.sliced({a: slice(larger(-low, 0), x.shape[a] - larger(-high, 0)) for a, (low, high) in margins.items()})


def repeated(x: LaidOut, counts: Mapping[int, int]) -> LaidOut:
    """Repeats the tensor so many times along these axes."""
    if x.dtype == np.int16:  # which TFLite does not tile
        return repeated(x.cast(np.int32), counts).cast(x.dtype)
    multiples = [counts.get(axis, 1) for axis in x.order]
    return x.like(ops.Tile([x.value, integers(multiples)])) if set(multiples) - {1} else x


def filled(shape: Sequence[int], number: float, dtype: DTypeLike = np.float32) -> LaidOut:
    """A tensor with this number everywhere. It is a constant unless a size is open."""
    fixed = constant(np.full([1 if is_open(size) else size for size in shape], number), dtype)
    return repeated(fixed, {axis: size for axis, size in enumerate(shape) if is_open(size)})


def counting(length: int) -> LaidOut:
    """The numbers from 0 up to the length, in int32."""
    if not is_open(length):
        return constant(np.arange(length), np.int32)
    return emit(ops.Cumsum([filled([length], 1, np.int32).value, integers(0)], exclusive=True))


def pad(
    x: LaidOut, pads: LaidOut, fill: LaidOut | None = None, axes: LaidOut | None = None, *, mode: bytes = b"constant"
) -> LaidOut:
    """ONNX's Pad."""
    chosen = (axes.constant % x.rank).tolist() if axes else range(x.rank)
    margins = dict(zip(chosen, pads.constant.reshape(2, -1).T.tolist(), strict=True))
    if x.dtype in (bool, np.int8, np.uint8, np.int16):  # TFLite pads these only as quantized numbers
        return pad(x.cast(np.int32), pads, fill and fill.cast(np.int32), axes, mode=mode).cast(x.dtype)
    if mode == b"constant" and fill and not fill.is_constant:
        return select(pad_with(constant(np.ones(x.shape), bool), margins), pad_with(x, margins), fill)
    if mode == b"constant":
        return pad_with(x, margins, fill.constant.item() if fill and fill.size else 0)
    x = pad_with(x, {axis: np.minimum(pair, 0).tolist() for axis, pair in margins.items()})
    margins = {axis: np.maximum(pair, 0).tolist() for axis, pair in margins.items() if max(pair) > 0}
    if mode == b"reflect" and all(max(pair) < x.shape[axis] for axis, pair in margins.items()):
        return pad_with(x, margins, None)
    for axis, pair in margins.items():
        sources = np.pad(np.arange(x.shape[axis]), pair, _MODES[mode])
        runs = np.split(sources, np.flatnonzero(np.diff(sources) != 1) + 1)
        x = concat(*(take(x, run, axis) for run in runs), axis=axis) if len(runs) < 10 else take(x, sources, axis)
    return x


def _reshape(x: LaidOut, shape: LaidOut, *, allowzero: int = 0) -> LaidOut:
    sizes = [size or (0 if allowzero else x.shape[axis]) for axis, size in enumerate(shape.constant.tolist())]
    return x.reshaped([size if size >= 0 else x.size // -math.prod(sizes) for size in sizes])


def _flatten(x: LaidOut, *, axis: int = 1) -> LaidOut:
    return x.reshaped([math.prod(x.shape[:axis]), math.prod(x.shape[axis:])])


def _changing_unit_axes(function: Callable[..., np.ndarray]) -> Callable[..., LaidOut]:
    return lambda x, axes=None: x.reshaped(
        function(np.broadcast_to(0, x.shape), tuple(axes.constant.ravel()) if axes else None).shape
    )


def _slice(
    x: LaidOut, starts: LaidOut, ends: LaidOut, axes: LaidOut | None = None, steps: LaidOut | None = None
) -> LaidOut:
    slices = {}
    for index, (start, end) in enumerate(zip(starts.constant.tolist(), ends.constant.tolist(), strict=True)):
        axis, step = int(axes.constant[index]) % x.rank if axes else index, int(steps.constant[index]) if steps else 1
        start, end, step = slice(max(start, -x.shape[axis]), end, step).indices(x.shape[axis])
        slices[axis] = slice(start, end if end >= 0 else None, step)
    return x.sliced(slices)


def ready_to_unpack(x: LaidOut, axis: int) -> LaidOut:
    """Transposes attention's [3, batch, heads, tokens, width] before it is split, and so spares doing it thrice."""
    if axis % x.rank or list(x.order) != [1, 3, 0, 2, 4]:
        return x
    return x.in_order([1, 0, 2, 3, 4])


def _parts(x: LaidOut, lengths: ArrayLike, axis: int) -> list[LaidOut]:
    x = ready_to_unpack(x, axis)
    ends = np.minimum(np.cumsum(lengths), x.shape[axis]).tolist()
    return [x.sliced({axis % x.rank: slice(start, end)}) for start, end in zip([0, *ends], ends, strict=False)]


def _split(
    x: LaidOut, sizes: LaidOut | None = None, *, output_count: int, axis: int = 0, num_outputs: int = 0
) -> list[LaidOut]:
    return _parts(x, sizes.constant if sizes else [math.ceil(x.shape[axis] / output_count)] * output_count, axis)


def _split_to_series(x: LaidOut, sizes: LaidOut | None = None, *, axis: int = 0, keepdims: int = 1) -> Series:
    if not sizes and not keepdims:
        return Series(unstack(x, axis))
    lengths = sizes.constant if sizes else np.array(1)
    return Series(_parts(x, lengths if lengths.ndim else [lengths] * math.ceil(x.shape[axis] / lengths), axis))


def _inserted(series: Series, x: LaidOut, position: LaidOut | None = None) -> Series:
    at = position.constant.item() if position else len(series.items)
    return Series([*series.items[:at], x, *series.items[at:]])


def _joined(series: Series, *, axis: int, new_axis: int = 0) -> LaidOut:
    return stack(series.items, axis) if new_axis else concat(*series.items, axis=axis)


def _tile(x: LaidOut, repeats: LaidOut) -> LaidOut:
    return repeated(x, dict(enumerate(repeats.constant.tolist())))


def _expand(x: LaidOut, shape: LaidOut) -> LaidOut:
    full = np.broadcast_shapes(tuple(x.shape), tuple(shape.constant))
    x = x.with_rank(len(full))
    return _tile(x, LaidOut.of(np.array(full) // x.shape))


def _depth_to_space(x: LaidOut, *, blocksize: int, mode: bytes = b"DCR") -> LaidOut:
    if mode == b"CRD":
        x = take(x, np.arange(x.shape[1]).reshape(-1, blocksize**2).T.ravel(), 1)
    return emit(ops.DepthToSpace([x.read(NHWC)], block_size=blocksize), NHWC)


def _space_to_depth(x: LaidOut, *, blocksize: int, mode: bytes = b"DCR") -> LaidOut:
    y = emit(ops.SpaceToDepth([x.read(NHWC)], block_size=blocksize), NHWC)
    return take(y, np.arange(y.shape[1]).reshape(blocksize**2, -1).T.ravel(), 1) if mode == b"CRD" else y


def _cast(x: LaidOut, dtype: np.dtype) -> LaidOut:
    if dtype.kind not in "biuf" or dtype.isbuiltin != 1:
        raise NotImplementedError(f"TFLite has no {dtype} numbers")
    return x.cast(np.float32 if dtype.kind == "f" else dtype)  # the one kind of float that TFLite computes in


def _dropout(
    x: LaidOut, _: LaidOut | None = None, training: LaidOut | None = None, *, seed: int = 0, ratio: float = 0
) -> list[LaidOut]:
    if training and training.constant:
        raise NotImplementedError("it is in training mode, and so random. Export the model after model.eval()")
    return [x, constant(np.ones(x.shape), bool)]


def _eye(x: LaidOut, *, dtype: int = 0, k: int = 0) -> LaidOut:
    return constant(
        np.eye(x.shape[0], x.shape[1], k), onnx.helper.tensor_dtype_to_np_dtype(dtype) if dtype else x.dtype
    )


def _range(start: LaidOut, limit: LaidOut, step: LaidOut) -> LaidOut:
    if computed := [x for x in (start, limit, step) if not x.is_constant]:
        raise NotConstant(computed)
    return constant(np.arange(*(x.constant.item() for x in (start, limit, step))), start.dtype)


def _triangle(x: LaidOut, k: LaidOut | None = None, *, upper: int = 1) -> LaidOut:
    kept = (np.triu if upper else np.tril)(np.ones(x.shape[-2:], bool), k.constant.item() if k else 0)
    return select(LaidOut.of(kept), x, 0)


OPS: dict[str, Step] = {
    "Cast": lambda x, to, saturate=1, round_mode=b"up": _cast(x, onnx.helper.tensor_dtype_to_np_dtype(to)),
    "CastLike": lambda x, like, saturate=1, round_mode=b"up": _cast(x, like.dtype),
    "Concat": concat,
    "ConcatFromSequence": _joined,
    "DepthToSpace": _depth_to_space,
    "Dropout": _dropout,
    "Expand": _expand,
    "EyeLike": _eye,
    "Flatten": _flatten,
    "Identity": lambda x: x,
    "OptionalGetElement": lambda x: x,
    "OptionalHasElement": lambda x=None: constant(x is not None, bool),
    "Pad": pad,
    "Range": _range,
    "Reshape": _reshape,
    "SequenceAt": lambda series, position: series.items[position.constant.item()],
    "SequenceConstruct": lambda *items: Series(list(items)),
    "SequenceEmpty": lambda dtype=0: Series([]),
    "SequenceInsert": _inserted,
    "SequenceLength": lambda series: constant(len(series.items), np.int64),
    "Shape": lambda x, start=0, end=None: constant(x.shape[start:end], np.int64),
    "Size": lambda x: constant(x.size, np.int64),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "SplitToSequence": _split_to_series,
    "Squeeze": _changing_unit_axes(np.squeeze),
    "Tile": _tile,
    "Transpose": lambda x, perm=None: x.transposed(perm or range(x.rank)[::-1]),
    "Trilu": _triangle,
    "Unsqueeze": _changing_unit_axes(np.expand_dims),
}
