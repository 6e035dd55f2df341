"""A TFLite tensor, as seen in the ONNX tensor that holds its values. Data moves only when an op needs it to."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..axes import find_runs, orders_for_reshape
from .network import Grid, Network

NCHW = [0, 3, 1, 2]


@dataclass(frozen=True)
class Border:
    """What a pad has added around a picture. The window that reads the picture can often add that itself."""

    inside: "View"
    pads: list[int]  # top, left, bottom, right
    value: float


@dataclass(frozen=True, eq=False)
class View:
    net: Network
    source: str | np.ndarray  # an ONNX tensor, or a constant's values
    source_shape: list[int]  # it may still have to be reshaped to `sizes`
    shape: list[int]  # as TFLite has it
    order: list[int]  # axis i of the ONNX tensor is TFLite's axis order[i]
    dtype: str  # of the values that it stands for
    grid: Grid | None = None
    border: Border | None = None
    serial: int = field(default_factory=itertools.count().__next__)  # which of two was computed later

    @classmethod
    def of(cls, net: Network, source: Any, shape: Sequence[int], order: Sequence[int] | None, dtype: str) -> "View":
        order = list(order or range(len(shape)))
        return cls(net, source, [shape[axis] for axis in order], list(shape), order, dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def sizes(self) -> list[int]:
        return [self.shape[axis] for axis in self.order]

    @property
    def is_constant(self) -> bool:
        return isinstance(self.source, np.ndarray)

    @property
    def constant(self) -> np.ndarray:
        """As it is stored, in TFLite's order."""
        if not isinstance(self.source, np.ndarray):
            raise NotImplementedError("an operand that decides its shape or its axes depends on the data")
        return self.source.reshape(self.sizes).transpose([self.position(axis) for axis in range(self.rank)])

    @property
    def numbers(self) -> list[int]:
        return self.constant.ravel().tolist()

    def position(self, axis: int) -> int:
        return self.order.index(axis % self.rank)

    def with_last(self, *axes: int) -> list[int]:
        """The order that ends with these axes, and leaves the others as they are."""
        last = [axis % self.rank for axis in axes]
        return [axis for axis in self.order if axis not in last] + last

    def transposed(self, permutation: Sequence[int]) -> "View":
        order = [list(permutation).index(axis) for axis in self.order]
        return replace(self, shape=[self.shape[axis] for axis in permutation], order=order, border=None)

    def reshaped(self, shape: Sequence[int]) -> "View":
        if list(shape) == self.shape:
            return self
        needed, order = orders_for_reshape(self.shape, self.order, shape)
        ready = self._in_order(needed)
        long, units = ([axis for axis in order if (shape[axis] == 1) == is_unit] for is_unit in (False, True))
        if len(shape) == len(ready.source_shape) and [shape[a] for a in long] == [
            n for n in ready.source_shape if n > 1
        ]:
            order = [(units if size == 1 else long).pop(0) for size in ready.source_shape]  # which spares a Reshape
        return replace(ready, shape=list(shape), order=order, border=None)

    def on_grid(self, grid: Grid) -> "View":
        if grid == self.grid:
            return self
        border = self.border if self.border and self.border.inside.grid == grid else None
        return replace(self, source=self.net.quantize(self.real_source(), grid), grid=grid, border=border)

    def mapped(self, function: Callable[[str], str], dtype: str | None = None) -> "View":
        """For an op that treats each element alike, and so takes any layout."""
        return View(
            self.net, function(self.real_source()), self.source_shape, self.shape, self.order, dtype or self.dtype
        )

    def cast(self, dtype: str) -> "View":
        return self if dtype == self.dtype else self.mapped(lambda x: self.net.cast(x, dtype), dtype)

    def read(self, order: Sequence[int] | None = None, *, as_weights: bool = False) -> str:
        """The name of its real values with the axes in this order, or else in the one that they have."""
        return self._in_order(self.order if order is None else order).settled().real_source(as_weights)

    def read_plain(self) -> str:
        return self.read(range(self.rank))

    def _in_order(self, order: Sequence[int]) -> "View":
        permutation = [self.position(axis) for axis in order]
        if len(find_runs(permutation, self.sizes)) <= 1:
            return replace(self, order=list(order))
        before = self.settled().source
        if isinstance(before, np.ndarray):
            after: str | np.ndarray = before.transpose(permutation)
        else:
            after = self.net.moved("Transpose", before, self.grid, permutation)
        return replace(self, source=after, source_shape=[self.shape[axis] for axis in order], order=list(order))

    def settled(self) -> "View":
        if self.source_shape == (sizes := self.sizes):
            return self
        if isinstance(self.source, np.ndarray):
            return replace(self, source=self.source.reshape(sizes), source_shape=sizes)
        return replace(self, source=self.net.moved("Reshape", self.source, self.grid, sizes), source_shape=sizes)

    def real_source(self, as_weights: bool = False) -> str:
        source, grid = self.source, self.grid
        if isinstance(source, np.ndarray):
            if grid and len(grid.scales) > 1:
                grid = replace(grid, axis=self.position(grid.axis))
            elif grid and not as_weights:  # beside an activation, it must have that one's type
                source, grid = _retyped(source, grid, as_activation(grid, self.net))
            source = self.net.stored(source)
        return self.net.dequantize(source, grid) if grid else source


def as_activation(grid: Grid, net: Network) -> Grid:
    """Signed and unsigned bytes hold the same values, 128 apart."""
    if np.dtype(grid.dtype).itemsize > 1:
        return grid
    shift = np.iinfo(net.bytes_as).min - np.iinfo(grid.dtype).min
    return replace(grid, dtype=net.bytes_as, zeros=tuple(zero + shift for zero in grid.zeros))


def _retyped(values: np.ndarray, old: Grid, new: Grid) -> tuple[np.ndarray, Grid]:
    return np.asarray(values.astype(np.int64) + new.zeros[0] - old.zeros[0], new.dtype), new


def aligned(operands: Sequence[View]) -> tuple[list[View], list[int]]:
    """The operands at one rank, and the order for them: that of the largest, and among equals of the latest."""
    rank = max(operand.rank for operand in operands)
    operands = [operand.reshaped([1] * (rank - operand.rank) + operand.shape) for operand in operands]
    return operands, max(operands, key=lambda x: (not x.is_constant, x.size, x.serial)).order
