"""The range that each activation in a model would take for itself."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...records.contract import Contract
from ...records.quantization import LayerNoise, Quant, RangeMethod
from ..tflite.flatbuffer import Graph
from ..tflite.naming import module_of
from .activations import IDENTITY, RESULT, Activation, find_activations
from .grids import Range, span
from .kernels import KERNELS, Tie, operands, reals, tie_of
from .methods import choose_range
from .observer import float_activations
from .statistics import MASKED, Statistics, TensorStatistics

_COPIES = ("RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "PAD", "RESIZE_NEAREST_NEIGHBOR")
_FIXED = ("LOGISTIC", "SOFTMAX", "TANH")
_NEGLIGIBLE_SHARE = 1 / 512  # of a softmax's sum: half a step of its result


def observed_tensors(graph: Graph) -> list[int]:
    """Those whose range does not follow from their op."""
    implied = {op.outputs[0] for op in graph.ops if is_copy(graph, op) or graph.op_name(op) in _FIXED}
    implied -= {op.inputs[0] for op in graph.ops if graph.op_name(op) == "SOFTMAX"}
    return [tensor for tensor in float_activations(graph) if tensor not in implied]


def complete(graph: Graph, statistics: Statistics) -> Statistics:
    """Statistics for every float activation, by index."""
    known = dict(statistics)
    for op in graph.ops:
        if graph.op_name(op) in _FIXED:
            known.setdefault(op.outputs[0], TensorStatistics(*KERNELS[graph.op_name(op)].result or (0, 0)))
        elif is_copy(graph, op) and op.inputs[0] in known:
            known.setdefault(op.outputs[0], known[op.inputs[0]])
    return {tensor: known[tensor] for tensor in float_activations(graph)}


def choose_ranges(graph: Graph, contract: Contract, statistics: Statistics, settings: Quant) -> dict[int, Range]:
    activations = find_activations(graph, contract) if settings.consumer_ranges else {}
    known, method = complete(graph, statistics), settings.method or RangeMethod.mse
    for output in (tensor for tensor in graph.main.outputs if activations.get(tensor, IDENTITY).bounds_are_exact):
        if choose_range(known[output], unit := activations[output], method, 100) != (unit.low, unit.high):
            # Too much of it lies outside, so clipping its parts would gain no finer steps.
            activations = {tensor: RESULT if found is unit else found for tensor, found in activations.items()}
    activations |= _softmax_inputs(graph, known, activations) | _terms(graph, known, activations)
    copied = {op.outputs[0]: op.inputs[0] for op in graph.ops if is_copy(graph, op)}
    ranges: dict[int, Range] = {}
    for tensor, found in known.items():
        if tensor in copied and tensor not in statistics:
            ranges[tensor] = ranges[copied[tensor]]
        else:
            ranges[tensor] = choose_range(found, activations.get(tensor, IDENTITY), method, settings.percentile)
    ranges |= _masks(graph, known, ranges)
    for op in graph.ops:
        if graph.op_name(op) == "GATHER" and op.outputs[0] in ranges and graph.is_constant(op.inputs[0]):
            table = graph.constant(op.inputs[0])  # rows that no sample looked up must fit too
            ranges[op.outputs[0]] = float(table.min()), float(table.max())
        elif graph.op_name(op) == "MUL" and (gain := _scalar_gain(graph, op)) and op.inputs[0] in ranges:
            low, high = sorted(end * gain for end in ranges[op.inputs[0]])
            if span((low, high)) < 1.5 * span(ranges[op.outputs[0]]):  # on this grid, nothing is rounded again
                ranges[op.outputs[0]] = low, high
    return ranges


def wide_ranges(graph: Graph, statistics: Statistics, headroom: float) -> dict[int, Range]:
    """With 16 bits there is nothing to gain from clipping."""
    known = complete(graph, statistics)
    lows = {tensor: activation.low for tensor, activation in _softmax_inputs(graph, known, {}).items()}
    ranges = {t: (headroom * max(f.low, lows.get(t, -math.inf)), headroom * f.high) for t, f in known.items()}
    return {tensor: bounds if bounds[0] <= bounds[1] else (0, 0) for tensor, bounds in ranges.items()}


def _scalar_gain(graph: Graph, op: Any) -> float | None:
    is_scalar = graph.is_constant(op.inputs[1]) and graph.constant(op.inputs[1]).size == 1
    return graph.constant(op.inputs[1]).item() if is_scalar and not op.builtinOptions.fusedActivationFunction else None


def _terms(graph: Graph, known: Statistics, activations: dict[int, Activation]) -> dict[int, Activation]:
    """A term of a sum need reach only as far as saturates what reads the sum, whatever the other term is."""
    consumers, found = graph.consumers(), {}
    for op in graph.ops:
        total = activations.get(op.outputs[0], IDENTITY)
        is_plain_sum = graph.op_name(op) == "ADD" and not op.builtinOptions.fusedActivationFunction
        if not is_plain_sum or not math.isfinite(total.high - total.low) or not all(t in known for t in op.inputs):
            continue
        for term, other in (op.inputs, op.inputs[::-1]):
            if len(consumers[term]) == 1 and term not in graph.main.outputs:
                low, high = total.low - known[other].high, total.high - known[other].low
                found[term] = Activation(partial(np.clip, a_min=low, a_max=high), low, high)
    return found


def _softmax_inputs(graph: Graph, known: Statistics, activations: dict[int, Activation]) -> dict[int, Activation]:
    """Scores far below the highest of their row all come out as 0."""
    consumers, producers, found = graph.consumers(), graph.producers(), {}
    for op in graph.ops:
        if graph.op_name(op) != "SOFTMAX" or (tensor := op.inputs[0]) not in known:
            continue
        low = known[tensor].lowest_peak + math.log(_NEGLIGIBLE_SHARE / graph.shape(tensor)[-1])
        is_masked = known[tensor].low < MASKED
        while math.isfinite(low) and (activations or is_masked) and len(consumers[tensor]) == 1:
            found[tensor] = replace(activations.get(tensor, IDENTITY), low=low, keeps_low=is_masked)
            if not (before := producers.get(tensor)) or not is_copy(graph, before):
                break
            tensor = before.inputs[0]
    return found


def _masks(graph: Graph, known: Statistics, ranges: dict[int, Range]) -> dict[int, Range]:
    """What is added to scores needs to reach only as far as takes the highest of them below their range."""
    bounded = {op.inputs[0]: ranges.get(op.inputs[0]) for op in graph.ops if graph.op_name(op) == "SOFTMAX"}
    lows, found = {tensor: bounds[0] for tensor, bounds in bounded.items() if bounds}, {}

    def extremes(tensor: int) -> Range:
        values = graph.constant(tensor) if graph.is_constant(tensor) else [known[tensor].low, known[tensor].high]
        return float(np.min(values)), float(np.max(values))

    for op in reversed(graph.ops):
        is_sum = graph.op_name(op) == "ADD"
        if op.outputs[0] not in lows or not (is_sum or tie_of(graph, op) in (Tie.picks, Tie.joins)):
            continue
        for tensor in reals(graph, op.inputs) if is_sum else operands(graph, op):
            others = [extremes(other)[1] for other in op.inputs if other != tensor] if is_sum else []
            low, (least, most) = lows[op.outputs[0]] - max(others, default=0), extremes(tensor)
            if least < min(2 * low, -50):
                lows[tensor] = min(low, lows.get(tensor, 0))
                found[tensor] = lows[tensor], max(most, 0)
    return found


def error_by_layer(graph: Graph, contract: Contract, statistics: Statistics, quantized: Graph) -> list[LayerNoise]:
    """Each module's lowest SQNR, from its own outputs' rounding and clipping alone. Costs no inference."""
    activations, worst = find_activations(graph, contract), dict[str, float]()
    for op in graph.ops:
        tensor = op.outputs[0]
        if tensor in statistics and quantized.dtype(tensor) == "int8" and (module := module_of(graph, op)):
            values, counts = statistics[tensor].histogram()
            step, zero = float(quantized.scales(tensor)[0]), quantized.zero_point(tensor)
            function = activations.get(tensor, IDENTITY).function
            stored = (np.clip(np.rint(values / step) + zero, -128, 127) - zero) * step
            signal, noise = counts @ function(values) ** 2, counts @ (function(stored) - function(values)) ** 2
            if signal and noise:
                worst[module] = min(worst.get(module, np.inf), round(float(10 * np.log10(signal / noise)), 1))
    return [LayerNoise(module, sqnr) for module, sqnr in worst.items()]


def is_copy(graph: Graph, op: Any) -> bool:
    name = graph.op_name(op)
    is_padding = name == "PADV2" and tie_of(graph, op) == Tie.picks
    return (name in _COPIES or is_padding) and not graph.is_constant(op.inputs[0])
