"""The range that each activation in a model would take for itself."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ...records.contract import Contract
from ...records.quantization import Quant, RangeMethod
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Tie
from ..ir.values import Quantization, Range, Value
from .activations import IDENTITY, UNCLIPPED, Response, find_responses
from .kernels import is_copy, operands, reals, tie_of
from .range_methods import RangeChooser, by_method, choose_range
from .statistics import MASKED, Statistics, TensorStatistics

Ranges = dict[Value, Range]
_SQUASHING = ops.Logistic, ops.Softmax, ops.Tanh  # their results fill the range that their kernels dictate
_HAIR = 2e-4  # of half a step, it is still well above the error with which float32 normalizes a pixel
_NEGLIGIBLE_SHARE = 1 / 512  # of a softmax's sum: half a step of its result


def span(bounds: Range) -> float:
    """The width of the range, once it holds zero."""
    return max(bounds[1], 0.0) - min(bounds[0], 0.0)


def hull(*ranges: Range) -> Range:
    """The narrowest range that holds all of these."""
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def extremes(numbers: ArrayLike) -> Range:
    """The lowest and the highest of the numbers."""
    return float(np.min(numbers)), float(np.max(numbers))


def _activations(graph: Graph) -> list[Value]:
    return reals([*graph.inputs, *(value for op in graph.ops for value in op.outputs)])


def observed_values(graph: Graph) -> list[Value]:
    """The activations that calibration has to observe, since their range does not follow from their op."""
    implied = {op.result for op in graph.ops if is_copy(op) or isinstance(op, _SQUASHING)}
    implied -= {op.x for op in graph.ops if isinstance(op, ops.Softmax)}
    return [value for value in _activations(graph) if value not in implied]


def complete(graph: Graph, statistics: Statistics) -> Statistics:
    """Statistics for every float activation, from those of the observed ones."""
    known = dict(statistics)
    for op in graph.ops:
        if isinstance(op, _SQUASHING) and op.result_range:
            known.setdefault(op.result, TensorStatistics(*op.result_range))
        elif is_copy(op) and op.x in known:
            known.setdefault(op.result, known[op.x])
    return {value: known[value] for value in _activations(graph)}


def choose_ranges(
    graph: Graph, contract: Contract, statistics: Statistics, settings: Quant, chooser: RangeChooser | None = None
) -> Ranges:
    """The 8-bit range of every activation, and of the constants that mask a softmax."""
    responses = find_responses(graph, contract) if settings.consumer_ranges else {}
    known = complete(graph, statistics)
    stated = by_method(settings.method or RangeMethod.mse, settings.percentile)
    chooser = chooser or stated
    for output in (value for value in graph.outputs if responses.get(value, IDENTITY).bounds_are_exact):
        if choose_range(output, known[output], unit := responses[output], chooser) != (unit.low, unit.high):
            # Too much of it lies outside, so clipping its parts would gain no finer steps.
            responses = {value: UNCLIPPED if found is unit else found for value, found in responses.items()}
    responses |= _softmax_inputs(graph, known, responses) | _terms(graph, known, responses)
    copied = {op.result: op.x for op in graph.ops if is_copy(op)}
    ranges: Ranges = {}
    for value, found in known.items():
        if value in copied and value not in statistics:
            ranges[value] = ranges[copied[value]]
        else:
            # Firmware relies on an input's scale, so it depends on the samples alone, and survives a retraining.
            own = stated if value in graph.inputs else chooser
            ranges[value] = choose_range(value, found, responses.get(value, IDENTITY), own)
        if value in graph.inputs:
            ranges[value] = _without_ties(ranges[value])
    ranges |= _masks(graph, known, ranges)
    for op in graph.ops:
        if isinstance(op, ops.Gather) and op.result in ranges and op.x.is_constant:
            ranges[op.result] = extremes(op.x.constant)  # rows that no sample looked up must fit too
        elif isinstance(op, ops.Mul) and op.x in ranges and op.y.is_constant and op.y.size == 1 and not op.activation:
            scaled = extremes(np.multiply(ranges[op.x], gain := op.y.constant.item()))
            if gain and span(scaled) < 1.5 * span(ranges[op.result]):  # with this scale, nothing is rounded again
                ranges[op.result] = scaled
    return ranges


def _without_ties(bounds: Range) -> Range:
    """Widens an input's range by a hair if it ends just between two steps, as that of (pixel - 127.5) / 128 does.

    Each of the 256 levels would then be a tie, and rounding ties to even leaves only 129 of them.
    """
    is_tied = np.float32(bounds[0]) / Quantization.over(bounds).scales[0] % 1 == 1 / 2
    return (bounds[0] * (1 + _HAIR), bounds[1] * (1 + _HAIR)) if is_tied else bounds


def wide_ranges(graph: Graph, statistics: Statistics, headroom: float) -> Ranges:
    """The 16-bit range of every activation: its extremes times `headroom`, since clipping would gain nothing."""
    known = complete(graph, statistics)
    lows = {value: response.low for value, response in _softmax_inputs(graph, known, {}).items()}
    ranges = {v: (headroom * max(f.low, lows.get(v, -math.inf)), headroom * f.high) for v, f in known.items()}
    return {value: bounds if bounds[0] <= bounds[1] else (0, 0) for value, bounds in ranges.items()}


def _terms(graph: Graph, known: Statistics, responses: dict[Value, Response]) -> dict[Value, Response]:
    """A term of a sum need reach only as far as saturates what reads the sum, whatever the other term is."""
    consumers, found = graph.consumers(), {}
    for op in (op for op in graph.ops if isinstance(op, ops.Add) and not op.activation):
        total = responses.get(op.result, IDENTITY)
        if not math.isfinite(total.high - total.low) or op.x not in known or op.y not in known:
            continue
        for term, other in ((op.x, op.y), (op.y, op.x)):
            if len(consumers[term]) == 1 and term not in graph.outputs:
                low, high = total.low - known[other].high, total.high - known[other].low
                found[term] = Response(partial(np.clip, a_min=low, a_max=high), low, high)
    return found


def _softmax_inputs(graph: Graph, known: Statistics, responses: dict[Value, Response]) -> dict[Value, Response]:
    """Scores far below the highest of their row all come out as 0."""
    consumers, producers, found = graph.consumers(), graph.producers(), {}
    for scores in (op.x for op in graph.ops if isinstance(op, ops.Softmax) and op.x in known):
        low = known[scores].lowest_peak + math.log(_NEGLIGIBLE_SHARE / scores.shape[-1])
        value, is_masked = scores, known[scores].low < MASKED
        while math.isfinite(low) and (responses or is_masked) and len(consumers[value]) == 1:
            found[value] = replace(responses.get(value, IDENTITY), low=low, keeps_low=is_masked)
            if not (before := producers.get(value)) or not is_copy(before):
                break
            value = before.x
    return found


def _masks(graph: Graph, known: Statistics, ranges: Ranges) -> Ranges:
    """What is added to scores needs to reach only as far as takes the highest of them below their range."""
    lows, found = {op.x: ranges[op.x][0] for op in graph.ops if isinstance(op, ops.Softmax) and op.x in ranges}, {}

    def seen(value: Value) -> Range:
        return extremes(value.constant if value.is_constant else [known[value].low, known[value].high])

    for op in reversed(graph.ops):
        is_sum = isinstance(op, ops.Add)
        if op.result not in lows or not (is_sum or tie_of(op) in (Tie.picks, Tie.joins)):
            continue
        for value in reals(op.inputs) if is_sum else operands(op):
            others = [seen(other)[1] for other in op.inputs if other != value] if is_sum else []
            low, (least, most) = lows[op.result] - max(others, default=0), seen(value)
            if least < min(2 * low, -50):
                lows[value] = min(low, lows.get(value, 0))
                found[value] = lows[value], max(most, 0)
    return found
