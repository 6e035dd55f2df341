"""Observes the float model's activations, once, for every range method that follows."""

import math
from collections.abc import Iterable

import numpy as np

from ...records.errors import InputError
from ...records.quantization import Granularity
from ..ir import ops
from ..ir.graph import Graph
from ..tflite.running import Session
from .activations import channel_bounds
from .ranges import observed_values
from .samples import Sample
from .statistics import SplitStatistics, TensorStatistics
from .weights import RoundedWeights, WeightRounder


def observe_and_round(
    graph: Graph, samples: list[Sample], granularity: Granularity | None
) -> tuple[SplitStatistics, RoundedWeights]:
    """Collects statistics and, if a granularity is given, rounds the weights adaptively in the same runs."""
    if not granularity:
        return observe(graph, samples), {}
    rounder = WeightRounder(graph, len(samples))
    return observe(graph, samples, rounder), rounder.finish(granularity == Granularity.channel)


def observe(graph: Graph, samples: Iterable[Sample], rounder: WeightRounder | None = None) -> SplitStatistics:
    """Runs the samples and returns their statistics. Raises InputError if an activation is not finite."""
    observed, bounds = observed_values(graph), channel_bounds(graph)
    scores = {op.x for op in graph.ops if isinstance(op, ops.Softmax)}
    statistics = SplitStatistics(*({value: TensorStatistics() for value in observed} for _ in range(2)))
    session = Session(graph, wanted := list(dict.fromkeys([*observed, *(rounder.inputs if rounder else ())])))
    for position, inputs, is_held_out in samples:
        part = statistics.held_out if is_held_out else statistics.fitted
        for value, array in zip(wanted, session.each(inputs), strict=True):
            if rounder:
                rounder.add(value, array)
            if not (found := part.get(value)):
                continue
            found.add(np.minimum(np.maximum(array, bounds[value][0]), bounds[value][1]) if value in bounds else array)
            if array.size and not math.isfinite(found.high - found.low):
                raise InputError(
                    f"Calibration sample {position} makes {value.name} NaN or infinite, which no integer range can "
                    "hold. Check that sample, and the model's weights."
                )
            if value in scores:
                found.add_rows(array)
    return statistics
