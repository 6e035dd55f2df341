"""Empirical bias correction (Nagel et al., 2019): each layer's mean result is put back where the float model has it.

A layer's input has the errors of all layers before it, as corrected, so a shift is undone once and not many times.
"""

from dataclasses import replace

import numpy as np

from ....records.quantization import Step
from ...ir import ops
from ...ir.graph import Graph
from ...ir.values import Value
from ...tflite.running import Session
from ..kernels import plain_layers
from ..running import Arrays, PartialRun
from ..search.state import State
from ..weights import window_positions
from .base import Phase, Transform

_SAMPLES = 32


def correct_biases(graph: Graph, quantized: Graph, samples: list[Arrays]) -> Graph:
    """A copy of `quantized` whose 8-bit layers have, on these samples, the mean results of those in `graph`."""
    layers = {op.result: op for op in plain_layers(graph) if op.bias}
    means = _input_means(graph, list(dict.fromkeys(op.x for op in layers.values())), samples)
    partial = PartialRun(quantized := quantized.copy(), samples)
    for position, op in enumerate(quantized.ops):
        if not (isinstance(op, ops.Layer) and op.bias and op.result in layers and op.result.dtype == "int8"):
            continue
        partial.advance(position)
        exact, mean = layers[op.result], np.mean(list(map(_channel_means, partial.known[op.x])), 0)
        coverage = (window_positions(exact) >= 0).mean(0, np.float32)  # how often each tap reads more than padding
        wanted = _mean_result(exact, means[exact.x], coverage) / op.bias.quantized.scales
        shift = wanted - _mean_result(op, mean - op.x.quantized.zero_point, coverage)
        op.bias.data = np.rint(op.bias.constant + shift).clip(-(2**30), 2**30).astype(np.int32)
    return quantized


def _input_means(graph: Graph, inputs: list[Value], samples: list[Arrays]) -> dict[Value, np.ndarray]:
    session, means = Session(graph, inputs), dict[Value, np.ndarray]()
    for sample in samples:
        for value, array in zip(inputs, session.each(sample), strict=True):
            means[value] = means.get(value, 0) + _channel_means(array) / len(samples)
    return means


def _channel_means(array: np.ndarray) -> np.ndarray:
    rows = array.reshape(-1, array.shape[-1]).astype(np.float32, copy=False)
    return (np.ones(len(rows), np.float32) @ rows).astype(np.float64) / len(rows)


def _mean_result(layer: ops.Layer, mean: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    weights = layer.weights.constant
    summed = np.einsum("otc,t->oc", weights.reshape(len(weights), len(coverage), -1), coverage)
    return summed[0] * mean if isinstance(layer, ops.DepthwiseConv2D) else summed @ mean


def _apply(state: State, _: Step) -> State:
    samples = state.context.samples.fitted(_SAMPLES)
    return replace(state, edited=correct_biases(state.model.graph, state.graph, samples))


TRANSFORM = Transform(
    "bias_correction",
    Phase.integers,
    lambda settings: settings.correct_bias,
    lambda _: [Step("bias_correction")],
    _apply,
    runs=3 * _SAMPLES,
    usually_helps=True,
    takes_tensors=False,
)
