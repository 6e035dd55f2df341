"""Coordinate descent on the scales of the tensors that the ranking puts first, against the error at its outputs.

Where a picture is flat, as in a letterbox's bars or a clear sky, every pixel rounds the same way. Those errors add up
instead of cancelling, grow from layer to layer, and depend on exactly where the steps fall. No statistic of a single
tensor shows that, but a few samples through the whole model do.
"""

from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from ....records.machine import usable_cores
from ....records.quantization import Step
from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Op, Tie
from ...ir.values import Quantization, Value
from ..kernels import passes_values_on
from ..search.objective import OutputError
from ..search.state import State
from .base import Phase, Transform

_SAMPLES = 24  # on fewer, it mostly finds what suits just those
_TENSORS = 8
# Hardly below 1: a few samples cannot show what clipping rare large values would cost.
_FACTORS = (0.98, 1.02, 1.05, 1.09, 1.14)
_ANY_SCALES = ops.Convolution, ops.FullyConnected, ops.Mul, ops.Add, ops.Sub, ops.HardSwish
_WRITES_ANY_SCALE = *_ANY_SCALES, ops.TransposeConv
_READS_ANY_SCALE = *_ANY_SCALES, ops.Logistic, ops.Tanh, ops.Mean, ops.Quantize, ops.Dequantize


def refine_ranges(graph: Graph, error_of: OutputError, wanted: Container[Value]) -> Graph:
    """A copy of the integer graph in which each free scale of these tensors has the factor with the least error."""
    best, least = graph.copy(), error_of(graph)
    # The rest of a build waits for this, so it takes every core. A third thread on two keeps both busy to the end.
    with ThreadPoolExecutor(usable_cores() + 1) as threads:
        for group in (group for group in _adjustable_groups(graph) if any(value in wanted for value in group)):
            candidates = [_rescaled(best, group, factor) for factor in _FACTORS]
            errors = list(threads.map(partial(error_of.up_to, least), candidates))
            if min(errors) < least:
                best, least = candidates[errors.index(min(errors))], min(errors)
    return best


def _rescaled(graph: Graph, group: set[Value], factor: float) -> Graph:
    graph, limits = graph.copy(), np.iinfo(np.int32)
    for op in graph.ops:
        for value in (value for value in op.outputs if value in group):
            value.retype(value.quantized.with_scale(value.quantized.scales[0] * np.float32(factor)))
        if isinstance(op, ops.Layer) and op.bias and op.x in group:  # a bias counts in steps of the layer's input
            steps = np.rint(op.bias.constant / factor).clip(limits.min, limits.max)
            op.bias = graph.new_constant(steps, Quantization("int32", op.bias.quantized.scales * np.float32(factor)))
    return graph


def _keeps_scale(op: Op) -> bool:
    return passes_values_on(op) or op.tie == Tie.blends


def _adjustable_groups(graph: Graph) -> list[set[Value]]:
    """Sets of tensors that must have one scale, which nothing else dictates, in the order that they are computed."""
    groups = {value: {value} for value in graph.values().values() if value.dtype == "int8"}
    for op in filter(_keeps_scale, graph.ops):
        joined = set[Value]().union(*(groups.get(value, ()) for value in (*op.inputs, *op.outputs)))
        groups |= dict.fromkeys(joined, joined)
    producers, consumers = graph.producers(), graph.consumers()

    def is_free(value: Value) -> bool:
        if not (writer := producers.get(value)) or value in graph.outputs or not value.quantization:
            return False
        is_read_freely = all(isinstance(op, _READS_ANY_SCALE) or _keeps_scale(op) for op in consumers[value])
        return is_read_freely and (isinstance(writer, _WRITES_ANY_SCALE) or _keeps_scale(writer))

    in_order = {id(groups[value]): groups[value] for value in producers if value in groups}
    return [group for group in in_order.values() if all(map(is_free, group))]


def _propose(state: State) -> list[Step]:
    free = set[Value]().union(*_adjustable_groups(state.graph))
    names = tuple(value.name for value in state.ranking if value in free)[:_TENSORS]
    return [Step("range_refinement", tensors=names)] if names else []


def _apply(state: State, step: Step) -> State:
    model = state.model
    error_of = OutputError.against(model.reference, model.contract, state.context.samples.fitted(_SAMPLES))
    return replace(state, edited=refine_ranges(state.graph, error_of, state.named(step.tensors)))


TRANSFORM = Transform(
    "range_refinement",
    Phase.integers,
    lambda settings: False if settings.refine is None and settings.budget <= 1 else settings.refine,  # it rarely pays
    _propose,
    _apply,
    runs=_TENSORS * len(_FACTORS) * _SAMPLES,
)
