"""Adaptive rounding: each weight's rounding error is made up for by weights whose inputs move with its own.

This is the error feedback of GPTQ (Frantar et al., 2022), on the second moments of a layer's input windows.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..tflite.flatbuffer import Graph

LARGEST = 127
_WIDEST_BLOCK = 576  # inputs in different blocks count as unrelated, which keeps the cost linear in a layer's width
_BATCH = 512  # windows per matrix product


class Moments:
    """The sum of x xᵀ over windows x, for blocks of whole channels."""

    def __init__(self, taps: int, channels: int) -> None:
        parts = -(-channels // max(1, _WIDEST_BLOCK // taps))
        self.blocks = [slice(channels * part // parts, channels * (part + 1) // parts) for part in range(parts)]
        self._sums: list[Any] = [0] * parts
        self._waiting: list[np.ndarray] = []
        self.count = 0

    def add(self, windows: np.ndarray) -> None:
        self._waiting.append(windows)
        self.count += len(windows)
        if sum(map(len, self._waiting)) >= _BATCH:
            self.sums()

    def sums(self) -> list[np.ndarray]:
        if self._waiting:
            windows, self._waiting = np.concatenate(self._waiting), []
            for position, block in enumerate(self.blocks):
                rows = windows[:, :, block].reshape(len(windows), -1)
                self._sums[position] += rows.T @ rows
        return self._sums


def roundable_ops(graph: Graph) -> Iterator[Any]:
    """Dense layers and ungrouped convolutions with weights of their own."""
    consumers = graph.consumers()
    for op in graph.ops:
        kind = graph.op_name(op)
        if (
            kind in ("CONV_2D", "FULLY_CONNECTED")
            and graph.is_constant(op.inputs[1])
            and not graph.is_constant(op.inputs[0])
        ):
            is_grouped = kind == "CONV_2D" and graph.shape(op.inputs[0])[-1] != graph.shape(op.inputs[1])[-1]
            if not is_grouped and len(consumers[op.inputs[1]]) == 1:
                yield op


def weight_scales(weights: np.ndarray, per_channel: bool) -> np.ndarray:
    """As TFLite's quantizer will choose them, shaped to broadcast over the weights."""
    axes = tuple(range(1 if per_channel else 0, weights.ndim))
    return np.maximum(np.abs(weights).max(axes, keepdims=True), np.float32(1e-30)) / LARGEST


def round_adaptively(weights: np.ndarray, moments: Moments, per_channel: bool) -> np.ndarray:
    """int8 steps, in the shape of `weights`."""
    exact = (weights / weight_scales(weights, per_channel)).reshape(len(weights), -1, weights.shape[-1])
    steps = np.empty_like(exact)
    for block, moment in zip(moments.blocks, moments.sums(), strict=True):
        part = exact[:, :, block]
        steps[:, :, block] = _with_error_feedback(part.reshape(len(part), -1), moment, moments.count).reshape(
            part.shape
        )
    # The largest weight stays the largest, so that the quantizer finds the same scale again.
    steps = np.where(np.abs(exact) > LARGEST - 1e-3, np.rint(exact), steps)
    return steps.astype(np.int8).reshape(weights.shape)


def _with_error_feedback(exact: np.ndarray, moment: np.ndarray, windows: int) -> np.ndarray:
    width, power = len(moment), np.diag(moment)
    if not 0 < power.mean() < np.inf:
        return np.rint(exact)
    # Few windows make chance correlations, which damping keeps from being trusted.
    damping = 0.01 + 0.05 * width / windows
    order = np.argsort(power, kind="stable")  # rounding goes from the last to the first, so the strongest first
    damped = moment[np.ix_(order, order)] / power.mean() + np.float32(damping) * np.eye(width, dtype=np.float32)
    factor = np.linalg.cholesky(damped)
    feedback = np.ascontiguousarray((factor / np.diag(factor)).T)
    wanted = np.ascontiguousarray(exact.T[order])
    errors = np.zeros_like(wanted)
    for stop in range(width, 0, -32):
        start = max(0, stop - 32)
        targets = wanted[start:stop] + feedback[start:stop, stop:] @ errors[stop:]
        for row in range(stop - 1, start - 1, -1):
            target = targets[row - start] + feedback[row, row + 1 : stop] @ errors[row + 1 : stop]
            errors[row] = wanted[row] - np.minimum(np.maximum(np.rint(target), -LARGEST), LARGEST)
    return np.rint(wanted - errors)[np.argsort(order)].T


def save(rounded: dict[tuple[int, bool], np.ndarray], path: Path) -> None:
    """Keyed by the weight tensor, and whether its scales are per channel."""
    with path.open("wb") as stream:
        np.save(stream, np.array(list(rounded), np.int64).reshape(-1, 2))
        for steps in rounded.values():
            np.save(stream, steps)


def apply_saved(graph: Graph, path: Path, per_channel: bool, per_channel_dense: bool, in_float: set[str]) -> None:
    """Moves the float weights onto the chosen steps, where the quantizer's own rounding leaves them."""
    with path.open("rb") as stream:
        rounded = {(tensor, bool(flag)): np.load(stream) for tensor, flag in np.load(stream).tolist()}
    for op in list(roundable_ops(graph)):
        if graph.name(op.outputs[0]) not in in_float:
            tensor, by_channel = op.inputs[1], per_channel and (per_channel_dense or graph.op_name(op) == "CONV_2D")
            graph.set_constant(tensor, rounded[tensor, by_channel] * weight_scales(graph.constant(tensor), by_channel))
