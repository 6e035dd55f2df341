"""Chooses each weight's integer. That depends on no range, so every range method shares the result."""

import math
from collections import defaultdict, deque
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from ..tflite.flatbuffer import Graph
from ..tflite.precision import layer_parts
from . import rounding
from .given_grids import is_quantized_already
from .lanes import LANES
from .windows import Windows

_MOST_DENSE = 2 * 10**7  # weights. More would fit no NPU, and take long to round twice
_WINDOWS, _DEPTHWISE_WINDOWS = 3072, 768
Steps = dict[tuple[int, bool], np.ndarray]  # by the weight tensor, and whether its scales are per channel


class Rounder:
    """It has to be shown each of `tensors` for so many samples."""

    def __init__(self, graph: Graph, samples: int) -> None:
        self._graph, self._moments, self._kinds = graph, dict[int, Any](), dict[int, str]()
        self._layers = defaultdict[int, list[tuple[Windows, Any, int]]](list)
        for op in [] if is_quantized_already(graph) else rounding.plain_layers(graph):
            data, weights, _ = layer_parts(graph, op)
            kernel, self._kinds[weights] = graph.shape(weights), graph.op_name(op)
            if is_depthwise := self._kinds[weights] == "DEPTHWISE_CONV_2D":
                self._moments.setdefault(weights, rounding.DepthwiseMoments())
            else:
                self._moments.setdefault(weights, rounding.Moments(math.prod(kernel[1:-1]), kernel[-1]))
            count = _DEPTHWISE_WINDOWS if is_depthwise else _WINDOWS
            self._layers[data].append((Windows(graph, op), self._moments[weights], count // samples))
        self.tensors = list(self._layers)
        self._helper, self._sums = ThreadPoolExecutor(1), deque[Future[None]]()  # one, so that they keep their order

    def add(self, tensor: int, values: np.ndarray) -> None:
        for windows, sums, count in self._layers.get(tensor, ()):
            self._sums.append(self._helper.submit(sums.add, windows.draw(values, count)))
        while len(self._sums) > len(self._moments):  # it stays within a sample of us
            self._sums.popleft().result()

    def steps(self, per_channel: bool) -> Steps:
        """It lets go of what it has been shown."""
        graph, kinds = self._graph, self._kinds
        with self._helper:
            while self._sums:
                self._sums.popleft().result()
        self._layers.clear()
        is_huge = sum(graph.constant(t).size for t, kind in kinds.items() if kind == "FULLY_CONNECTED") > _MOST_DENSE

        def of_layer(weights: int) -> Steps:
            kind, sums = kinds[weights], self._moments.pop(weights)
            rounded: Any = rounding.round_depthwise if kind == "DEPTHWISE_CONV_2D" else rounding.round_adaptively
            # Some targets need dense weights per tensor, whatever the recipe says.
            forms = sorted({per_channel, per_channel and (kind != "FULLY_CONNECTED" or is_huge)})
            return {(weights, by_channel): rounded(graph.constant(weights), sums, by_channel) for by_channel in forms}

        with ThreadPoolExecutor(LANES) as threads:
            return {key: steps for found in threads.map(of_layer, kinds) for key, steps in found.items()}


def save(steps: Steps, path: Path) -> None:
    with path.open("wb") as stream:
        np.save(stream, np.array(list(steps), np.int64).reshape(-1, 2))
        for array in steps.values():
            np.save(stream, array)


def load(path: Path) -> Steps:
    with path.open("rb") as stream:
        return {(tensor, bool(flag)): np.load(stream) for tensor, flag in np.load(stream).tolist()}
