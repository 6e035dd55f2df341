"""Nudges the scales of a model's first tensors, keeping each nudge that brings its outputs closer to float.

Where a picture is flat, as in a letterbox's bars or a clear sky, every pixel rounds the same way. Those errors add up
instead of cancelling, grow from layer to layer, and depend on exactly where the steps fall. No statistic of a single
tensor shows that, but a few samples through the whole model do.
"""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ...records.machine import usable_cores
from ..tflite.flatbuffer import Graph
from ..tflite.precision import WEIGHTED, work
from .activations import MOVERS
from .output_error import OutputError

_FEWEST_SAMPLES, _MOST_SAMPLES = 8, 48
_TENSORS = 10
_AFFORDABLE = 5e9  # the work of one run, times the tensors that are tried, or the samples
# Hardly below 1: a few samples cannot show what clipping rare large values would cost.
_FACTORS = (0.98, 1.02, 1.05, 1.09, 1.14)
_FREE_SCALE = {*WEIGHTED, "MUL", "ADD", "SUB", "HARD_SWISH"}  # ops that can write any scale
_SAME_SCALE = {*MOVERS, "AVERAGE_POOL_2D", "RESIZE_BILINEAR"}
_TAKES_ANY_SCALE = {
    *_FREE_SCALE - {"TRANSPOSE_CONV"},
    *_SAME_SCALE,
    "LOGISTIC",
    "TANH",
    "MEAN",
    "QUANTIZE",
    "DEQUANTIZE",
}


def sample_count(graph: Graph) -> int:
    """On too few, it mostly finds what suits just those."""
    return min(max(_affordable_runs(graph), _FEWEST_SAMPLES), _MOST_SAMPLES)


def _affordable_runs(graph: Graph) -> int:
    return int(_AFFORDABLE / max(sum(work(graph, op) for op in graph.ops), 1)) + 1


def refine(content: bytes, error_of: OutputError) -> bytes:
    # The graph's arrays are views of this buffer, so that a trial needs no repacking.
    editable = bytearray(content)
    graph, least = Graph(editable), error_of(content)
    count = min(_affordable_runs(graph), _TENSORS)
    # The rest of a build waits for this, so it takes every core. A third thread on two keeps both busy to the end.
    with ThreadPoolExecutor(usable_cores() + 1) as threads:
        for group in _adjustable_groups(graph)[:count]:
            biases = [op.inputs[2] for op in graph.ops if _has_bias(graph, op) and op.inputs[0] in group]
            arrays = [graph.scales(tensor) for tensor in (*group, *biases)] + [graph.constant(bias) for bias in biases]
            originals, trials = [array.copy() for array in arrays], {}
            for factor in _FACTORS:
                _rescale(arrays, originals, factor)
                trials[factor] = threads.submit(error_of.up_to, least, bytes(editable))
            errors = {1.0: least} | {factor: trial.result() for factor, trial in trials.items()}
            best = min(errors, key=errors.__getitem__)
            least = errors[best]
            _rescale(arrays, originals, best)
    return bytes(editable)


def _rescale(arrays: list[np.ndarray], originals: list[np.ndarray], factor: float) -> None:
    """A bias counts in steps of its op's input, so its integers shrink as those grow."""
    limits = np.iinfo(np.int32)
    for array, original in zip(arrays, originals, strict=True):
        is_scale = array.dtype.kind == "f"
        array[...] = (
            original * np.float32(factor) if is_scale else np.clip(np.rint(original / factor), limits.min, limits.max)
        )


def _adjustable_groups(graph: Graph) -> list[set[int]]:
    """Sets of tensors that must have one scale, which nothing else dictates. In the order that they are computed."""
    groups = {tensor: {tensor} for tensor in range(len(graph.tensors)) if graph.dtype(tensor) == "int8"}
    for op in graph.ops:
        if graph.op_name(op) in _SAME_SCALE:
            joined = set().union(*(groups.get(tensor, ()) for tensor in (*op.inputs, *op.outputs)))
            groups |= dict.fromkeys(joined, joined)
    producers, consumers, sharers = graph.producers(), graph.consumers(), defaultdict(list)
    for op in graph.ops:
        if _has_bias(graph, op):
            sharers[graph.tensors[op.inputs[2]].buffer].append(op)

    def is_free(tensor: int) -> bool:
        return (
            tensor in producers
            and tensor not in graph.main.outputs
            and graph.op_name(producers[tensor]) in _FREE_SCALE | _SAME_SCALE
            and all(graph.op_name(op) in _TAKES_ANY_SCALE for op in consumers[tensor])
            and all(
                len(sharers[graph.tensors[op.inputs[2]].buffer]) == 1
                for op in consumers[tensor]
                if _has_bias(graph, op)
            )
        )

    in_order = {id(groups[t]): groups[t] for op in graph.ops for t in op.outputs if t in groups}
    return [group for group in in_order.values() if all(map(is_free, group))]


def _has_bias(graph: Graph, op: Any) -> bool:
    return graph.op_name(op) in WEIGHTED - {"TRANSPOSE_CONV"} and len(op.inputs) > 2 and op.inputs[2] >= 0
