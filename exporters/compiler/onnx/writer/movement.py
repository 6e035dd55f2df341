"""The ONNX forms of ops that pick or rearrange elements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...axes import aligned
from ...ir import ops
from ...ir.values import Value
from .elementwise import where
from .translating import Scope, translate
from .views import Border, View


def _like(x: View, name: str, shape: Sequence[int]) -> View:
    """The result of a step that keeps the order and the quantization of x."""
    return View.of(x.net, name, shape, x.dtype, x.order).quantized(x.quantization)


def _sliced(x: View, ranges: dict[int, range]) -> View:
    cuts = {axis: kept for axis, kept in ranges.items() if kept != range(x.shape[axis])}
    if not cuts:
        return x
    # To ONNX, -1 is the last element, and not what lies before the first.
    ends = [kept.stop if kept.stop >= 0 else -x.shape[axis] - 1 for axis, kept in cuts.items()]
    lists = [kept.start for kept in cuts.values()], ends, map(x.position, cuts), [kept.step for kept in cuts.values()]
    shape = [len(cuts.get(axis, range(size))) for axis, size in enumerate(x.shape)]
    return _like(x, x.net.node("Slice", x.read(), *map(x.net.indices, lists)), shape)


def _padded(x: View, amounts: np.ndarray, *value: str, mode: str = "constant") -> str:
    return x.net.node("Pad", x.read(), x.net.indices(amounts[list(x.order)].T.ravel()), *value, mode=mode)


@translate.register
def _reshape(op: ops.Reshape | ops.Squeeze | ops.ExpandDims, scope: Scope) -> View:
    return scope[op.x]  # the caller reshapes every result


@translate.register
def _transpose(op: ops.Transpose, scope: Scope) -> View:
    return scope[op.x].transposed([axis % op.x.rank for axis in op.permutation.integers])


@translate.register
def _slice(op: ops.Slice | ops.StridedSlice | ops.ReverseV2, scope: Scope) -> View:
    if isinstance(op, ops.Slice):
        index = [slice(start, start + size) for start, size in zip(op.begin.integers, op.result.shape, strict=True)]
    elif isinstance(op, ops.StridedSlice):
        index = [i if isinstance(i, slice) else slice(i, i + 1 or None) for i in op.index() if i is not None]
    else:
        axes = {axis % op.x.rank for axis in op.axes.integers}
        index = [slice(None, None, -1 if axis in axes else 1) for axis in range(op.x.rank)]
    return _sliced(scope[op.x], {axis: range(size)[index[axis]] for axis, size in enumerate(op.x.shape)})


@translate.register
def _split(op: ops.Split | ops.SplitV | ops.Unpack, scope: Scope) -> list[View]:
    x, net = scope[op.x], scope.net
    axis = (op.axis if isinstance(op, ops.Unpack) else op.axis.integers[0]) % x.rank
    lengths = [1 if isinstance(op, ops.Unpack) else value.shape[axis] for value in op.outputs]
    parts = net.node_with(len(lengths), "Split", x.read(), net.indices(lengths), axis=x.position(axis))
    shapes = ([*x.shape[:axis], length, *x.shape[axis + 1 :]] for length in lengths)
    return [View.of(net, part, shape, x.dtype, x.order) for part, shape in zip(parts, shapes, strict=True)]


@translate.register
def _concatenate(op: ops.Concatenation | ops.Pack, scope: Scope) -> View:
    axis, parts = op.axis % op.result.rank, [scope[_before_requantizing(value, scope)] for value in op.inputs]
    if isinstance(op, ops.Pack):
        parts = [part.reshaped([*part.shape[:axis], 1, *part.shape[axis:]]) for part in parts]
    _, order = aligned(parts)
    sizes = [op.result.shape[own] for own in order]
    if scope.net.dialect.joins_rows_in_4d and len(sizes) == 3 and order[1] == axis and sizes[1] > sizes[2]:
        pictures = (part.transposed(order).reshaped([sizes[0], 1, part.shape[axis], sizes[2]]) for part in parts)
        joined = scope.net.node("Concat", *(picture.read_plain() for picture in pictures), axis=2)
        return replace(scope.view(op.result, joined, order), source_shape=[sizes[0], 1, *sizes[1:]])
    joined = scope.net.node("Concat", *(part.read(order) for part in parts), axis=order.index(axis))
    return scope.view(op.result, joined, order)


def _before_requantizing(part: Value, scope: Scope) -> Value:
    """Skips the QUANTIZE that gives a part the scale of the whole, since ONNX's Concat takes parts of any scale.

    ONNX Runtime would merge two roundings in a row into one with a third scale, which NPUs can lack the kernels for.
    """
    op = scope.producers.get(part)
    return op.x if isinstance(op, ops.Quantize) and op.x.dtype == part.dtype else part


@translate.register
def _pad(op: ops.Pad | ops.PadV2, scope: Scope) -> View:
    x, amounts, value = scope[op.x], op.paddings.constant, 0.0
    if isinstance(op, ops.PadV2):
        if not op.fill.is_constant:
            return scope.view(op.result, _padded(x, amounts, scope[op.fill].reshaped([]).read()), x.order)
        value = (op.fill.quantized.dequantize(op.fill.constant) if op.fill.quantization else op.fill.constant).item()
    result = scope.view(op.result, _padded(x, amounts, *[x.net.constant(value, x.dtype)] * bool(value)), x.order)
    is_border = x.rank == 4 and not amounts[[0, 3]].any()
    return replace(result, border=Border(x, amounts[1:3].T.ravel().tolist(), value)) if is_border else result


@translate.register
def _mirror_pad(op: ops.MirrorPad, scope: Scope) -> View:
    x = scope[op.x]
    if not op.is_symmetric:
        return scope.view(op.result, _padded(x, op.paddings.constant, mode="reflect"), x.order)
    for axis, amounts in enumerate(op.paddings.constant):  # ONNX has no mode that repeats the edge
        if amounts.any():
            places = np.pad(np.arange(x.shape[axis]), amounts, "symmetric")
            picked = x.net.node("Gather", x.read(), x.net.indices(places), axis=x.position(axis))
            x = _like(x, picked, [*x.shape[:axis], len(places), *x.shape[axis + 1 :]])
    return x


@translate.register
def _repeat(op: ops.Tile | ops.BroadcastTo | ops.Fill, scope: Scope) -> View:
    x = scope[op.x].with_rank(op.result.rank)
    kind, numbers = ("Tile", op.multiples.integers) if isinstance(op, ops.Tile) else ("Expand", op.result.shape)
    return scope.view(op.result, x.net.node(kind, x.read(), x.net.indices(numbers[axis] for axis in x.order)), x.order)


@translate.register
def _gather(op: ops.Gather | ops.EmbeddingLookup, scope: Scope) -> View:
    if isinstance(op, ops.Gather) and op.batch_dims:
        raise NotImplementedError("it has batch axes")
    x, indices = scope[op.x], scope[op.indices]
    axis, shift, order = op.axis % x.rank if isinstance(op, ops.Gather) else 0, indices.rank - 1, list[int]()
    for own in x.order:
        order += [axis + other for other in indices.order] if own == axis else [own + shift * (own > axis)]
    indices = indices if indices.dtype == "int32" else indices.cast("int64")
    return scope.view(op.result, x.net.node("Gather", x.read(), indices.read(), axis=x.position(axis)), order)


@translate.register
def _gather_nd(op: ops.GatherNd, scope: Scope) -> View:
    operands = scope[op.x].read_plain(), scope[op.indices].cast("int64").read_plain()
    return scope.view(op.result, scope.net.node("GatherND", *operands))


@translate.register
def _one_hot(op: ops.OneHot, scope: Scope) -> View:
    """Compares with each class, since ONNX's OneHot counts negative indices from the end."""
    net, x, on, axis = scope.net, scope[op.x], scope[op.on], op.axis % op.result.rank
    classes = net.constant(np.arange(op.depth.integers[0]).reshape(-1, *[1] * (x.rank - axis)), x.dtype)
    is_hit = net.node("Equal", x.reshaped([*x.shape[:axis], 1, *x.shape[axis:]]).read_plain(), classes)
    return scope.view(op.result, where(net, on.dtype, is_hit, on.read(), scope[op.off].read()))


