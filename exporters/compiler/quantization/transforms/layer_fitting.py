"""Fits one integer layer's weights and bias to a target, by weighted least squares.

An error counts only as far as the layer's activation function lets it through. Most results of a trained layer lie
where its ReLU is flat, and correcting their errors would put new ones into the few that matter.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Op
from ...ir.values import Quantization
from ..activations import Consumers, only_reader, self_gate
from ..cholesky import solve
from ..rounding import Moments, weight_scales
from ..running import WORKERS

WIDEST = 1200  # inputs. A wider layer has too few windows for each to fit more than its bias
_LEAST_PASSED = np.float32(0.01)  # so that a channel that no window has made active still has a mean
_WORTH_A_THREAD = 2 * 10**7  # multiply-adds
_RAREST = 0.05  # a channel that is active less often is corrected only in part, since its few errors say little


class Rows(NamedTuple):
    """What a layer is fitted on, with a row for each window of its input."""

    stored: np.ndarray  # the input's integers
    target: np.ndarray  # the results that it should give, before its activation function
    passed: np.ndarray  # the share of each result's error that counts


def passed_on(op: Op, results: np.ndarray, consumers: Consumers) -> np.ndarray:
    """For each of an op's results, the share of an error that its activation function lets through."""
    reader, slopes = only_reader(op.result, consumers), np.ones(results.shape, np.float32)
    if clip := ops.CLIPS.get(op.activation):
        slopes *= (results > clip.bounds[0]) & (results < clip.bounds[1])
    elif gated := self_gate(op.result, consumers):  # the slope of a SiLU or a hard-swish, roughly
        slopes = (results * (np.float32(0.4) * (1 if gated.gain is None else gated.gain)) + np.float32(0.5)).clip(0, 1)
    elif isinstance(reader, ops.LeakyRelu):
        slopes[results < 0] = reader.alpha
    elif isinstance(reader, ops.Prelu) and reader.y.is_constant and reader.y.size == results.shape[-1]:
        slopes = np.where(results < 0, reader.y.constant.ravel(), slopes)
    return np.abs(slopes, out=slopes) + _LEAST_PASSED  # their squares would leave too few windows that count


def refit(graph: Graph, op: ops.Layer, weights: np.ndarray, rows: Rows, is_shared: bool) -> None:
    """Gives the integer layer a new bias and, if they are its own and have a scale for each channel, new weights.

    `weights` are those of the float layer.
    """
    (stored, target, passed), kind, step = rows, op.weights.quantized, np.float32(op.x.quantized.scale)
    middle, shares = (stored.sum(0, np.int32) / len(stored)).astype(np.float32), passed / passed.sum(0)
    x = stored - middle
    x *= step
    if kind.is_per_channel and not is_shared and op.output_axis:  # each channel reads only itself, and gets a gain
        results = _results(op, kind.dequantize(op.weights.constant), x)
        gains = _gains(_centred(results, shares), _centred(target - results, shares), passed)
        op.weights = graph.new_constant(op.weights.constant, kind := Quantization("int8", kind.scales * gains, 0, 3))
    elif kind.is_per_channel and not is_shared and math.prod(x.shape[1:]) <= min(WIDEST, len(x) / 4):
        change, products = _ridge(x.reshape(len(x), -1), _centred(target - _results(op, weights, x), shares), passed)
        weights = weights + change.T.reshape(weights.shape)
        (moments := Moments(*x.shape[1:])).add_products(products.reshape(x.shape[1:] * 2), len(x))
        scales = weight_scales(weights, True).ravel()
        if (scales >= kind.scales / 2).all():  # finer ones were ruled out for the kernel's sake
            op.weights = graph.new_constant(moments.round(weights, True), kind := Quantization("int8", scales))
    rounded, mean = op.weights.constant.astype(np.float32), (middle[None] - op.x.quantized.zero_point) * step
    reached = _weighted_sums(_results(op, rounded, x), shares) + _results(op, rounded, mean)[0]
    bias, steps = _weighted_sums(target, shares) - reached * kind.scales, op.x.quantized.scales * kind.scales
    op.bias = graph.new_constant(np.rint(bias / steps).clip(-(2**30), 2**30), Quantization("int32", steps))


def _results(layer: ops.Layer, weights: np.ndarray, windows: np.ndarray) -> np.ndarray:
    if layer.output_axis:
        return np.einsum("ntc,tc->nc", windows, weights.reshape(windows.shape[1:]))
    rows, matrix = windows.reshape(len(windows), -1), weights.reshape(len(weights), -1).T
    if len(rows) * matrix.size < _WORTH_A_THREAD:
        return rows @ matrix
    with ThreadPoolExecutor(WORKERS) as threads:
        return np.concatenate(list(threads.map(lambda half: rows[half] @ matrix, _halves(len(rows)))))


def _weighted_sums(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("nc,nc->c", values, weights))


def _centred(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return np.asarray(values - _weighted_sums(values, shares))


def _halves(count: int) -> tuple[slice, slice]:
    return np.s_[: count // 2], np.s_[count // 2 :]


def _trust(explained: np.ndarray, added: np.ndarray) -> np.ndarray:
    """The factor for the mean of two fits, each of which was made on one half of the rows and judged on the other."""
    alone = np.clip(explained / (added + 1e-30), 0, 1)
    return np.asarray(2 * alone / (1 + alone))  # the mean has half the noise


def _gains(x: np.ndarray, errors: np.ndarray, passed: np.ndarray) -> np.ndarray:
    """For each channel, the factor with which its x makes up for its errors best."""
    seen = x * passed
    powers, products = (np.array([_weighted_sums(seen[r], y[r]) for r in _halves(len(x))]) for y in (x, errors))
    fits = products / (powers + 1e-20)
    trust = _trust((fits * products[::-1]).sum(0), (np.square(fits) * powers[::-1]).sum(0))
    return np.asarray(1 + fits.mean(0) * trust).clip(1 / 2, 2)


def _ridge(x: np.ndarray, errors: np.ndarray, passed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights that predict the errors from x, and the sum of x xᵀ.

    All channels share that sum, as if each were active in random windows. The weights shrink as far as they fail on
    windows that they were not fitted on.
    """
    seen, width = passed * errors, x.shape[1]
    often = np.maximum(passed.mean(0), np.float32(_RAREST))

    def fit(own: slice, other: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        moment = x[own].T @ x[own]
        damped = moment.copy()
        damped.flat[:: width + 1] += 2 * np.trace(moment) / width * (1e-3 + 0.1 * width / len(x)) + 1e-20
        weights = solve(damped, x[own].T @ seen[own] / often)
        change = _centred(x[other] @ weights, passed[other] / passed[other].sum(0))
        return weights, moment, np.array([np.vdot(change, seen[other]), np.vdot(change, change * passed[other])])

    with ThreadPoolExecutor(WORKERS) as threads:
        one, other = threads.map(fit, _halves(len(x)), _halves(len(x))[::-1])
    return (one[0] + other[0]) / 2 * _trust(*one[2] + other[2]), one[1] + other[1]
