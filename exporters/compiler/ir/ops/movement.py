"""Ops that rearrange, pick, repeat or pad values, and compute none."""

import math
from collections.abc import Iterable, Mapping

from ..dims import Dim, Shape, is_fixed_at, product, sliced_length
from ..op import Activation, Channels, Op, Operand, OptionalOperand, Tie
from ..values import DType


def _changed(dims: Shape, changes: Mapping[int, Iterable[Dim]]) -> Shape:
    """The shape with some axes replaced, each by any number of others."""
    changes = {axis % len(dims): new for axis, new in changes.items()}
    return tuple(new for axis, dim in enumerate(dims) for new in changes.get(axis, [dim]))


def _inserted(dims: Shape, axis: int, dim: Dim) -> Shape:
    axis %= len(dims) + 1
    return *dims[:axis], dim, *dims[axis:]


class Move(Op):
    """An op whose results are elements of x."""

    tie, channels = Tie.picks, Channels.moves


class Reshape(Move, name="RESHAPE", int8=1, int16=1):
    """The same elements in another shape, of which one size may be -1. Early files give that as `new_shape`."""

    new_shape: tuple[int, ...] = ()
    shape = OptionalOperand(1)

    def result_shape(self) -> Shape:
        sizes = self.shape.integers if self.shape and self.shape.rank == 1 else self.new_shape
        return tuple(product(self.x.dims) // -math.prod(sizes) if size == -1 else size for size in sizes)


class Squeeze(Move, name="SQUEEZE", int8=1, int16=1):
    """Drops these axes of length 1, or all of them if none is named."""

    squeeze_dims: tuple[int, ...] = ()

    def result_shape(self) -> Shape:
        axes = self.squeeze_dims or [axis for axis, dim in enumerate(self.x.dims) if is_fixed_at(dim, 1)]
        return _changed(self.x.dims, dict.fromkeys(axes, ()))


class ExpandDims(Move, name="EXPAND_DIMS", int8=1, int16=1):
    """Inserts an axis of length 1."""

    axis = Operand(1)

    def result_shape(self) -> Shape:
        return _inserted(self.x.dims, self.axis.integers[0], 1)


class Transpose(Move, name="TRANSPOSE", int8=2, bool=3, int16=5):
    """Permutes the axes."""

    permutation = Operand(1)

    def result_shape(self) -> Shape:
        return tuple(self.x.dims[axis] for axis in self.permutation.integers)

    def feature_version(self) -> int:
        return 8 if self.x.rank > 6 else {5: 4, 6: 6}.get(self.x.rank, 1)


class Concatenation(Move, name="CONCATENATION", int8=2, int16=3, uint32=4):
    """Joins its operands along an axis."""

    axis: int = 0
    activation: Activation = Activation.none
    tie = Tie.joins

    def result_shape(self) -> Shape:
        return _changed(self.x.dims, {self.axis: [sum(value.dims[self.axis] for value in self.inputs)]})


class Pack(Move, name="PACK", int8=2, int16=3, uint32=4):
    """Stacks its operands along a new axis."""

    axis: int = 0
    tie = Tie.joins

    def result_shape(self) -> Shape:
        return _inserted(self.x.dims, self.axis, len(self.inputs))


class Unpack(Move, name="UNPACK", uint8=2, int8=2, bool=3, int16=4):
    """One result for each index along an axis, without that axis."""

    axis: int = 0

    def result_shapes(self) -> list[Shape]:
        return [_changed(self.x.dims, {self.axis: ()})] * int(self.x.dims[self.axis])


class Split(Move, name="SPLIT", int8=2, int32=3, int16=4):
    """Cuts x along an axis into equal parts."""

    num_splits: int = 0
    axis, x = Operand(0), Operand(1)

    def result_shapes(self) -> list[Shape]:
        (axis,) = self.axis.integers
        return [_changed(self.x.dims, {axis: [self.x.dims[axis] // self.num_splits]})] * self.num_splits


class SplitV(Move, name="SPLIT_V", int8=2, int16=2):
    """Cuts x along an axis into parts of these sizes, of which one may be -1."""

    sizes, axis = Operand(1), Operand(2)

    def result_shapes(self) -> list[Shape]:
        (axis,), sizes = self.axis.integers, self.sizes.integers
        rest = self.x.dims[axis] - sum(sizes) - 1
        return [_changed(self.x.dims, {axis: [rest if size == -1 else size]}) for size in sizes]


class Slice(Move, name="SLICE", int8=2, int16=4, uint32=6):
    """A box of x. A size of -1 reaches the end of its axis."""

    begin, size = Operand(1), Operand(2)

    def result_shape(self) -> Shape:
        sizes = enumerate(self.size.integers)
        return tuple(self.x.dims[axis] - self.begin.integers[axis] if size == -1 else size for axis, size in sizes)

    def feature_version(self) -> int:
        return 5 if self.x.rank > 4 else 1


class StridedSlice(Move, name="STRIDED_SLICE", int8=2, int16=2, bool=3, uint32=7):
    """NumPy's basic indexing. Each mask has a bit for each entry of `begin`."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    offset: bool = False  # `end` counts from `begin`
    begin, end, strides = Operand(1), Operand(2), Operand(3)

    def index(self) -> tuple[slice | int | None, ...]:
        """What NumPy would be indexed with, with an entry for every axis of x."""
        entries: list[slice | int | None] = []
        rows = list(zip(self.begin.integers, self.end.integers, self.strides.integers, strict=True))
        unnamed = [slice(None)] * (self.x.rank - len(rows) + (self.ellipsis_mask | self.new_axis_mask).bit_count())
        for position, (begin, end, stride) in enumerate(rows):
            if self.ellipsis_mask & (bit := 1 << position):
                entries, unnamed = entries + unnamed, []
            elif (self.new_axis_mask | self.shrink_axis_mask) & bit:
                entries.append(None if self.new_axis_mask & bit else begin)
            else:
                stop = None if self.end_mask & bit else end + begin * self.offset
                entries.append(slice(None if self.begin_mask & bit else begin, stop, stride))
        return *entries, *unnamed

    def result_shape(self) -> Shape:
        dims, result = iter(self.x.dims), list[Dim]()
        for entry in self.index():
            dim = 1 if entry is None else next(dims)
            if entry is None or isinstance(entry, slice):
                result.append(sliced_length(dim, entry or slice(None)))
        return tuple(result)

    def feature_version(self) -> int:
        return 8 if self.offset else 6 if self.ellipsis_mask or self.new_axis_mask else 4 if self.x.rank > 4 else 1


class Gather(Move, name="GATHER", int8=2, bool=3, int16=4):
    """Takes the entries at these indices along an axis. The first `batch_dims` axes of both go together."""

    axis: int = 0
    batch_dims: int = 0
    indices = Operand(1)

    def result_shape(self) -> Shape:
        return _changed(self.x.dims, {self.axis: self.indices.dims[self.batch_dims :]})

    def feature_version(self) -> int:
        return 6 if self.indices.dtype == "int16" else 5 if self.batch_dims else 1


class GatherNd(Op, name="GATHER_ND", int8=1, int16=3, bool=5):
    """Takes the entries whose leading coordinates lie along the last axis of `indices`."""

    indices, tie = Operand(1), Tie.picks

    def result_shape(self) -> Shape:
        return *self.indices.dims[:-1], *self.x.dims[int(self.indices.dims[-1]) :]


class EmbeddingLookup(Op, name="EMBEDDING_LOOKUP"):
    """Takes these rows of a table."""

    indices, x = Operand(0), Operand(1)

    def result_shape(self) -> Shape:
        return *self.indices.dims, *self.x.dims[1:]


class Tile(Move, name="TILE", int8=3):
    """Repeats x so many times along each axis."""

    multiples = Operand(1)

    def result_shape(self) -> Shape:
        return tuple(dim * count for dim, count in zip(self.x.dims, self.multiples.integers, strict=True))


class BroadcastTo(Op, name="BROADCAST_TO", int8=3, int16=3):
    """Repeats x along its axes of length 1, and along new leading ones."""

    shape, tie = Operand(1), Tie.picks

    def result_shape(self) -> Shape:
        return tuple(self.shape.integers)

    def feature_version(self) -> int:
        return 2  # no runtime has version 1


class Fill(Op, name="FILL", bool=2):
    """A tensor of this shape, with the scalar x everywhere."""

    shape, x = Operand(0), Operand(1)

    def result_shape(self) -> Shape:
        return tuple(self.shape.integers)


class ReverseV2(Op, name="REVERSE_V2", bool=2, int8=3, int16=3):
    """Reverses these axes."""

    axes, tie = Operand(1), Tie.picks


class Padding(Op, int8=2, int16=3):
    """Lengthens each axis by the two amounts in its row of `paddings`."""

    paddings, tie = Operand(1), Tie.picks

    def result_shape(self) -> Shape:
        return tuple(dim + sum(ends) for dim, ends in zip(self.x.dims, self.paddings.constant.tolist(), strict=True))

    def feature_version(self) -> int:
        return 4 if self.x.rank > 4 and not isinstance(self, MirrorPad) else 1


class Pad(Padding, name="PAD", bool=5):
    """Pads with zeros."""


class PadV2(Padding, name="PADV2", bool=5):
    """Pads with a scalar."""

    fill, tie = Operand(2), Tie.joins


class MirrorPad(Padding, name="MIRROR_PAD"):
    """Pads with a reflection, which repeats the edge itself if it `is_symmetric`."""

    is_symmetric: bool = False
    channels = Channels.moves


class SpaceToDepth(Move, name="SPACE_TO_DEPTH", int8=2):
    """Moves each square block of pixels into the channels."""

    block_size: int = 0

    def result_shape(self) -> Shape:
        batch, height, width, depth = self.x.dims
        return batch, height // self.block_size, width // self.block_size, depth * self.block_size**2


class DepthToSpace(Move, name="DEPTH_TO_SPACE", int8=2):
    """Spreads the channels over square blocks of pixels."""

    block_size: int = 0

    def result_shape(self) -> Shape:
        batch, height, width, depth = self.x.dims
        return batch, height * self.block_size, width * self.block_size, depth // self.block_size**2


class BatchBlocks(Op, int8=2, int16=4):
    """Moves blocks of places into the batch or out of it. TensorFlow puts the two around a dilated convolution."""

    block_shape, margins, tie = Operand(1), Operand(2), Tie.picks

    def _spatial(self) -> list[tuple[Dim, int, int]]:
        margins = self.margins.constant.sum(1).tolist()
        return list(zip(self.x.dims[1:], self.block_shape.integers, margins, strict=False))

    def feature_version(self) -> int:
        return 1 if self.x.rank == 4 else 3


class SpaceToBatchNd(BatchBlocks, name="SPACE_TO_BATCH_ND"):
    """Pads by `margins`, and makes each place within a block a sample of its own."""

    def result_shape(self) -> Shape:
        sizes = [(dim + margin) // block for dim, block, margin in self._spatial()]
        return self.x.dims[0] * math.prod(self.block_shape.integers), *sizes, *self.x.dims[1 + len(sizes) :]


class BatchToSpaceNd(BatchBlocks, name="BATCH_TO_SPACE_ND"):
    """Undoes SPACE_TO_BATCH_ND, and cuts off `margins`."""

    def result_shape(self) -> Shape:
        sizes = [dim * block - margin for dim, block, margin in self._spatial()]
        return self.x.dims[0] // math.prod(self.block_shape.integers), *sizes, *self.x.dims[1 + len(sizes) :]


class OneHot(Op, name="ONE_HOT"):
    """A new axis of length `depth`, with `on` at the index in x and `off` elsewhere."""

    axis: int = 0
    depth, on, off = Operand(1), Operand(2), Operand(3)

    def result_shape(self) -> Shape:
        return _inserted(self.x.dims, self.axis, self.depth.integers[0])

    def result_types(self) -> list[DType]:
        return [self.on.dtype]
