"""The range of every activation in a model."""

from typing import Any

import numpy as np

from ...records.contract import Contract
from ...records.quantization import LayerNoise, Quant
from ..tflite.flatbuffer import Graph
from ..tflite.naming import module_of
from .activations import IDENTITY, find_activations
from .methods import Range, choose_range
from .observer import float_activations
from .statistics import Statistics, TensorStatistics

_COPIES = ("RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "PAD", "RESIZE_NEAREST_NEIGHBOR")
_FIXED = {"LOGISTIC": (0.0, 1.0), "SOFTMAX": (0.0, 1.0), "TANH": (-1.0, 1.0)}  # TFLite's kernels dictate these


def observed_tensors(graph: Graph) -> list[int]:
    """Those whose range does not follow from their op."""
    implied = {op.outputs[0] for op in graph.ops if is_copy(graph, op) or graph.op_name(op) in _FIXED}
    return [tensor for tensor in float_activations(graph) if tensor not in implied]


def complete(graph: Graph, statistics: Statistics) -> dict[int, TensorStatistics]:
    """Statistics for every float activation, by index."""
    known = dict(statistics)
    for op in graph.ops:
        if graph.op_name(op) in _FIXED:
            known[op.outputs[0]] = TensorStatistics(*_FIXED[graph.op_name(op)])
        elif is_copy(graph, op) and op.inputs[0] in known:
            known[op.outputs[0]] = known[op.inputs[0]]
    return {tensor: known[tensor] for tensor in float_activations(graph)}


def choose_ranges(graph: Graph, contract: Contract, statistics: Statistics, settings: Quant) -> dict[int, Range]:
    activations = find_activations(graph, contract) if settings.consumer_ranges else {}
    ranges = {
        tensor: choose_range(found, activations.get(tensor, IDENTITY), settings.method, settings.percentile)
        for tensor, found in complete(graph, statistics).items()
    }
    if (scale := settings.input_scale) and graph.main.inputs[0] in ranges:
        ranges[graph.main.inputs[0]] = (
            -settings.input_zero_point * scale,
            (255 - settings.input_zero_point) * scale,
        )
    for op in graph.ops:
        if is_copy(graph, op) and op.inputs[0] in ranges:
            ranges[op.outputs[0]] = ranges[op.inputs[0]]
    return ranges


def extremes(graph: Graph, statistics: Statistics) -> dict[int, Range]:
    return {
        tensor: choose_range(found, IDENTITY, "minmax", 100) for tensor, found in complete(graph, statistics).items()
    }


def error_by_layer(graph: Graph, contract: Contract, statistics: Statistics, quantized: Graph) -> list[LayerNoise]:
    """Each module's lowest SQNR, from its own outputs' rounding and clipping alone. Costs no inference."""
    activations, worst = find_activations(graph, contract), dict[str, float]()
    by_name = {quantized.name(index): index for index in range(len(quantized.tensors)) if len(quantized.scales(index))}
    for op in graph.ops:
        tensor = op.outputs[0]
        if tensor in statistics and (module := module_of(graph, op)) and (twin := by_name.get(graph.name(tensor))):
            values, counts = statistics[tensor].histogram()
            step, zero = float(quantized.scales(twin)[0]), quantized.zero_point(twin)
            function = activations.get(tensor, IDENTITY).function
            stored = (np.clip(np.rint(values / step) + zero, -128, 127) - zero) * step
            signal, noise = counts @ function(values) ** 2, counts @ (function(stored) - function(values)) ** 2
            if signal and noise:
                worst[module] = min(worst.get(module, np.inf), round(float(10 * np.log10(signal / noise)), 1))
    return [LayerNoise(module, sqnr) for module, sqnr in worst.items()]


def is_copy(graph: Graph, op: Any) -> bool:
    return graph.op_name(op) in _COPIES and not graph.is_constant(op.inputs[0])
