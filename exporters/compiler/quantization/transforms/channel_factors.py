"""Finds the factor for each group of channels with which the predicted error is least.

A tensor's rounding costs (its range)² times the sum of its channels' gains. A factor widens a channel's part of the
range, and lowers its gain by the square. The weights that undo it behave alike. Such a sum of products is a geometric
program, which is convex in the logarithms of the factors.
"""

from dataclasses import dataclass

import numpy as np

from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Activation
from ...ir.values import Value
from ..activations import IDENTITY, find_responses
from ..kernels import is_copy
from ..ranking import WEIGHT_NOISE, Sensitivities, Sensitivity, rounds
from ..rounding import LARGEST
from ..tails import expected_bound
from .channel_groups import FIXED, ChannelGroups

_STEPS = 255
# The norms that stand for the largest element. A finite one leaves room in the channels that matter little.
_RANGE_NORM, _WEIGHT_NORM = 16, 4
_ROUNDS = 60
_LEAST_SHARE = 0.01  # of a tensor's mean: a channel that the few probes hardly moved may yet matter
_SPREAD = 16  # factors lie within this of 1, so that the 8-bit constant of a MUL can still undo them all


@dataclass(frozen=True)
class _Norm:
    """A norm of coefficients, each times the factor of one group and divided by that of another."""

    order: int
    coefficients: np.ndarray
    times: np.ndarray | int = FIXED
    over: np.ndarray | int = FIXED


@dataclass(frozen=True)
class _Term:
    """The error's power that one rounding causes: the square of `gains`, times the square of the sum of `ends`."""

    owner: Value
    gains: _Norm
    ends: list[_Norm]


