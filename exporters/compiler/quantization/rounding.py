"""Adaptive rounding: each weight's rounding error is made up for by weights whose inputs move with its own.

This is the error feedback of GPTQ (Frantar et al., 2022), on the second moments of a layer's input windows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..tflite.flatbuffer import Graph
from ..tflite.precision import WEIGHTED, layer_parts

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


class DepthwiseMoments:
    """The same for each channel alone."""

    def __init__(self) -> None:
        self.total: Any = 0
        self.count = 0

    def add(self, windows: np.ndarray) -> None:
        rows = np.ascontiguousarray(windows.transpose(2, 1, 0))
        self.total += rows @ rows.transpose(0, 2, 1)
        self.count += len(windows)


def plain_layers(graph: Graph) -> Iterator[Any]:
    """Weighted ops with constant weights whose last axis runs over their input's channels."""
    for op in graph.ops:
        if graph.op_name(op) in WEIGHTED:
            data, weights, bias = layer_parts(graph, op)
            is_constant = graph.is_constant(weights) and (bias < 0 or graph.is_constant(bias))
            if is_constant and not graph.is_constant(data) and graph.shape(data)[-1] == graph.shape(weights)[-1]:
                yield op


def weight_scales(weights: np.ndarray, per_channel: bool, axis: int = 0, given: bool = False) -> np.ndarray:
    """Shaped to broadcast over the weights. `given`: they may be integers already, whose scale is then found again."""
    axes = tuple(other for other in range(weights.ndim) if other != axis or not per_channel)
    largest = np.maximum(weights.max(axes, keepdims=True), -weights.min(axes, keepdims=True))
    largest = np.where(largest > 1e-20, largest, max(largest.max(), 1e-9)).astype(np.float32)
    steps = np.zeros_like(largest)
    for count in range(LARGEST, 0, -1) if given else ():
        exact = weights / largest * count
        steps[(steps == 0) & (np.abs(exact - np.rint(exact)).max(axes, keepdims=True) < 1e-3)] = count
        if steps.all():
            break
    return largest / np.where(steps > 0, steps, np.float32(LARGEST))


def round_adaptively(weights: np.ndarray, moments: Moments, per_channel: bool) -> np.ndarray:
    """int8 steps, in the shape of `weights`."""
    exact = (weights / weight_scales(weights, per_channel)).reshape(len(weights), -1, weights.shape[-1])
    steps = np.empty_like(exact)
    for block, moment in zip(moments.blocks, moments.sums(), strict=True):
        part = exact[:, :, block]
        steps[:, :, block] = _with_error_feedback(part.reshape(len(part), -1), moment, moments.count).reshape(
            part.shape
        )
    return steps.astype(np.int8).reshape(weights.shape)


def round_depthwise(weights: np.ndarray, moments: DepthwiseMoments, per_channel: bool) -> np.ndarray:
    """The same, for all channels at once."""
    wanted = (weights / weight_scales(weights, per_channel, 3)).reshape(-1, weights.shape[-1]).T
    taps, total = wanted.shape[1], moments.total.astype(np.float64)
    power = np.trace(total, axis1=1, axis2=2)[:, None, None] / taps
    factors = np.linalg.cholesky(total / np.maximum(power, 1e-30) + _damping(taps, moments.count) * np.eye(taps))
    errors = np.zeros_like(wanted)
    for tap in reversed(range(taps)):
        target = wanted[:, tap] + (factors[:, :, tap] * errors).sum(1) / factors[:, tap, tap]
        errors[:, tap] = wanted[:, tap] - np.rint(target).clip(-LARGEST, LARGEST)
    return np.rint(wanted - errors).T.astype(np.int8).reshape(weights.shape)


def _damping(width: int, windows: int) -> float:
    """Few windows make chance correlations, which this keeps from being trusted."""
    return 0.01 + 0.05 * width / windows


def _with_error_feedback(exact: np.ndarray, moment: np.ndarray, windows: int) -> np.ndarray:
    width, power = len(moment), np.diag(moment)
    if not 0 < power.mean() < np.inf:
        return np.rint(exact)
    damping = _damping(width, windows)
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
