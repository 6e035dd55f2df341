"""The scales that a model brings with it: an already quantized one's, and those of 8-bit inputs and outputs.

In the float file they are ops that round and cast. Here those ops go, and their scales become the tensors' ranges.
"""

import itertools
import math
import operator

import numpy as np

from ...records.errors import InputError
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op, Tie
from ..ir.values import Quantization, Range
from .bypassing import Bypasses
from .kernels import is_copy, reals, tie_of
from .ranges import Ranges, extremes, hull, observed_values
from .statistics import SplitStatistics, TensorStatistics

_BYTES = ("int8", "uint8")
_ROUNDING = ops.Cast, ops.Extremum, ops.Round  # what quantizing a result does anyway
_ARITHMETIC = {ops.Add: operator.add, ops.Sub: operator.sub, ops.Mul: operator.mul}
_SHRINKING = ops.Elu, ops.Gelu, ops.HardSwish, ops.LeakyRelu, ops.Mean, ops.Clip  # the operand's range holds the result
_PLACES = 1024


def adopt_scales(graph: Graph) -> Ranges:
    """Removes from the graph the ops that only spell out a scale, and returns the ranges that they stood for."""
    given = _from_inputs(graph) | _from_outputs(graph) | _from_pairs(graph)
    consumers, copies = graph.consumers(), list(filter(is_copy, graph.ops))
    for op in reversed(copies):
        if op.result in given and len(consumers[op.x]) == 1:
            given.setdefault(op.x, given[op.result])
    for op in copies:
        if op.x in given:
            given[op.result] = given[op.x]
    return given


def _bypass(graph: Graph, op: Op) -> None:
    graph.ops.remove(op)
    graph.replace_uses({op.result: op.x})


def _gain_and_shift(op: Op) -> tuple[float, float] | None:
    """The gain and the shift of an op that applies them to every element alike, and does nothing else."""
    if not isinstance(op, ops.Add | ops.Sub | ops.Mul) or op.activation or not op.y.is_constant or op.y.size != 1:
        return None
    number = op.y.constant.item()
    return (number, 0.0) if isinstance(op, ops.Mul) else (1.0, -number if isinstance(op, ops.Sub) else number)


def _from_pairs(graph: Graph) -> Ranges:
    given: Ranges = {}
    with Bypasses(graph) as edits:
        for op in (op for op in graph.ops if isinstance(op, ops.Quantize)):
            readers, bounds = edits.consumers[op.result], op.result.quantized.bounds
            given |= {reader.result: bounds for reader in readers}
            if len(edits.consumers[op.x]) == 1:  # otherwise the others would read it clipped
                given[op.x] = bounds
                for each in (op, *readers):
                    edits.bypass(each)
    return given


def _from_inputs(graph: Graph) -> Ranges:
    """Makes a quantized input with a scale of 1 of bytes that are only cast."""
    given: Ranges = {}
    for first in (value for value in graph.inputs if value.dtype in _BYTES):
        chain, consumers = [first], graph.consumers()
        while len(readers := consumers[chain[-1]]) == 1 and is_copy(readers[0]):
            chain.append(readers[0].result)
        if [(type(op), op.result.dtype) for op in readers] != [(ops.Cast, "float32")] or {*chain} & {*graph.outputs}:
            continue
        low, high = Quantization(first.dtype, 1).bounds
        for value in chain:
            given[value] = low, high
            value.retype("float32")
        last = readers[0].result
        _bypass(graph, readers[0])
        # Scaling and shifting lose nothing if each result's scale follows from the last, and its range holds zero.
        while len(readers := consumers[last]) == 1 and (affine := _gain_and_shift(readers[0])):
            low, high = sorted(end * affine[0] + affine[1] for end in (low, high))
            given[last := readers[0].result] = min(low, 0), max(high, 0)
    return given


def _from_outputs(graph: Graph) -> Ranges:
    """Makes a quantized output of one that is rounded, shifted, clamped and cast to bytes."""
    given: Ranges = {}
    for output in [value for value in graph.outputs if value.dtype in _BYTES]:
        producers, consumers, chain, value = graph.producers(), graph.consumers(), list[Op](), output
        while (op := producers.get(value)) and len(consumers[value]) == bool(chain):
            if not (is_copy(op) or _gain_and_shift(op) or isinstance(op, _ROUNDING)):
                break
            chain.append(op)
            value = op.x
            if isinstance(op, ops.Round):
                break
        kinds, (low, high) = list(map(type, chain)), Quantization(output.dtype, 1).bounds
        if kinds[-1:] != [ops.Round] or kinds.count(ops.Cast) != 1 or len(consumers[value]) != 1:
            continue
        limits = [op.y for op in chain if isinstance(op, ops.Extremum)]
        if not all(limit.is_constant and np.isin(limit.constant, (low, high)).all() for limit in limits):
            continue
        for op in chain:
            given[op.result] = low, high
            op.result.retype("float32")
            gain, shift = _gain_and_shift(op) or (1, 0)
            low, high = sorted((end - shift) / gain for end in (low, high))
            if isinstance(op, _ROUNDING):
                _bypass(graph, op)
        given[value] = low, high
    return given


def propagate_ranges(float_graph: Graph) -> SplitStatistics:
    """Statistics without samples. Where the model gives no scale for a tensor, its range follows from its inputs'."""
    ranges = adopt_scales(graph := float_graph.copy())
    consumers = graph.consumers()
    for value in (value for value in reals(graph.inputs) if value not in ranges and consumers[value]):
        raise _needs_samples(f"the input {value.name}")
    for op in graph.ops:
        ranges |= {result: _worst_case(op, ranges) for result in reals(op.outputs) if result not in ranges}
    statistics = {}
    for value in observed_values(float_graph):
        low, high = ranges.get(value, (0, 0))
        statistics[value] = TensorStatistics(lowest_peak=low)
        statistics[value].add(np.linspace(low, high, _PLACES, dtype=np.float32))
    return SplitStatistics(statistics, statistics)


def _worst_case(op: Op, ranges: Ranges) -> Range:
    """The widest range of the result. Raises where that is far from the usual one, as for a sum of many products."""
    inputs = [ranges.get(value) or extremes(value.constant) for value in reals(op.inputs)]
    if op.result_range:
        return op.result_range
    if isinstance(op, ops.Add | ops.Sub | ops.Mul):
        low, high = extremes(list(itertools.starmap(_ARITHMETIC[type(op)], itertools.product(*inputs))))
    elif isinstance(op, _SHRINKING) or tie_of(op) != Tie.free:
        low, high = hull(*inputs, (0, 0))
    else:
        raise _needs_samples(f"the {op.name} at {op.result.name}")
    clip = op if isinstance(op, ops.Clip) else ops.CLIPS.get(op.activation)
    least, most = clip.bounds if clip else (-math.inf, math.inf)
    return max(low, least), min(high, most)


def _needs_samples(place: str) -> InputError:
    return InputError(
        f"The quantized model has no 8-bit scale for {place}, so it needs real samples to calibrate on. Add "
        "calibration.path=DIR."
    )
