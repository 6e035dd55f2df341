"""The range of every activation in a model."""

from typing import Any

from edgebake.contract import Contract
from edgebake.quantization.activations import IDENTITY, find_activations
from edgebake.quantization.methods import Range, choose_range
from edgebake.quantization.observer import float_activations
from edgebake.quantization.statistics import Statistics
from edgebake.tflite.flatbuffer import Graph


def choose_ranges(
    graph: Graph, contract: Contract, statistics: Statistics, settings: dict[str, Any]
) -> dict[int, Range]:
    activations = find_activations(graph, contract) if settings["consumer_ranges"] else {}
    ranges = {}
    for tensor in float_activations(graph):
        ranges[tensor] = choose_range(
            statistics[graph.name(tensor)],
            activations.get(tensor, IDENTITY),
            settings["method"],
            settings["percentile"],
        )
    return ranges