class FactorProblem:
    """The predicted error of a graph as a function of its channels' factors."""

    def __init__(
        self, graph: Graph, groups: ChannelGroups, sensitivities: Sensitivities, rounded: set[Value], per_channel: bool
    ) -> None:
        self._groups, self._sensitivities = groups, sensitivities
        self._highest = np.full(groups.count, np.log(_SPREAD))
        self._is_pinned = np.arange(groups.count) == FIXED
        self.signs, self._has_sign = np.ones(groups.count), np.zeros(groups.count, bool)
        self._copied: dict[Value, Value] = {}
        for op in (op for op in graph.ops if is_copy(op) and op.x.shape[-1:] == op.result.shape[-1:]):
            self._copied[op.result] = self._copied.get(op.x, op.x)
        responses, terms = find_responses(graph), list[_Term]()
        for op in graph.ops:
            for value in op.outputs:
                if (numbers := self._numbers(value)) is None:
                    continue
                response, found = responses.get(value, IDENTITY), sensitivities[value]
                low, high = _bounds(found, value.size, response.low, response.high)
                if isinstance(op, ops.Relu6) or op.activation == Activation.relu6:
                    self._keep_below_six(numbers, found, value.size)
                if value in rounded and (rounds(op) or value in groups.entries) and (low + high).any():
                    terms.append(self._of_activation(value, numbers, found, low, high))
        for layer in dict.fromkeys([*groups.sources, *groups.sinks]):
            terms += self._of_weights(layer, per_channel) if layer.result in rounded else []
        self.owners = [term.owner for term in terms]
        self._flatten(terms)

    def _numbers(self, value: Value) -> np.ndarray | None:
        """The group of each channel, if the value has groups along its last axis alone."""
        numbers, found = self._groups.of(value), self._sensitivities.get(value)
        if not found or numbers.ndim > 1 or not numbers.any():
            return None
        if len(numbers) not in (1, len(found.gain)):
            self._is_pinned[numbers] = True
            return None
        return np.broadcast_to(numbers, found.gain.shape)

    def _keep_below_six(self, numbers: np.ndarray, found: Sensitivity, size: int) -> None:
        """A ReLU6 commutes with a factor only as long as it clamps nothing, before or after."""
        reach = _bounds(found, size, 0, np.inf)[1]
        np.minimum.at(self._highest, numbers, np.log(6 / reach.clip(1e-9, 6)))
        self._is_pinned[numbers[reach >= 6]] = True

    def _of_activation(
        self, value: Value, numbers: np.ndarray, found: Sensitivity, low: np.ndarray, high: np.ndarray
    ) -> _Term:
        # A channel that no op rectifies can be turned round, so that all reach furthest on the same side of zero.
        is_open = ~(self._groups.is_rectified | self._has_sign)[numbers]
        self.signs[numbers[is_open]], self._has_sign[numbers] = np.where(high < low, -1, 1)[is_open], True
        signs = self.signs[numbers]
        low, high = np.where(signs < 0, high, low), np.where(signs < 0, low, high)
        widths = low + high
        # A channel that would stay below one step even with the largest factor can lose no more than its values.
        gains = np.minimum(found.gain, 12 * found.stake * (_STEPS * _SPREAD / widths.max()) ** 2)
        least = _LEAST_SHARE * ((gains * widths**2).mean() or 1e-30) / np.maximum(widths, widths.max() / _SPREAD) ** 2
        gains = (gains + least) / (12 * _STEPS**2)
        ends = [_Norm(_RANGE_NORM, end, numbers) for end in (low, high) if end.any()]
        return _Term(value, _Norm(2, np.sqrt(gains), over=numbers), ends)

    def _of_weights(self, layer: ops.Layer, per_channel: bool) -> list[_Term]:
        result, source = (
            self._sensitivities.get(layer.result),
            self._sensitivities.get(self._copied.get(layer.x, layer.x)),
        )
        weights, width = layer.weights.constant, layer.result.shape[-1]
        if not result or not source or len(result.gain) != width or len(source.power) != weights.shape[-1]:
            return []
        after, before = (self._along(value) for value in (layer.result, layer.x))
        before = before if layer in self._groups.sinks else before * FIXED
        taps = layer.multiply_adds() / layer.result.size / (1 if layer.output_axis else weights.shape[-1])
        power = source.power * taps * WEIGHT_NOISE / (12 * LARGEST**2)
        if layer.output_axis:  # with a scale for each channel, a depthwise layer takes any factors for free
            gains, peaks = np.sqrt(result.gain * power), np.abs(weights).max((0, 1, 2))
            term = _Term(layer.result, _Norm(2, gains, before, after), [_Norm(_RANGE_NORM, peaks, after, before)])
            return [] if per_channel else [term]
        peaks = np.abs(weights).reshape(width, -1, weights.shape[-1]).max(1)
        columns = np.sqrt(result.gain.astype(np.float32) @ np.square(peaks))
        terms = [_Term(layer.result, _Norm(2, np.sqrt(power), before), [_Norm(_WEIGHT_NORM, columns, over=before)])]
        by_rows = _Norm(2, np.sqrt(result.gain * power.sum()), over=after), [_Norm(_RANGE_NORM, peaks.max(1), after)]
        return terms if per_channel else [*terms, _Term(layer.result, *by_rows)]

    def _along(self, value: Value) -> np.ndarray:
        numbers = self._groups.of(value)
        return np.broadcast_to(numbers.reshape(-1, numbers.shape[-1])[0], value.shape[-1:])

    def _flatten(self, terms: list[_Term]) -> None:
        """Lays all coefficients out in one array, so that a round of the solver is a few NumPy calls."""
        norms = [
            (index, norm, norm is term.gains) for index, term in enumerate(terms) for norm in (term.gains, *term.ends)
        ]
        self._term = np.array([index for index, _, _ in norms], int)
        self._is_gain = np.array([is_gain for _, _, is_gain in norms], bool)
        self._order = np.array([norm.order for _, norm, _ in norms], float)
        self._norm = np.repeat(np.arange(len(norms)), [len(norm.coefficients) for _, norm, _ in norms]).astype(int)
        self._starts = np.flatnonzero(np.diff(self._norm, prepend=-1))
        columns = [np.broadcast_arrays(norm.coefficients, norm.times, norm.over) for _, norm, _ in norms]
        coefficients, self._times, self._over = (
            np.concatenate([np.zeros(0, int), *(c[i] for c in columns)]) for i in range(3)
        )
        self._logs = np.log(np.maximum(coefficients.astype(np.float64), 1e-100))

    def _evaluate(self, logs: np.ndarray, exact: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each term's power, and half its derivative by the logarithm of each coefficient."""
        scaled = self._logs + logs[self._times] - logs[self._over]
        largest = np.maximum.reduceat(scaled, self._starts)
        shares = np.exp((scaled - largest[self._norm]) * self._order[self._norm])
        totals = np.add.reduceat(shares, self._starts)
        norms = np.exp(largest) * np.where(exact & (self._order == _RANGE_NORM), 1, totals ** (1 / self._order))
        ends = np.bincount(self._term, norms * ~self._is_gain)
        powers = np.square(norms[self._is_gain] * ends)
        pulls = powers[self._term] * np.where(self._is_gain, 1, norms / ends[self._term]) / totals
        return powers, pulls[self._norm] * shares

    def powers(self, factors: np.ndarray) -> np.ndarray:
        """The error's power that is predicted for each of `owners` with these factors."""
        return self._evaluate(np.log(np.abs(factors)), exact=True)[0] if self.owners else np.zeros(0)

    def solve(self, pinned: np.ndarray) -> np.ndarray:
        """The best factors, with 1 for the `pinned` groups. Each round moves a group to balance its pulls."""
        logs, is_free = np.zeros(self._groups.count), ~(self._is_pinned | pinned)
        products, operands = self._groups.products[0], self._groups.products[1:]
        for _ in range(_ROUNDS if self.owners else 0):
            pulls = self._evaluate(logs)[1] * (self._times != self._over)
            down, up = (np.bincount(side, pulls, len(logs)) + 1e-200 for side in (self._times, self._over))
            for side in (down, up):
                np.add.at(side, operands, side[products][None].repeat(2, 0))
            step = (np.log(up / down) / (_RANGE_NORM + 2)).clip(-0.5, 0.5) * 0.7
            logs = np.minimum(np.maximum(logs + step * is_free, -np.log(_SPREAD)), self._highest)
            logs[products] = logs[operands].sum(0)
        return np.exp(logs) * np.where(is_free, self.signs, 1)


def _bounds(found: Sensitivity, size: int, lowest: float, highest: float) -> tuple[np.ndarray, np.ndarray]:
    """How far each channel will reach below and above zero, as far as its reader can tell."""
    places, ends = size / len(found.gain), []
    # Large values often matter more than others, which counts like having fewer elements.
    mean = (found.gain * found.power).sum()
    weight = min(mean / found.stake.sum(), 1) if mean and found.stake.any() else 1
    for peaks, limit in ((-found.lows, -lowest), (found.highs, highest)):
        # Zeros are never rounded. Of the other values, the root mean square is about a third of the peak.
        moving = np.minimum(9 * found.power / np.maximum(np.square(peaks.max(0), dtype=np.float64), 1e-300), 1)
        widest = expected_bound(peaks.max(1), size * weight)
        bounds = np.minimum(expected_bound(peaks, np.maximum(places * weight * moving, 1)), widest)
        ends.append((np.minimum(bounds, limit), min(float(widest), limit)))
    (low, lowest), (high, highest) = ends
    is_silent = low + high <= 1e-6 * (lowest + highest)  # in these samples. On others it may go as far as any
    return np.where(is_silent, lowest, low), np.where(is_silent, highest, high)
