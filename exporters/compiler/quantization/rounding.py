"""Adaptive rounding: each weight's rounding error is made up for by weights whose inputs move with its own.

This is the error feedback of GPTQ (Frantar et al., 2022), on the second moments of a layer's input windows.
"""

import numpy as np

from .cholesky import cholesky

LARGEST = 127
_LOWEST, _HIGHEST = np.array(-LARGEST, np.float32), np.array(LARGEST, np.float32)
_WIDEST_BLOCK = 576  # inputs in different blocks count as unrelated, which keeps the cost linear in a layer's width
_BATCH = 512  # windows per matrix product


def weight_scales(weights: np.ndarray, per_channel: bool, axis: int = 0, given: bool = False) -> np.ndarray:
    """Symmetric scales that broadcast over the weights. If `given`, it looks for scales that they were rounded with."""
    axes = tuple(other for other in range(weights.ndim) if other != axis or not per_channel)
    largest = np.maximum(weights.max(axes, keepdims=True), -weights.min(axes, keepdims=True))
    largest = np.where(largest > 1e-20, largest, max(largest.max(), 1e-9)).astype(np.float32)
    steps = np.zeros_like(largest)
    # PyTorch also uses -128, which TFLite does not. Moving that one value by a step costs less than a new scale.
    for count in (*range(LARGEST, 0, -1), LARGEST + 1) if given else ():
        exact = weights / largest * count
        steps[(steps == 0) & (np.abs(exact - np.rint(exact)).max(axes, keepdims=True) < 1e-3)] = count
        if steps.all():
            break
    return largest / np.where(steps > 0, steps, np.float32(LARGEST))


def round_keeping_sums(exact: np.ndarray, output_axis: int) -> np.ndarray:
    """Rounds weights so that each output's errors add up to half a step at most. Whole numbers stay as they are.

    That needs no samples (SQuant, Guo et al., 2022). Inputs share a mean, which would multiply the sum of the errors.
    """
    moved = np.moveaxis(exact, output_axis, 0)
    steps = np.rint(rows := moved.reshape(len(moved), -1))
    excess = np.rint((steps - rows).sum(1, keepdims=True))
    ranks = np.argsort(np.argsort((rows - steps) * np.sign(excess), 1, kind="stable"), 1)
    return np.moveaxis((steps - np.sign(excess) * (ranks < np.abs(excess))).reshape(moved.shape), 0, output_axis)


class Moments:
    """The sum of x xᵀ over a layer's input windows x, for blocks of whole channels."""

    def __init__(self, taps: int, channels: int) -> None:
        parts = -(-channels // max(1, _WIDEST_BLOCK // taps))
        self._blocks = [slice(channels * part // parts, channels * (part + 1) // parts) for part in range(parts)]
        self._sums = [np.zeros((taps * (block.stop - block.start),) * 2, np.float32) for block in self._blocks]
        self._waiting, self._count = list[np.ndarray](), 0

    def add(self, windows: np.ndarray) -> None:
        """Takes in an array [windows, taps, channels]."""
        self._waiting.append(windows)
        self._count += len(windows)
        if sum(map(len, self._waiting)) >= _BATCH:
            self._sum_up()

    def add_products(self, products: np.ndarray, count: int) -> None:
        """Takes in the sum of x xᵀ over so many whole windows, as an array [taps, channels, taps, channels]."""
        self._count += count
        for block, total in zip(self._blocks, self._sums, strict=True):
            total += products[:, block, :, block].reshape(total.shape)

    def round(self, weights: np.ndarray, per_channel: bool) -> np.ndarray:
        """The int8 weights that change the layer's results least on the windows so far."""
        self._sum_up()
        exact = (weights / weight_scales(weights, per_channel)).reshape(len(weights), -1, weights.shape[-1])
        steps = np.empty(exact.shape, np.int8)
        for block, moment in zip(self._blocks, self._sums, strict=True):
            rows = exact[:, :, block].reshape(len(exact), -1)
            steps[:, :, block] = _with_error_feedback(rows, moment, self._count).reshape(*exact.shape[:2], -1)
        return steps.reshape(weights.shape)

    def _sum_up(self) -> None:
        if self._waiting:
            windows, self._waiting = np.concatenate(self._waiting), []
            for block, total in zip(self._blocks, self._sums, strict=True):
                rows = windows[:, :, block].reshape(len(windows), -1)
                total += rows.T @ rows


class DepthwiseMoments:
    """The sum of x xᵀ over the input windows x of each channel alone."""

    def __init__(self, taps: int, channels: int) -> None:
        self._sums, self._count = np.zeros((channels, taps, taps), np.float32), 0

    def add(self, windows: np.ndarray) -> None:
        """Takes in an array [windows, taps, channels]."""
        rows = np.ascontiguousarray(windows.transpose(2, 1, 0))
        self._sums += rows @ rows.transpose(0, 2, 1)
        self._count += len(windows)

    def round(self, weights: np.ndarray, per_channel: bool) -> np.ndarray:
        """The int8 weights that change the layer's results least, found for all channels at once."""
        wanted = (weights / weight_scales(weights, per_channel, 3)).reshape(-1, weights.shape[-1]).T
        taps, total = wanted.shape[1], self._sums.astype(np.float64)
        power = np.trace(total, axis1=1, axis2=2)[:, None, None] / taps
        factors = np.linalg.cholesky(total / np.maximum(power, 1e-30) + _damping(taps, self._count) * np.eye(taps))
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
    damped = moment.take(order, 0).take(order, 1) / power.mean()
    damped.flat[:: width + 1] += np.float32(damping)
    factor = cholesky(damped)
    feedback = np.ascontiguousarray((factor / np.diag(factor)).T)
    wanted = exact.T.take(order, 0)
    errors, steps = np.zeros_like(wanted), np.empty_like(wanted)
    for stop in range(width, 0, -32):
        start = max(0, stop - 32)
        # Until its turn, a row of `errors` holds its target. The diagonal of `feedback` is 1, so one product adds both.
        errors[start:stop] = wanted[start:stop] + feedback[start:stop, stop:] @ errors[stop:]
        for row in range(stop - 1, start - 1, -1):
            rounded = np.rint(feedback[row, row:stop].dot(errors[row:stop]), out=steps[row])
            np.minimum(np.maximum(rounded, _LOWEST, out=rounded), _HIGHEST, out=rounded)
            np.subtract(wanted[row], rounded, out=errors[row])
    return steps.take(np.argsort(order), 0).T
