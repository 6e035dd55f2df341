"""Observes the float model's activations, once, for every range method that follows."""

import math
from collections.abc import Iterable
from functools import partial
from threading import Lock

import numpy as np

from ...records.contract import Contract
from ...records.errors import InputError
from ...records.quantization import Granularity
from ..ir import ops
from ..ir.graph import Graph
from ..tflite.running import Session
from .activations import channel_bounds
from .gradients import Tensors
from .parts import run_in_parts
from .ranges import observed_values
from .ranking import Sensitivities, measure_sensitivities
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
    observer = Observer(graph)
    if not rounder:
        run_in_parts(graph, observer.values, samples, observer.add)
        return observer.statistics
    session = Session(graph, list(dict.fromkeys([*observer.values, *rounder.inputs])))

    def take_in(position: int, is_held_out: bool, known: Tensors) -> None:
        observer.add(position, is_held_out, known)
        rounder.add(known)

    for position, inputs, is_held_out in samples:
        session.lend(inputs, partial(take_in, position, is_held_out))
    return observer.statistics


def survey(graph: Graph, contract: Contract, samples: list[Sample]) -> tuple[SplitStatistics, Sensitivities]:
    """Collects statistics, and measures the sensitivities that a search starts from in the same runs."""
    observer, turn = Observer(graph), Lock()

    def take_in(index: int, known: Tensors) -> None:
        with turn:
            observer.add(samples[index].position, samples[index].is_held_out, known)

    sensitivities = measure_sensitivities(graph, contract, [sample.inputs for sample in samples], take_in)
    return observer.statistics, sensitivities


class Observer:
    """Adds the `values` of one run after another to its `statistics`."""

    def __init__(self, graph: Graph) -> None:
        self.values, self._bounds = observed_values(graph), channel_bounds(graph)
        self._scores = {op.x for op in graph.ops if isinstance(op, ops.Softmax)}
        self.statistics = SplitStatistics(*({value: TensorStatistics() for value in self.values} for _ in range(2)))

    def add(self, position: int, is_held_out: bool, known: Tensors) -> None:
        """Takes in what is known of the sample at this position. Raises InputError if an activation is not finite."""
        for value, found in (self.statistics.held_out if is_held_out else self.statistics.fitted).items():
            if (array := known.get(value)) is None:
                continue
            bounds = self._bounds.get(value)
            found.add(np.minimum(np.maximum(array, bounds[0]), bounds[1]) if bounds else array)
            if array.size and not math.isfinite(found.high - found.low):
                raise InputError(
                    f"Calibration sample {position} makes {value.name} NaN or infinite, which no integer range can "
                    "hold. Check that sample, and the model's weights."
                )
            if value in self._scores:
                found.add_rows(array)
