"""Chooses each weight's integer. That depends on no range, so every range method shares the result."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from ...engine.stage import Job
from ..tflite.flatbuffer import Graph
from . import rounding
from .given_grids import is_quantized_already
from .kernels import layer_parts
from .observer import Observer
from .preparing import read_float_model
from .subset import Calibration, Sample
from .windows import Windows

SAMPLES = 48
_MOST_DENSE = 2 * 10**7  # weights. More would fit no NPU, and take long to round twice
_WINDOWS, _DEPTHWISE_WINDOWS = 3072, 768
Steps = dict[tuple[int, bool], np.ndarray]  # by the weight tensor, and whether its scales are per channel


def round_weights(job: Job, per_channel: bool) -> None:
    graph, contract = read_float_model(job)
    save(choose_steps(graph, Calibration(job, contract).fitted(SAMPLES), per_channel), job.out / "weights.bin")


def choose_steps(graph: Graph, samples: list[Sample], per_channel: bool) -> Steps:
    layers, moments, kinds = defaultdict(list), dict[int, Any](), {}
    for op in [] if is_quantized_already(graph) else rounding.plain_layers(graph):
        data, weights, _ = layer_parts(graph, op)
        kernel, kinds[weights] = graph.shape(weights), graph.op_name(op)
        if kinds[weights] == "DEPTHWISE_CONV_2D":
            moments.setdefault(weights, rounding.DepthwiseMoments())
        else:
            moments.setdefault(weights, rounding.Moments(math.prod(kernel[1:-1]), kernel[-1]))
        count = _DEPTHWISE_WINDOWS if kinds[weights] == "DEPTHWISE_CONV_2D" else _WINDOWS
        layers[data].append((Windows(graph, op), moments[weights], count // len(samples)))
    observer = Observer(graph, list(layers))
    for sample in samples:
        for tensor, values in observer.observe(sample):
            for windows, sums, count in layers[tensor]:
                sums.add(windows.draw(values, count))
    del observer, layers
    steps = {}
    is_huge = sum(graph.constant(t).size for t, kind in kinds.items() if kind == "FULLY_CONNECTED") > _MOST_DENSE
    for weights, kind in kinds.items():
        rounded: Any = rounding.round_depthwise if kind == "DEPTHWISE_CONV_2D" else rounding.round_adaptively
        sums = moments.pop(weights)
        # Some targets need dense weights per tensor, whatever the recipe says.
        for by_channel in sorted({per_channel, per_channel and (kind != "FULLY_CONNECTED" or is_huge)}):
            steps[weights, by_channel] = rounded(graph.constant(weights), sums, by_channel)
    return steps


def save(steps: Steps, path: Path) -> None:
    with path.open("wb") as stream:
        np.save(stream, np.array(list(steps), np.int64).reshape(-1, 2))
        for array in steps.values():
            np.save(stream, array)


def load(path: Path) -> Steps:
    with path.open("rb") as stream:
        return {(tensor, bool(flag)): np.load(stream) for tensor, flag in np.load(stream).tolist()}
