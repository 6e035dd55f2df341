"""Bias correction in sequence: each layer's mean result is put back where the float model has it.

A layer's input has the errors of all layers before it, as corrected, so a shift is undone once and not many times.
"""

import numpy as np

from ..tflite.flatbuffer import Graph
from ..tflite.precision import layer_parts, output_axis
from .observer import Observer
from .rounding import plain_layers
from .stepping import Stepper
from .subset import Sample
from .windows import Windows

SAMPLES = 32


def corrected(graph: Graph, quantized: Graph, samples: list[Sample]) -> Graph:
    quantized, means = quantized.copy(), dict[int, np.ndarray]()
    layers = {op.outputs[0]: op for op in plain_layers(graph) if layer_parts(graph, op)[2] >= 0}
    observer = Observer(graph, list(dict.fromkeys(layer_parts(graph, op)[0] for op in layers.values())))
    for sample in samples:
        for tensor, values in observer.observe(sample):
            means[tensor] = means.get(tensor, 0) + _channel_means(values) / len(samples)
    del observer
    stepper = Stepper(quantized, samples)
    for position, twin in enumerate(quantized.ops):
        if not (op := layers.get(twin.outputs[0])) or quantized.dtype(twin.outputs[0]) != "int8":
            continue
        stepper.advance(position)
        (exact, weights, _), (data, steps, bias) = layer_parts(graph, op), layer_parts(quantized, twin)
        mean = np.mean(list(map(_channel_means, stepper.known(data))), 0) - quantized.zero_point(data)
        axis, coverage = output_axis(graph, op), Windows(graph, op).coverage
        wanted = _mean_result(graph.constant(weights), means[exact], coverage, axis) / quantized.scales(bias)
        shift = wanted - _mean_result(quantized.constant(steps), mean, coverage, axis)
        quantized.set_constant(bias, np.rint(quantized.constant(bias) + shift).clip(-(2**30), 2**30))
    return quantized


def _channel_means(values: np.ndarray) -> np.ndarray:
    rows = values.reshape(-1, values.shape[-1]).astype(np.float32, copy=False)
    return (np.ones(len(rows), np.float32) @ rows).astype(np.float64) / len(rows)


def _mean_result(weights: np.ndarray, mean: np.ndarray, coverage: np.ndarray, axis: int) -> np.ndarray:
    summed = np.einsum("otc,t->oc", weights.reshape(len(weights), len(coverage), -1), coverage)
    return summed[0] * mean if axis else summed @ mean
