"""Lazy layouts: a tensor keeps its axes in whatever order it has, and data moves only when an op needs another.

ONNX has pictures channel-first and TFLite channel-last. The lowering and the ONNX writer both translate a graph of one
kind (the *described* tensors) into a graph of the other (the *stored* ones), and this spares them most transposes.
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, TypeVar

from .ir.dims import example_of

next_serial = itertools.count().__next__


class LazyTensor(ABC):
    """A described tensor, held in a stored tensor whose axis i is the described tensor's axis `order[i]`.

    `shape` and all axes in arguments are the described tensor's. A subclass says how a stored tensor is reshaped and
    transposed, and gives each new tensor the `next_serial()`.
    """

    order: Sequence[int]
    serial: int  # which of two tensors was made later

    @property
    @abstractmethod
    def sizes(self) -> list[int]:
        """The shape of the stored tensor."""

    @property
    @abstractmethod
    def is_constant(self) -> bool:
        """Whether its values are known, so that rearranging them costs nothing at run time."""

    @abstractmethod
    def _reshape(self, sizes: Sequence[int], order: Sequence[int]) -> Self:
        """The stored tensor reshaped to `sizes`, which are often its own, and labelled with `order`."""

    @abstractmethod
    def _transpose(self, permutation: Sequence[int], order: Sequence[int]) -> Self:
        """The stored tensor transposed by `permutation`, which does move data, and labelled with `order`."""

    @property
    def rank(self) -> int:
        """The number of its axes."""
        return len(self.order)

    @property
    def shape(self) -> list[int]:
        """The shape of the described tensor."""
        sizes = self.sizes
        return [sizes[position] for position in self.positions(range(self.rank))]

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.sizes)

    def position(self, axis: int) -> int:
        """Where the stored tensor has this axis. A negative axis counts from the end."""
        return self.order.index(axis % self.rank)

    def positions(self, axes: Sequence[int]) -> list[int]:
        """Where the stored tensor has each of these axes."""
        return [self.position(axis) for axis in axes]

    def order_with_last(self, *axes: int) -> list[int]:
        """The order that ends with these axes, and leaves the others as they are."""
        last = [axis % self.rank for axis in axes]
        return [axis for axis in self.order if axis not in last] + last

    def in_order(self, order: Sequence[int]) -> Self:
        """The same described tensor, stored in this order. If only axes of size 1 move, that takes a reshape."""
        permutation, sizes = self.positions(order), self.sizes
        if len(find_runs(permutation, sizes)) > 1:
            return self._transpose(permutation, list(order))
        return self._reshape([sizes[position] for position in permutation], list(order))

    def with_last(self, *axes: int) -> Self:
        """The same described tensor, stored with these axes last."""
        return self.in_order(self.order_with_last(*axes))

    def transposed(self, permutation: Sequence[int]) -> Self:
        """The described tensor transposed. The stored one stays as it is."""
        return self._reshape(self.sizes, [list(permutation).index(axis) for axis in self.order])

    def reshaped(self, shape: Sequence[int]) -> Self:
        """The described tensor reshaped. Data moves only if axes that are split or merged do not lie side by side."""
        before = self.shape
        if list(shape) == before:
            return self
        if example_of(math.prod(shape)) != example_of(self.size):
            raise ValueError(f"{before} cannot be reshaped to {list(shape)}")
        if not self.size:
            return self._reshape(list(shape), list(range(len(shape))))
        needed, order = orders_for_reshape(before, self.order, shape)
        return self.in_order(needed)._reshape([shape[axis] for axis in order], order)

    def with_rank(self, rank: int) -> Self:
        """The described tensor with leading axes of size 1, as broadcasting adds them."""
        return self.reshaped([1] * (rank - self.rank) + self.shape)


Tensor = TypeVar("Tensor", bound=LazyTensor)


def aligned(operands: Sequence[Tensor], preferred: Sequence[int] | None = None) -> tuple[list[Tensor], list[int]]:
    """Gives the operands one rank, and picks the order to read them in: the largest one's, so that little data moves.

    Among equals it is the `preferred` order, or else the latest one's, which shows what the layers nearby need.
    """
    rank = max(operand.rank for operand in operands)
    expanded = [operand.with_rank(rank) for operand in operands]
    priorities = [
        (not x.is_constant, example_of(x.size), x.order == preferred, given.serial)
        for x, given in zip(expanded, operands, strict=True)
    ]
    return expanded, list(expanded[priorities.index(max(priorities))].order)


def orders_for_reshape(
    before: Sequence[int], order: Sequence[int], after: Sequence[int]
) -> tuple[list[int], list[int]]:
    """The order that a tensor must be in to be reshaped, and the one that it is in afterwards.

    Axes that are split or merged must lie side by side. All others stay where they are.
    """
    position = list(order).index
    old, new = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (before, after))
    if bool(old) != bool(new):  # an open size that can only be 1
        return list(range(len(before))), list(range(len(after)))
    blocks = []
    while old:
        ours, theirs = [old.pop(0)], [new.pop(0)]
        while old or new:  # with open sizes, a block ends only where its sides are known to be equal
            difference = math.prod(before[a] for a in ours) - math.prod(after[a] for a in theirs)
            if old and new and not difference:
                break
            shorter, rest = (ours, old) if old and (example_of(difference) <= 0 or not new) else (theirs, new)
            shorter.append(rest.pop(0))
        blocks.append((ours, theirs))
    in_place = sorted(blocks, key=lambda block: max(map(position, block[0])))
    # If even the last axis has to move, there is no layout left to keep, and the described one is likeliest to suit.
    if in_place and in_place[-1][0][-1] == max(in_place[-1][0], key=position):
        blocks = in_place
    return (
        _with_unit_axes([axis for ours, _ in blocks for axis in ours], before),
        _with_unit_axes([axis for _, theirs in blocks for axis in theirs], after),
    )


def _with_unit_axes(order: list[int], shape: Sequence[int]) -> list[int]:
    for axis, size in enumerate(shape):
        if size == 1:
            order.insert(axis, axis)
    return order


def find_runs(permutation: Sequence[int], sizes: Sequence[int]) -> list[list[int]]:
    """The axes longer than 1, in their new order, grouped where they stay neighbours. With one group, no data moves."""
    long = [axis for axis, size in enumerate(sizes) if size != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in permutation if axis in long):
        if runs and long.index(axis) == long.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs
