"""Ops that pick or rearrange elements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from .elementwise import where
from .operation import Op, Translator
from .views import Border, View, aligned


def _like(x: View, name: str, shape: Sequence[int]) -> View:
    """The result of a step that keeps the order and the grid."""
    result = View.of(x.net, name, shape, x.order, x.dtype)
    return result.on_grid(x.grid) if x.grid else result


def _sliced(x: View, ranges: dict[int, range]) -> View:
    cuts = {axis: kept for axis, kept in ranges.items() if kept != range(x.shape[axis])}
    if not cuts:
        return x
    # To ONNX, -1 is the last element, and not what lies before the first.
    ends = [kept.stop if kept.stop >= 0 else -x.shape[axis] - 1 for axis, kept in cuts.items()]
    lists = [kept.start for kept in cuts.values()], ends, map(x.position, cuts), [kept.step for kept in cuts.values()]
    shape = [len(cuts.get(axis, range(size))) for axis, size in enumerate(x.shape)]
    return _like(x, x.net.node("Slice", x.read(), *map(x.net.indices, lists)), shape)


def _slice(op: Op, x: View, begin: View, _: View) -> View:
    return _sliced(x, {axis: range(start, start + op.shape[axis]) for axis, start in enumerate(begin.numbers)})


def _strided_slice(op: Op, x: View, begin: View, end: View, strides: View) -> View:
    how, ranges, axis = op.options, {}, 0
    for entry, (start, stop, step) in enumerate(zip(begin.numbers, end.numbers, strides.numbers, strict=True)):
        bit = 1 << entry
        if how.ellipsisMask & bit:
            axis = x.rank - sum(not how.newAxisMask >> later & 1 for later in range(entry + 1, begin.size))
        elif not how.newAxisMask & bit:
            stop += start * how.offset
            kept = range(x.shape[axis])[
                None if how.beginMask & bit else start : None if how.endMask & bit else stop : step
            ]
            first = 0 if how.beginMask & bit else start % x.shape[axis]
            ranges[axis] = range(first, first + 1) if how.shrinkAxisMask & bit else kept
            axis += 1
    return _sliced(x, ranges)


def _reverse(_: Op, x: View, axes: View) -> View:
    return _sliced(x, {axis % x.rank: range(x.shape[axis])[::-1] for axis in axes.numbers})


def _split(op: Op, x: View, axis: int, lengths: list[int]) -> list[View]:
    parts = op.net.node_with(len(lengths), "Split", x.read(), op.net.indices(lengths), axis=x.position(axis))
    shapes = ([length if a == axis % x.rank else size for a, size in enumerate(x.shape)] for length in lengths)
    return [View.of(op.net, part, shape, x.order, x.dtype) for part, shape in zip(parts, shapes, strict=True)]


def _split_as_shaped(op: Op, x: View, axis: View) -> list[View]:
    return _split(op, x, axis.numbers[0], [shape[axis.numbers[0]] for shape in op.shapes])


def _concatenate(op: Op, *parts: View) -> View:
    _, order = aligned(parts)
    axis = order.index(op.options.axis % len(order))
    return op.result(op.net.node("Concat", *(part.read(order) for part in parts), axis=axis), order)


def _pack(op: Op, *parts: View) -> View:
    shape = [1 if axis == op.options.axis % len(op.shape) else size for axis, size in enumerate(op.shape)]
    return _concatenate(op, *(part.reshaped(shape) for part in parts))


def _padded(x: View, amounts: np.ndarray, *value: str, mode: str = "constant") -> str:
    return x.net.node("Pad", x.read(), x.net.indices(amounts[x.order].T.ravel()), *value, mode=mode)


def _pad(op: Op, x: View, paddings: View, filling: View | None = None) -> View:
    amounts = paddings.constant
    if filling is not None and not filling.is_constant:
        return op.result(_padded(x, amounts, filling.reshaped([]).read()), x.order)
    value = filling.constant.item() if filling else 0
    if filling and filling.grid:
        value = (value - filling.grid.zeros[0]) * filling.grid.scales[0]
    result = op.result(_padded(x, amounts, *[op.net.constant(value, x.dtype)] * bool(value)), x.order)
    is_border = x.rank == 4 and not amounts[[0, 3]].any()
    return replace(result, border=Border(x, amounts[1:3].T.ravel().tolist(), value)) if is_border else result


def _mirror_pad(op: Op, x: View, paddings: View) -> View:
    if op.options.mode == schema.MirrorPadMode.REFLECT:
        return op.result(_padded(x, paddings.constant, mode="reflect"), x.order)
    for axis, amounts in enumerate(paddings.constant):  # ONNX has no mode that repeats the edge
        if amounts.any():
            places = np.pad(np.arange(x.shape[axis]), amounts, "symmetric")
            picked = op.net.node("Gather", x.read(), op.net.indices(places), axis=x.position(axis))
            x = _like(x, picked, [*x.shape[:axis], len(places), *x.shape[axis + 1 :]])
    return x


def _tile(op: Op, x: View, repeats: View) -> View:
    return op.result(op.net.node("Tile", x.read(), op.net.indices(repeats.constant[x.order])), x.order)


def _broadcast(op: Op, x: View, _: View) -> View:
    x = x.reshaped([1] * (len(op.shape) - x.rank) + x.shape)
    return op.result(op.net.node("Expand", x.read(), op.net.indices(op.shape[axis] for axis in x.order)), x.order)


def _gather(op: Op, x: View, indices: View, axis: int) -> View:
    axis, shift = axis % x.rank, indices.rank - 1
    order: list[int] = []
    for own in x.order:
        order += [axis + other for other in indices.order] if own == axis else [own + shift * (own > axis)]
    indices = indices if indices.dtype == "int32" else indices.cast("int64")
    return op.result(op.net.node("Gather", x.read(), indices.read(), axis=x.position(axis)), order)


def _gather_along(op: Op, x: View, indices: View) -> View:
    if op.options.batchDims:
        raise NotImplementedError("it has batch axes")
    return _gather(op, x, indices, op.options.axis)


def _gather_nd(op: Op, x: View, indices: View) -> View:
    return op.result(op.net.node("GatherND", x.read_plain(), indices.cast("int64").read_plain()))


def _one_hot(op: Op, indices: View, depth: View, on: View, off: View) -> View:
    """By comparing, since ONNX counts negative indices from the end."""
    net, axis, rank = op.net, op.options.axis % len(op.shape), len(op.shape)
    classes = net.constant(np.arange(depth.numbers[0]).reshape(-1, *[1] * (rank - axis - 1)), indices.dtype)
    given = indices.reshaped([*indices.shape[:axis], 1, *indices.shape[axis:]]).read_plain()
    return op.result(where(op, net.node("Equal", given, classes), on.read(), off.read()))


def _segments(reduction: str) -> Translator:
    def combine(op: Op, x: View, segments: View, _: View) -> View:
        net, limits = op.net, np.finfo(x.dtype) if x.dtype == "float32" else np.iinfo(x.dtype)
        neutral = net.constant({"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction], x.dtype)
        places = segments.cast("int64").reshaped([*segments.shape, 1]).read_plain()
        empty = net.node("Expand", neutral, net.indices(op.shape))
        return op.result(net.node("ScatterND", empty, places, x.read_plain(), reduction=reduction))

    return combine


def _space_to_batch(op: Op, x: View, block: View, paddings: View) -> View:
    steps, count = block.numbers, block.size
    amounts = np.pad(paddings.constant, [(1, x.rank - count - 1), (0, 0)])
    x = _like(x, _padded(x, amounts), (x.shape + amounts.sum(1)).tolist())
    pairs = [size for pair in zip(op.shape[1:], steps, strict=False) for size in pair]
    x = x.reshaped([x.shape[0], *pairs, *x.shape[count + 1 :]])
    inner, outer = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    return x.transposed([*inner, 0, *outer, *range(2 * count + 1, x.rank)])


def _batch_to_space(op: Op, x: View, block: View, crops: View) -> View:
    steps, count = block.numbers, block.size
    whole = [op.shape[0], *np.multiply(x.shape[1 : count + 1], steps).tolist(), *x.shape[count + 1 :]]
    x = x.reshaped([*steps, op.shape[0], *x.shape[1:]])
    pairs = [axis for place in range(count) for axis in (count + 1 + place, place)]
    x = x.transposed([count, *pairs, *range(2 * count + 1, x.rank)]).reshaped(whole)
    starts = enumerate(crops.constant[:, 0].tolist(), 1)
    return _sliced(x, {axis: range(start, start + op.shape[axis]) for axis, start in starts})


OPS: dict[str, Translator] = {
    **dict.fromkeys(("EXPAND_DIMS", "RESHAPE", "SQUEEZE"), lambda op, x, *_: x),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": _broadcast,
    "CONCATENATION": _concatenate,
    "EMBEDDING_LOOKUP": lambda op, indices, table: _gather(op, table, indices, 0),
    "FILL": lambda op, shape, value: _broadcast(op, value, shape),
    "GATHER": _gather_along,
    "GATHER_ND": _gather_nd,
    "MIRROR_PAD": _mirror_pad,
    "ONE_HOT": _one_hot,
    "PACK": _pack,
    "REVERSE_V2": _reverse,
    "SLICE": _slice,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPLIT": lambda op, axis, x: _split_as_shaped(op, x, axis),
    "SPLIT_V": lambda op, x, _, axis: _split_as_shaped(op, x, axis),
    "STRIDED_SLICE": _strided_slice,
    "TILE": _tile,
    "TRANSPOSE": lambda _, x, permutation: x.transposed([axis % x.rank for axis in permutation.numbers]),
    "UNPACK": lambda op, x: _split(op, x, op.options.axis, [1] * len(op.shapes)),
    "UNSORTED_SEGMENT_MAX": _segments("max"),
    "UNSORTED_SEGMENT_MIN": _segments("min"),
    "UNSORTED_SEGMENT_PROD": _segments("mul"),
    "UNSORTED_SEGMENT_SUM": _segments("add"),
}
