"""Rounds a model's weights adaptively. That depends on no range, so every range method shares the result."""

import math
from collections import deque
from collections.abc import Container, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from threading import Lock

import numpy as np

from ..ir import ops
from ..ir.graph import Graph
from ..ir.values import Value
from .kernels import plain_layers
from .preparing import is_quantized_already
from .rounding import DepthwiseMoments, Moments
from .running import WORKERS

_MOST_DENSE = 2 * 10**7  # weights. More would fit no NPU, and take long to round twice
_WINDOWS, _DEPTHWISE_WINDOWS = 3072, 768
_MOST_WAITING = 4  # samples whose windows have yet to be added up
_ANYWHERE = 0.2  # of the windows, since one probe of the outputs misses some places that matter
RoundedWeights = dict[tuple[Value, bool], np.ndarray]  # by the float weights, and whether scales are per channel


def window_positions(layer: ops.Layer) -> np.ndarray:
    """For each output position and tap of the kernel, the input position that it reads, or -1 in the padding."""
    if not isinstance(layer, ops.Windowed):
        return np.arange(layer.x.size // layer.weights.shape[-1])[:, None]
    shape, kernel, axes = layer.x.shape, layer.weights.shape, []
    for axis, stride, (before, _) in zip((1, 2), layer.strides, layer.effective_pads(), strict=True):
        places, taps = np.arange(layer.result.shape[axis])[:, None], np.arange(kernel[axis])
        if isinstance(layer, ops.Convolution):
            positions = places * stride + taps * layer.dilations[axis - 1] - before
        else:
            positions, between = np.divmod(places + before - taps, stride)
            positions[between > 0] = -1
        axes.append(np.where(positions < shape[axis], positions, -1))
    batch = np.arange(shape[0]).reshape(-1, 1, 1, 1, 1)
    rows, columns = axes[0][:, None, :, None], axes[1][None, :, None]
    flat = np.where((rows < 0) | (columns < 0), -1, (batch * shape[1] + rows) * shape[2] + columns)
    return flat.reshape(-1, kernel[1] * kernel[2]).astype(np.int32)


class WindowSampler:
    """Draws so many of a layer's input windows from each sample, at seeded random places."""

    def __init__(self, layer: ops.Layer, count: int) -> None:
        self.weights, self._positions, self._random = layer.weights, window_positions(layer), np.random.default_rng(0)
        self._count = min(count, len(self._positions))

    def choose(self, importance: np.ndarray | None = None) -> np.ndarray:
        """New places in the layer's result. Given each one's `importance`, it takes the important ones more often."""
        chances = None
        if importance is not None and 0 < (total := importance.sum(dtype=np.float64)) < np.inf:
            chances = (1 - _ANYWHERE) * importance.astype(np.float64) / total + _ANYWHERE / len(importance)
        return self._random.choice(len(self._positions), self._count, replace=False, p=chances)

    def draw(self, array: np.ndarray, places: np.ndarray, zero: int = 0) -> np.ndarray:
        """The windows of these places, as an array [windows, taps, channels]."""
        positions = self._positions[places]
        windows = array.reshape(-1, array.shape[-1]).take(positions, 0)
        windows[positions < 0] = zero
        return windows


class WeightRounder:
    """Collects the moments of the layers' `inputs` over so many samples, and then rounds all weights or `only` some."""

    def __init__(self, graph: Graph, samples: int, only: Container[Value] | None = None) -> None:
        layers = [] if is_quantized_already(graph) else plain_layers(graph)
        layers = [op for op in layers if only is None or op.weights in only]
        self._dense = {op.weights for op in layers if isinstance(op, ops.FullyConnected)}
        self._moments = dict[Value, Moments | DepthwiseMoments]()
        self._samplers = [
            (op.x, WindowSampler(op, (_DEPTHWISE_WINDOWS if op.output_axis else _WINDOWS) // samples)) for op in layers
        ]
        self._places = [[sampler.choose() for _ in range(samples)] for _, sampler in self._samplers]
        for op in layers:
            kind = DepthwiseMoments if op.output_axis else Moments
            self._moments[op.weights] = kind(math.prod(op.weights.shape[1:-1]), op.weights.shape[-1])
        self.inputs = list(dict.fromkeys(op.x for op in layers))
        self._helper, self._sums = ThreadPoolExecutor(1), deque[Future[None]]()  # one, so that they keep their order
        self._turn, self._next, self._early = Lock(), 0, dict[int, list[np.ndarray]]()

    def add(self, index: int, known: Mapping[Value, np.ndarray]) -> None:
        """Takes in the `inputs` of the sample with this index, from any thread. Another thread adds up the moments."""
        pairs = zip(self._samplers, self._places, strict=True)
        drawn = [sampler.draw(known[x], places[index]) for (x, sampler), places in pairs]
        with self._turn:
            self._early[index] = drawn
            while self._next in self._early:  # sums of floats depend on their order
                self._sums.append(self._helper.submit(self._add_up, self._early.pop(self._next)))
                self._next += 1
            while len(self._sums) > _MOST_WAITING:
                self._sums.popleft().result()

    def _add_up(self, drawn: list[np.ndarray]) -> None:
        for (_, sampler), windows in zip(self._samplers, drawn, strict=True):
            self._moments[sampler.weights].add(windows)

    def finish(self, per_channel: bool) -> RoundedWeights:
        """Rounds all weights. It frees each layer's moments on the way, so it can be called only once."""
        with self._helper:
            while self._sums:
                self._sums.popleft().result()
        self._samplers.clear()
        is_huge = sum(weights.size for weights in self._dense) > _MOST_DENSE

        def of_layer(weights: Value) -> RoundedWeights:
            moments = self._moments.pop(weights)
            # Some targets need dense weights per tensor, whatever the recipe says.
            forms = sorted({per_channel, per_channel and (weights not in self._dense or is_huge)})
            return {(weights, by_channel): moments.round(weights.constant, by_channel) for by_channel in forms}

        with ThreadPoolExecutor(WORKERS) as threads:
            return {key: steps for found in threads.map(of_layer, list(self._moments)) for key, steps in found.items()}


def save_weights(rounded: RoundedWeights, path: Path) -> None:
    """Writes the integers under the ids of their float weights."""
    with path.open("wb") as stream:
        np.save(stream, np.array([(weights.id, flag) for weights, flag in rounded], np.int64).reshape(-1, 2))
        for array in rounded.values():
            np.save(stream, array)


def load_weights(graph: Graph, path: Path) -> RoundedWeights:
    """Reads the integers that were saved for this graph."""
    values = graph.values()
    with path.open("rb") as stream:
        return {(values[number], bool(flag)): np.load(stream) for number, flag in np.load(stream).tolist()}
