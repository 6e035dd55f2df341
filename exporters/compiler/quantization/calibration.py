"""Observes the float model's activations, once, for every range method that follows."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...records.contract import Contract
from ...records.errors import InputError
from ...records.quantization import Granularity
from ..ir import ops
from ..ir.graph import Graph
from .activations import channel_bounds
from .gradients import Tensors
from .parts import run_in_parts
from .ranges import observed_values
from .ranking import Sensitivities, measure_sensitivities, outputs_in, with_every_value
from .running import Arrays, Sessions
from .samples import Sample
from .statistics import SplitStatistics, TensorStatistics
from .weights import RoundedWeights, WeightRounder


class Survey(NamedTuple):
    """What a search starts from."""

    statistics: SplitStatistics
    sensitivities: Sensitivities
    expected: list[Arrays]  # the graph's outputs on the held-out samples


def observe(graph: Graph, samples: Iterable[Sample]) -> SplitStatistics:
    """Runs the samples and returns their statistics. Raises InputError if an activation is not finite."""
    observer = Observer(graph)
    run_in_parts(graph, observer.values, samples, observer.add)
    return observer.statistics


def observe_and_round(
    graph: Graph, samples: Sequence[Sample], granularity: Granularity | None
) -> tuple[SplitStatistics, RoundedWeights]:
    """Collects statistics and, if a granularity is given, rounds the weights adaptively in the same runs.

    Held-out samples come last, and play no part in the rounding.
    """
    fitted = sum(not sample.is_held_out for sample in samples)
    observer, rounder = Observer(graph), WeightRounder(graph, fitted, None if granularity else ())

    def take_in(index: int, known: Tensors) -> None:
        observer.add(samples[index].position, samples[index].is_held_out, known)
        if index < fitted:
            rounder.add(index, known)

    wanted = list(dict.fromkeys([*observer.values, *rounder.inputs]))
    Sessions(graph, wanted).map_values(take_in, [sample.inputs for sample in samples])
    return observer.statistics, rounder.finish(granularity == Granularity.channel)


def survey(graph: Graph, contract: Contract, samples: Sequence[Sample]) -> Survey:
    """Collects statistics and, in the same runs, sensitivities on the fitted samples and outputs on the held-out."""
    observer, sessions = Observer(graph), with_every_value(graph)
    fitted, held_out = ([sample for sample in samples if sample.is_held_out == side] for side in (False, True))

    def take_in_fitted(index: int, known: Tensors) -> None:
        observer.add(fitted[index].position, False, known)

    def take_in_held_out(index: int, known: Tensors) -> Arrays:
        observer.add(held_out[index].position, True, known)
        return outputs_in(graph, known)

    expected = sessions.map_values(take_in_held_out, [sample.inputs for sample in held_out])
    found = measure_sensitivities(graph, contract, [sample.inputs for sample in fitted], sessions, take_in_fitted)
    return Survey(observer.statistics, found, expected)


class Observer:
    """Adds the `values` of each run, from any thread, to its `statistics`."""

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
            if not found.add(np.minimum(np.maximum(array, bounds[0]), bounds[1]) if bounds else array):
                raise InputError(
                    f"Calibration sample {position} makes {value.name} NaN or infinite, which no integer range can "
                    "hold. Check that sample, and the model's weights."
                )
            if value in self._scores:
                found.add_rows(array)
