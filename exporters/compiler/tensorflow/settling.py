"""Finds out, by value, which way round a converted model has its outputs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...records.errors import StageError
from .layouts import channels_last, find_permutation
from .lowering.tensors import LaidOut

Function = Callable[[list[LaidOut]], list[LaidOut]]


def settle(
    converted: Callable[[list[Any]], Any],
    example: list[np.ndarray],
    expected: list[np.ndarray],
    unordered_axes: Sequence[int | None] = (),
    keep_order: bool = False,
) -> tuple[Function, list[np.ndarray]]:
    """`converted` takes what onnx2tf's models take. Also gives its results, in ONNX's axis order."""

    def call(inputs: list[LaidOut]) -> list[Any]:
        arranged = [x.arranged(None if keep_order else channels_last(x.rank)) for x in inputs]
        return tf.nest.flatten(converted(arranged))

    try:
        results = [np.asarray(result) for result in call(as_variables(example))]
    except (tf.errors.OpError, ValueError, TypeError) as cause:
        raise StageError(f"gave a model that does not run: {' '.join(str(cause).split())[:300]}") from cause
    if len(results) != len(expected):
        raise StageError(f"gave a model with {len(results)} outputs, not {len(expected)}")
    orders = list(map(find_permutation, expected, results, unordered_axes or [None] * len(expected)))

    def function(inputs: list[LaidOut]) -> list[LaidOut]:
        described = zip(call(inputs), results, expected, orders, strict=True)
        return [
            LaidOut.of(_of_fixed_shape(tf.cast(y, want.dtype), have.shape), order) for y, have, want, order in described
        ]

    return function, [LaidOut.of(have, order).numpy() for have, order in zip(results, orders, strict=True)]


def _of_fixed_shape(y: Any, shape: Sequence[int]) -> Any:
    """Neither TFLite nor OpenCV has EnsureShape."""
    return y if y.shape.is_fully_defined() else tf.reshape(y, shape)


def as_variables(arrays: list[np.ndarray]) -> list[LaidOut]:
    return [LaidOut.of(tf.constant(array)) for array in arrays]
