"""Whether two builds of a model are the same, but for the last bits that differ between processors."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from ...evaluation.excerpts import read_outputs

_WEIGHT_TOLERANCE = 1e-6  # of a tensor's largest value; folding constants rounds a few times
_OUTPUT_TOLERANCE = 1e-3


def is_same_model(one: Path, other: Path) -> bool:
    (graph, weights), (other_graph, other_weights) = _split(one), _split(other)
    return graph == other_graph and all(
        _is_close(*pair, _WEIGHT_TOLERANCE) for pair in zip(weights, other_weights, strict=True)
    )


def are_same_outputs(one: Path, other: Path) -> bool:
    """Values are sorted, since rounding can reorder the rows of a top-k. Any other order shows in the graph."""
    return all(
        _is_close(np.sort(first, axis=None), np.sort(second, axis=None), _OUTPUT_TOLERANCE)
        for samples in zip(_compared(one), _compared(other), strict=True)
        for first, second in zip(*samples, strict=True)
    )


def _split(path: Path) -> tuple[bytes, list[np.ndarray]]:
    """The model without its weights, and those."""
    model = onnx.load(path)
    constants = [item.t for node in model.graph.node for item in node.attribute if item.HasField("t")]
    tensors = [tensor for tensor in (*model.graph.initializer, *constants) if tensor.raw_data]
    weights = [numpy_helper.to_array(tensor) for tensor in tensors]
    for tensor in tensors:
        tensor.ClearField("raw_data")
    return model.SerializeToString(deterministic=True), weights


def _is_close(first: np.ndarray, second: np.ndarray, tolerance: float) -> bool:
    if first.shape != second.shape or first.dtype.kind != "f":
        return np.array_equal(first, second)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=tolerance * float(largest), equal_nan=True)


def _compared(path: Path) -> Iterator[list[np.ndarray]]:
    return (sample.arrays for sample in read_outputs(path) if sample.is_whole)
