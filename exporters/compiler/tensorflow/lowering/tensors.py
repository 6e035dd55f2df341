"""A tensor that knows where each of its ONNX axes lies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf


@dataclass(frozen=True)
class LaidOut:
    tensor: Any  # TensorFlow's, or NumPy's for a constant
    order: Sequence[int]  # axis i of `tensor` is ONNX's axis order[i]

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
    def is_constant(self) -> bool:
        return isinstance(self.tensor, np.ndarray)

    @property
    def constant(self) -> np.ndarray:
        if not self.is_constant:
            raise NotImplementedError("an operand is computed at run time")
        return self.numpy()

    def numpy(self) -> np.ndarray:
        return np.asarray(self.tensor).transpose([self.position(axis) for axis in range(self.rank)])

    def position(self, axis: int) -> int:
        return list(self.order).index(axis % self.rank)

    def like(self, tensor: Any) -> "LaidOut":
        return LaidOut(tensor, self.order)

    def arranged(self, order: Sequence[int] | None) -> Any:
        """The tensor with its axes in this order; None is ONNX's own. Data moves only if it has to."""
        permutation = [self.position(axis) for axis in order or range(self.rank)]
        if permutation == sorted(permutation):
            return self.tensor
        if self.is_constant:
            return self.tensor.transpose(permutation)
        sizes = list(self.tensor.shape)
        shape, runs = [sizes[axis] for axis in permutation], _runs(permutation, sizes)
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
        """Axes that are split or merged must lie side by side. All others stay where they are."""
        before = self.shape
        if list(shape) == before:
            return self
        old, new = ([axis for axis, size in enumerate(sizes) if size != 1] for sizes in (before, shape))
        blocks = []
        while old:
            ours, theirs = [old.pop(0)], [new.pop(0)]
            while difference := math.prod(before[a] for a in ours) - math.prod(shape[a] for a in theirs):
                shorter, rest = (ours, old) if difference < 0 else (theirs, new)
                shorter.append(rest.pop(0))
            blocks.append((ours, theirs))
        blocks.sort(key=lambda block: max(map(self.position, block[0])))
        adjacent = self.arranged(_with_unit_axes([axis for ours, _ in blocks for axis in ours], before))
        order = _with_unit_axes([axis for _, theirs in blocks for axis in theirs], shape)
        sizes = [shape[axis] for axis in order]
        return LaidOut(adjacent.reshape(sizes) if self.is_constant else tf.reshape(adjacent, sizes), order)


def aligned(operands: Sequence[LaidOut]) -> tuple[list[Any], Sequence[int]]:
    """The operands at one rank and in one order: that of the largest, so that the least data moves."""
    rank = max(operand.rank for operand in operands)
    operands = [operand.reshaped([1] * (rank - operand.rank) + operand.shape) for operand in operands]
    order = max(operands, key=lambda operand: (not operand.is_constant, math.prod(operand.shape))).order
    return [operand.arranged(order) for operand in operands], order


def _with_unit_axes(order: list[int], shape: Sequence[int]) -> list[int]:
    for axis, size in enumerate(shape):
        if size == 1:
            order.insert(axis, axis)
    return order


def _runs(permutation: list[int], sizes: list[int]) -> list[list[int]]:
    """The axes longer than 1, in their new order, grouped where they stay neighbours."""
    long = [axis for axis, size in enumerate(sizes) if size != 1]
    runs: list[list[int]] = []
    for axis in (axis for axis in permutation if axis in long):
        if runs and long.index(axis) == long.index(runs[-1][-1]) + 1:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    return runs
