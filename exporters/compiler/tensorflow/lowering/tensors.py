"""A tensor that knows where each of its ONNX axes lies."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from ...axes import find_runs, orders_for_reshape

NHWC = [0, 2, 3, 1]


class NotConstant(NotImplementedError):
    """An operand that decides a shape, or which ops are written, is computed at run time."""

    def __init__(self, operands: Sequence["LaidOut"]) -> None:
        super().__init__("an operand that must be constant in a graph of fixed shapes depends on the data")
        self.operands = operands


@dataclass(frozen=True, eq=False)
class LaidOut:
    tensor: Any  # TensorFlow's, or NumPy's for a constant
    order: Sequence[int]  # axis i of `tensor` is ONNX's axis order[i]
    serial: int = field(default_factory=itertools.count().__next__)  # which of two was made later

    @classmethod
    def of(cls, tensor: Any, order: Sequence[int] | None = None) -> "LaidOut":
        return cls(tensor, list(order or range(len(tensor.shape))))

    @property
    def rank(self) -> int:
        return len(self.order)

    @property
    def shape(self) -> list[int]:
        return [self.tensor.shape[self.position(axis)] for axis in range(self.rank)]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.tensor.dtype if self.is_constant else self.tensor.dtype.as_numpy_dtype)

    @property
    def is_constant(self) -> bool:
        return isinstance(self.tensor, np.ndarray)

    @property
    def constant(self) -> np.ndarray:
        if not self.is_constant:
            raise NotConstant([self])
        return self.numpy()

    def numpy(self) -> np.ndarray:
        return np.asarray(self.tensor).transpose([self.position(axis) for axis in range(self.rank)])

    def position(self, axis: int) -> int:
        return list(self.order).index(axis % self.rank)

    def like(self, tensor: Any) -> "LaidOut":
        return LaidOut(tensor, self.order)

    def cast(self, dtype: Any) -> "LaidOut":
        if self.dtype == dtype:
            return self
        return self.like(self.tensor.astype(dtype) if self.is_constant else tf.cast(self.tensor, dtype))

    def transposed(self, permutation: Sequence[int]) -> "LaidOut":
        """No data moves."""
        return LaidOut(self.tensor, [list(permutation).index(axis) for axis in self.order])

    def sliced(self, slices: Mapping[int, slice]) -> "LaidOut":
        sizes = self.shape
        cuts = {axis: cut for axis, cut in slices.items() if range(sizes[axis])[cut] != range(sizes[axis])}
        if not cuts:
            return self
        if self.rank <= 5 or self.is_constant:
            return self.like(self.tensor[tuple(cuts.get(axis, slice(None)) for axis in self.order)])
        for axis, cut in cuts.items():  # TFLite slices five axes at most
            self = self.along(axis, lambda rows, cut=cut: rows[:, cut])
        return self

    def along(self, axis: int, function: Callable[..., Any]) -> "LaidOut":
        """Applies a function to a view of three axes, of which this is the middle one. It may change that length."""
        sizes, position = list(self.tensor.shape), self.position(axis)
        before, after = sizes[:position], sizes[position + 1 :]
        result = function(tf.reshape(self.tensor, [math.prod(before), sizes[position], math.prod(after)]))
        return self.like(tf.reshape(result, [*before, result.shape[1], *after]))

    def arranged(self, order: Sequence[int] | None) -> Any:
        """The tensor with its axes in this order; None is ONNX's own. Data moves only if it has to."""
        permutation = [self.position(axis) for axis in order or range(self.rank)]
        if permutation == sorted(permutation):
            return self.tensor
        if self.is_constant:
            return self.tensor.transpose(permutation)
        sizes = list(self.tensor.shape)
        shape, runs = [sizes[axis] for axis in permutation], find_runs(permutation, sizes)
        if len(runs) <= 1:
            return tf.reshape(self.tensor, shape)
        if self.rank <= 4:
            return tf.transpose(self.tensor, permutation)
        # Delegates stop at rank 4 and TFLite at 6, so axes that travel together are merged.
        merged = tf.reshape(self.tensor, [math.prod(sizes[axis] for axis in run) for run in sorted(runs)])
        return tf.reshape(tf.transpose(merged, [sorted(runs).index(run) for run in runs]), shape)

    def with_last(self, axis: int) -> "LaidOut":
        order = [other for other in self.order if other != axis % self.rank] + [axis % self.rank]
        return LaidOut(self.arranged(order), order)

    def reshaped(self, shape: Sequence[int]) -> "LaidOut":
        before = self.shape
        if list(shape) == before:
            return self
        if math.prod(shape) != self.size:
            raise ValueError(f"{before} cannot be reshaped to {list(shape)}")
        if not self.size:
            return LaidOut.of(np.zeros(shape, self.dtype))
        needed, order = orders_for_reshape(before, self.order, shape)
        adjacent = self.arranged(needed)
        sizes = [shape[axis] for axis in order]
        return LaidOut(adjacent.reshape(sizes) if self.is_constant else tf.reshape(adjacent, sizes), order)


@dataclass(frozen=True)
class Series:
    """What ONNX calls a sequence. Its length is known while converting, so it leaves no trace in the graph."""

    items: list[LaidOut]


def constant(value: Any, dtype: Any = np.float32) -> LaidOut:
    return LaidOut.of(np.asarray(value, dtype))


def lying_along(values: Any, axis: int, rank: int) -> LaidOut:
    """A vector that broadcasts against this axis."""
    vector = values if isinstance(values, LaidOut) else LaidOut.of(np.asarray(values))
    return vector.reshaped([vector.size, *[1] * (rank - axis % rank - 1)])


def aligned(operands: Sequence[LaidOut]) -> tuple[list[Any], Sequence[int]]:
    """The operands at one rank and in one order: that of the largest, so that the least data moves.

    Among equals it is a picture's, or else that of the latest, which shows what the layers around here need.
    """
    rank = max(operand.rank for operand in operands)
    latest_first = sorted(range(len(operands)), key=lambda index: -operands[index].serial)
    operands = [operand.reshaped([1] * (rank - operand.rank) + operand.shape) for operand in operands]
    candidates = (operands[index] for index in latest_first)
    order = max(candidates, key=lambda x: (not x.is_constant, x.size, x.order == NHWC)).order
    return [operand.arranged(order) for operand in operands], order