@translate.register
def _space_to_batch(op: ops.SpaceToBatchNd, scope: Scope) -> View:
    x, steps, count = scope[op.x], op.block_shape.integers, op.block_shape.size
    amounts = np.pad(op.margins.constant, [(1, x.rank - count - 1), (0, 0)])
    x = _like(x, _padded(x, amounts), (x.shape + amounts.sum(1)).tolist())
    pairs = [size for pair in zip(op.result.shape[1:], steps, strict=False) for size in pair]
    x = x.reshaped([x.shape[0], *pairs, *x.shape[count + 1 :]])
    inner, outer = range(2, 2 * count + 1, 2), range(1, 2 * count, 2)
    return x.transposed([*inner, 0, *outer, *range(2 * count + 1, x.rank)])


@translate.register
def _batch_to_space(op: ops.BatchToSpaceNd, scope: Scope) -> View:
    x, steps, count, shape = scope[op.x], op.block_shape.integers, op.block_shape.size, op.result.shape
    whole = [shape[0], *np.multiply(x.shape[1 : count + 1], steps).tolist(), *x.shape[count + 1 :]]
    x = x.reshaped([*steps, shape[0], *x.shape[1:]])
    pairs = [axis for place in range(count) for axis in (count + 1 + place, place)]
    x = x.transposed([count, *pairs, *range(2 * count + 1, x.rank)]).reshaped(whole)
    starts = enumerate(op.margins.constant[:, 0].tolist(), 1)
    return _sliced(x, {axis: range(start, start + shape[axis]) for axis, start in starts})
