"""Statistics without samples, for a model that is quantized already: its own grids, and what follows from them."""

import itertools
import math
import operator
from typing import Any

import numpy as np

from ...engine.stage import Job
from ...records.errors import InputError
from ..tflite.clips import CLIPS, fused_activation
from ..tflite.flatbuffer import Graph
from .given_grids import adopt_grids
from .grids import Range, hull
from .kernels import KERNELS, Tie, reals, tie_of
from .preparing import read_float_model
from .ranges import observed_tensors
from .statistics import Observed, TensorStatistics, save

_ARITHMETIC = {"ADD": operator.add, "SUB": operator.sub, "MUL": operator.mul}
_SHRINKING = ("ELU", "GELU", "HARD_SWISH", "LEAKY_RELU", "MEAN", *CLIPS)  # the operand's range holds the result
_PLACES = 1024


def bound(job: Job) -> None:
    observed_graph, _ = read_float_model(job)
    ranges = adopt_grids(graph := observed_graph.copy())
    consumers = graph.consumers()
    for tensor in (t for t in reals(graph, graph.main.inputs) if t not in ranges and consumers[t]):
        raise _needs_samples(f"the input {graph.name(tensor)}")
    for op in graph.ops:
        for result in (tensor for tensor in reals(graph, op.outputs) if tensor not in ranges):
            ranges[result] = _implied(graph, op, ranges)
    statistics = {tensor: _evenly_over(*ranges.get(tensor, (0, 0))) for tensor in observed_tensors(observed_graph)}
    save(Observed(statistics, statistics), job.out / "statistics.bin")


def _implied(graph: Graph, op: Any, ranges: dict[int, Range]) -> Range:
    """Only where the worst case is near the usual one. That of a sum of many products is not."""
    name = graph.op_name(op)
    operands = [ranges.get(tensor) or _extremes(graph.constant(tensor)) for tensor in reals(graph, op.inputs)]
    if name in KERNELS and (dictated := KERNELS[name].result):
        return dictated
    if name in _ARITHMETIC:
        low, high = _extremes(list(itertools.starmap(_ARITHMETIC[name], itertools.product(*operands))))
    elif name in _SHRINKING or tie_of(graph, op) != Tie.free:
        low, high = hull(*operands, (0, 0))
    else:
        raise _needs_samples(f"the {name} at {graph.name(op.outputs[0])}")
    least, most = CLIPS.get(name) or CLIPS.get(fused_activation(op)) or (-math.inf, math.inf)
    return max(low, least), min(high, most)


def _extremes(values: Any) -> Range:
    return float(np.min(values)), float(np.max(values))


def _evenly_over(low: float, high: float) -> TensorStatistics:
    (found := TensorStatistics(lowest_peak=low)).add(np.linspace(low, high, _PLACES, dtype=np.float32))
    return found


def _needs_samples(place: str) -> InputError:
    return InputError(
        f"The model brings no 8-bit grid for {place}, so it needs real samples to calibrate on. Name some with "
        "calibration.path=DIR."
    )
