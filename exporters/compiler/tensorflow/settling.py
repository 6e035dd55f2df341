"""Finds the axis order of each output of onnx2tf's models. It goes by their values, never by their shapes."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from ...records.errors import StageError
from ..conversion.attempts import Source
from ..conversion.layouts import Order
from ..onnx.reference import Arrays
from .writer import Function


def channels_last(rank: int) -> list[int]:
    """Returns the order that onnx2tf gives an input of this rank."""
    return [0, *range(2, rank), 1] if 3 <= rank <= 5 else list(range(rank))


def settle(
    model: Callable[[list[tf.Tensor]], object], source: Source, keep_order: bool = False
) -> tuple[Function, Arrays]:
    """Returns the model as a function with the source's axis orders, and its results on the example in ONNX's."""
    example, expected = source.reference.example, source.reference.expected

    def call(inputs: Sequence[tf.Tensor], orders: Sequence[Order]) -> list[tf.Tensor]:
        wanted = (None if keep_order else channels_last(x.ndim) for x in example)
        return tf.nest.flatten(model(list(map(_reordered, inputs, orders, wanted))))

    try:
        results = [np.asarray(y) for y in call([*map(tf.constant, example)], [None] * len(example))]
    except (tf.errors.OpError, ValueError, TypeError) as cause:
        raise StageError(f"gave a model that does not run: {' '.join(str(cause).split())[:300]}") from cause
    if len(results) != len(expected):
        raise StageError(f"gave a model with {len(results)} outputs, not {len(expected)}")
    unordered = [tensor.unordered_axis for tensor in source.reference.outputs or []] or [None] * len(expected)
    orders = list(map(find_order, expected, results, unordered))

    def function(*inputs: tf.Tensor) -> list[tf.Tensor]:
        outputs = [
            tf.cast(
                y if y.shape.is_fully_defined() else tf.reshape(y, have.shape), want.dtype
            )  # TFLite has no EnsureShape
            for y, have, want in zip(call(inputs, source.input_orders), results, expected, strict=True)
        ]
        return list(map(_reordered, outputs, orders, source.output_orders))

    return function, [y.transpose(np.argsort(order)) for y, order in zip(results, orders, strict=True)]


def find_order(expected: np.ndarray, found: np.ndarray, unordered_axis: int | None = None) -> list[int]:
    """Returns the permutation that takes `expected` closest to `found`, or the identity if none gives its shape."""
    expected, found = (np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in (expected, found))

    def distance(order: list[int]) -> float:
        pair = [expected, found.transpose(np.argsort(order))]
        return np.abs(np.subtract(*(pair if unordered_axis is None else np.sort(pair, unordered_axis + 1)))).sum()

    # The usual one first, since with axes of length 1 several are right, and it needs no transpose.
    orders = (channels_last(expected.ndim), *map(list, itertools.permutations(range(expected.ndim))))
    fitting = [order for order in orders if tuple(expected.shape[axis] for axis in order) == found.shape]
    return min(fitting, key=distance, default=list(range(found.ndim)))


def _reordered(x: tf.Tensor, have: Order, want: Order) -> tf.Tensor:
    axes = list(range(x.shape.rank))
    permutation = [(have or axes).index(axis) for axis in want or axes]
    return x if permutation == axes else tf.transpose(x, permutation)
