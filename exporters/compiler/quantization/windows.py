"""The input windows that a convolution or dense layer multiplies its weights with."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..tflite.flatbuffer import Graph
from ..tflite.precision import layer_parts


class Windows:
    """Draws windows at seeded random places."""

    def __init__(self, graph: Graph, op: Any) -> None:
        shape, kernel = map(graph.shape, layer_parts(graph, op)[:2])
        self._depth, self._random = kernel[-1], np.random.default_rng(0)
        if graph.op_name(op) == "FULLY_CONNECTED":
            self._sources = np.arange(np.prod(shape) // self._depth)[:, None]
        else:
            self._sources = _sources(shape, kernel, graph.shape(op.outputs[0]), op.builtinOptions)

    @property
    def coverage(self) -> np.ndarray:
        """For each tap, the share of all windows in which it reads the input, and not padding."""
        return (self._sources >= 0).mean(0, np.float32)

    def draw(self, values: np.ndarray, count: int) -> np.ndarray:
        """[windows, taps, channels]."""
        sources = self._sources[self._random.choice(len(self._sources), min(count, len(self._sources)), replace=False)]
        windows = values.reshape(-1, self._depth).take(sources, 0)
        windows[sources < 0] = 0
        return windows


def _sources(shape: list[int], kernel: list[int], output: list[int], options: Any) -> np.ndarray:
    """For each output position and tap, the input position that it reads, or -1 in the padding."""
    axes = []
    is_same = options.padding == schema.Padding.SAME
    for axis, side in enumerate("HW", start=1):
        stride, places = getattr(options, f"stride{side}"), np.arange(output[axis])[:, None]
        if isinstance(options, schema.TransposeConvOptionsT):
            padding = max(0, (shape[axis] - 1) * stride + kernel[axis] - output[axis]) // 2 * is_same
            positions, between = np.divmod(places + padding - np.arange(kernel[axis]), stride)
            positions[between > 0] = -1
        else:
            positions = places * stride + np.arange(kernel[axis]) * getattr(options, f"dilation{side}Factor")
            positions -= max(0, positions.max() + 1 - shape[axis]) // 2 * is_same
        axes.append(np.where(positions < shape[axis], positions, -1))
    batch, rows, columns = (
        np.arange(shape[0]).reshape(-1, 1, 1, 1, 1),
        axes[0][:, None, :, None],
        axes[1][None, :, None],
    )
    flat = np.where((rows < 0) | (columns < 0), -1, (batch * shape[1] + rows) * shape[2] + columns)
    return flat.reshape(-1, kernel[1] * kernel[2]).astype(np.int32)
