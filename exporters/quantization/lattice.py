"""Fits the steps of a SiLU's output to the few values that it can take.

Its input is already one of 256 levels, so its output is too. Rounding those again costs nothing if they fall on the
output's own steps, and up to half a step each if they do not. A slightly different scale often fits far better.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from edgebake.decoding.activations import sigmoid
from edgebake.quantization.activations import MOVERS, is_silu
from edgebake.quantization.methods import CLIPPING_WEIGHT, STEPS, Range
from edgebake.quantization.statistics import TensorStatistics
from edgebake.tflite.flatbuffer import Graph


def fit_silu_outputs(graph: Graph, ranges: dict[int, Range], statistics: dict[int, TensorStatistics]) -> None:
    producers, consumers = graph.producers(), graph.consumers()
    silu_inputs = {
        op.outputs[0]: tensor
        for tensor in ranges
        if is_silu(graph, tensor, consumers)
        for op in consumers[tensor]
        if graph.op_name(op) == "MUL"
    }
    ends = {*graph.main.inputs, *graph.main.outputs}
    for members in _sharing_a_scale(graph, ranges):
        kinds = {tensor: graph.op_name(producers[tensor]) for tensor in members if tensor in producers}
        sources = [tensor for tensor, kind in kinds.items() if kind not in MOVERS]
        fed_by = [silu_inputs[tensor] for tensor in sources if tensor in silu_inputs]
        if not fed_by or ends.intersection(members) or not all(statistics[t].counts.any() for t in (*sources, *fed_by)):
            continue
        joined = [tensor for tensor, kind in kinds.items() if kind == "CONCATENATION"] or sources
        low, high = min(ranges[tensor][0] for tensor in joined), max(ranges[tensor][1] for tensor in joined)
        own_steps = [(ranges[tensor][1] - ranges[tensor][0]) / STEPS for tensor in fed_by]
        if min(high - low, *own_steps) < 1e-9:
            continue
        steps = np.concatenate([(high - low) / STEPS * np.geomspace(0.85, 1.3, 120), own_steps])
        zeros = np.clip(np.concatenate([np.floor(-low / steps), np.ceil(-low / steps)]), 0, STEPS)[:, None]
        steps = np.tile(steps, 2)[:, None]
        errors = np.zeros(len(steps))
        for tensor in sources:
            if (before := silu_inputs.get(tensor)) is not None:
                error = _silu_error(statistics[before], ranges[before], steps, zeros)
            else:
                error = _plain_error(statistics[tensor], steps, zeros)
            errors += math.prod(graph.shape(tensor)) * error
        step, zero = float(steps[errors.argmin(), 0]), float(zeros[errors.argmin(), 0])
        ranges |= dict.fromkeys(members, (-zero * step, (STEPS - zero) * step))


def _sharing_a_scale(graph: Graph, ranges: dict[int, Range]) -> list[list[int]]:
    leaders: dict[int, int] = {}

    def leader(tensor: int) -> int:
        while tensor in leaders:
            tensor = leaders[tensor]
        return tensor

    for op in graph.ops:
        if graph.op_name(op) in MOVERS:
            for tensor in (*op.inputs, *op.outputs):
                if tensor in ranges and leader(tensor) != leader(op.outputs[0]):
                    leaders[leader(tensor)] = leader(op.outputs[0])
    groups = defaultdict(list)
    for tensor in ranges:
        groups[leader(tensor)].append(tensor)
    return list(groups.values())


def _silu_error(before: TensorStatistics, span: Range, steps: np.ndarray, zeros: np.ndarray) -> Any:
    step = (span[1] - span[0]) / STEPS
    levels = (np.arange(STEPS + 1) - round(-span[0] / step)) * step
    values, counts = before.histogram()
    counts = counts / counts.sum()
    shares = np.diff(np.interp(levels[:-1] + step / 2, values, np.cumsum(counts) - counts / 2), prepend=0, append=1)
    wanted = levels * sigmoid(levels)
    if (clipped := values < levels[0] + step / 2).any():
        wanted[0] = np.average((values * sigmoid(values))[clipped], weights=counts[clipped])
    computed = levels * np.minimum(np.rint(sigmoid(levels) * 256), 255) / 256  # as TFLite's 8-bit sigmoid gives it
    stored = np.clip(np.rint(computed / steps), -zeros, STEPS - zeros) * steps
    return (np.where(computed > (STEPS - zeros) * steps, CLIPPING_WEIGHT, 1) * (stored - wanted) ** 2) @ shares


def _plain_error(statistics: TensorStatistics, steps: np.ndarray, zeros: np.ndarray) -> Any:
    values, counts = statistics.histogram()
    clipping = (np.clip(values, -zeros * steps, (STEPS - zeros) * steps) - values) ** 2 @ (counts / counts.sum())
    return steps[:, 0] ** 2 / 12 + CLIPPING_WEIGHT * clipping
