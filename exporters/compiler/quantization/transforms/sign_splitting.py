"""Computes the two signs of a PReLU's input apart, as a concatenated ReLU does (Shang et al., 2016).

The input of a PReLU or a leaky ReLU spends half of its steps or more on negative values, which the slope then shrinks,
and the result is rounded again. Here the op before it runs twice, once for each sign, and rounds straight to the
result's steps. One of the two parts is always zero, so their sum is exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ....records.quantization import Step
from ...ir import ops
from ...ir.builder import Builder
from ...ir.graph import Graph
from ...ir.op import Activation, Op
from ...ir.values import Quantization, Value
from ..costs import op_cost
from ..scales import FLATTEST, STEEPEST
from ..search.state import State
from .base import Phase, Transform

_NAME = "sign_splitting"
_LEAST_MULTIPLIER = 2**-31  # a slope of 0 would give one that kernels refuse


@dataclass(frozen=True)
class Rectifier:
    """A PReLU or a leaky ReLU of an integer graph, with the layer or the sum that only it reads."""

    writer: ops.Layer | ops.Add
    op: Op
    slopes: np.ndarray  # in float: one, or one for each channel

    def split(self, graph: Graph) -> list[Op]:
        """The ops that replace the two. The positive part has the id of the tensor that was between them."""
        builder, writer, result = Builder(graph, self.writer.origin, []), self.writer, self.op.result
        half = Quantization("int8", result.quantized.scale, -128)
        positive = replace(writer, inputs=list(writer.inputs))
        positive.activation = Activation.relu
        above = builder.add(positive, replace(writer.result, quantization=half))
        reach, slopes = -min(writer.result.quantized.bounds[0], -half.scale), self.slopes
        if not isinstance(writer, ops.Layer):  # with its zero point at the top, a sum saturates at zero
            below = builder.add(ops.Add(list(writer.inputs)), Quantization.over((-reach, 0)))
        elif writer.weights.quantized.is_per_channel or slopes.size == 1:
            gains = np.maximum(np.abs(slopes), _LEAST_MULTIPLIER / _multipliers(writer, half))
            below, slopes = builder.add(_negated(graph, writer, gains), half), -np.sign(slopes)
        else:
            below, slopes = builder.add(_negated(graph, writer, np.ones(1)), Quantization.over((0, reach))), -slopes
        builder.origin = self.op.origin
        if (slopes == -1).all():
            builder.add(ops.Sub([above, below]), result)
        else:
            kind = Quantization.over((slopes.min(), slopes.max()), symmetric=bool((np.abs(slopes) == 1).all()))
            product = builder.add(ops.Mul([below, builder.constant(kind.quantize(slopes), kind)]), result.quantized)
            builder.add(ops.Add([above, product]), result)
        return builder.ops


def _negated(graph: Graph, layer: ops.Layer, gains: np.ndarray) -> ops.Layer:
    """The layer that computes relu(-gains * x), where this one computes x."""
    twin, kind = replace(layer, inputs=list(layer.inputs)), layer.weights.quantized
    kind = Quantization("int8", kind.scales * gains, 0, kind.axis)
    twin.weights, twin.activation = graph.new_constant(-layer.weights.constant, kind), Activation.relu
    if layer.bias:
        steps = Quantization("int32", layer.x.quantized.scales * kind.scales)
        twin.bias = graph.new_constant(-layer.bias.constant, steps)
    return twin


def negative_twins(graph: Graph, quantized: Graph) -> dict[Value, ops.Layer]:
    """By a layer's result, the layer that computes its negative part. The float `graph` has no such layer."""
    own, pairs = graph.producers(), zip(quantized.ops, quantized.ops[1:], strict=False)
    return {
        op.result: twin
        for op, twin in pairs
        if isinstance(op, ops.Layer) and isinstance(twin, ops.Layer) and twin.x == op.x and twin.result not in own
    }


def mirror(graph: Graph, twin: ops.Layer, before: ops.Layer, after: ops.Layer) -> None:
    """Changes a negative twin's weights and bias as its layer's have changed, from `before` to `after`."""
    gains = twin.weights.quantized.scales / before.weights.quantized.scales
    changed = _negated(graph, after, gains)
    if twin.bias and before.bias and changed.bias:  # the copies of a doubled channel keep their own offsets
        real, old = (bias.quantized.dequantize(bias.constant) for bias in (twin.bias, before.bias))
        offsets = np.rint((real + gains * old) / changed.bias.quantized.scales)
        steps = (changed.bias.constant + offsets).clip(1 - 2**31, 2**31 - 1)
        twin.bias = graph.new_constant(steps, changed.bias.quantized)
    twin.weights = changed.weights


def _multipliers(layer: ops.Layer, result: Quantization) -> np.ndarray:
    return np.float64(layer.x.quantized.scale) * layer.weights.quantized.scales / result.scale


def find_rectifiers(graph: Graph, quantized: Graph) -> list[Rectifier]:
    """The rectifiers of `quantized` that can be split. The float `graph` has their exact slopes."""
    exact, producers, consumers, found = graph.producers(), quantized.producers(), quantized.consumers(), []
    for op in quantized.ops:
        writer, own = producers.get(op.x) if op.inputs else None, exact.get(op.result)
        if isinstance(own, ops.LeakyRelu):
            slopes = np.array([own.alpha], np.float32)
        elif isinstance(own, ops.Prelu) and own.y.is_constant and own.y.size in (1, *own.y.shape[-1:]):
            slopes = own.y.constant.ravel()
        else:
            continue
        if isinstance(writer, ops.Layer | ops.Add) and not writer.activation and consumers[op.x] == [op]:
            is_8_bit = op.x.dtype == op.result.dtype == "int8" and op.x.shape == op.result.shape
            if (
                is_8_bit
                and op.x not in quantized.outputs
                and _suits_kernels(rectifier := Rectifier(writer, op, slopes))
            ):
                found.append(rectifier)
    return found


def _suits_kernels(rectifier: Rectifier) -> bool:
    """Whether the ratios between the new scales stay within what kernels take."""
    writer, kind, steepest = rectifier.writer, rectifier.op.result.quantized, max(np.abs(rectifier.slopes).max(), 1)
    if isinstance(writer, ops.Layer):
        return writer.weights.is_constant and bool(_multipliers(writer, kind).max() * steepest < 1)
    scales = np.array([value.quantized.scale for value in writer.inputs])
    ratios = np.divide.outer(scales, [kind.scale, max(-writer.result.quantized.bounds[0], kind.scale) / 255])
    return bool(ratios.min() > FLATTEST and ratios.max() * steepest < STEEPEST)


def _propose(state: State) -> Iterator[Step]:
    """One step, with the rectifiers that pay for their latency and their bytes."""
    if state.context.is_bound_by_products:  # a rectifier is next to free there, and a second layer is not
        return
    rectifiers, scratch, offers = find_rectifiers(state.model.graph, state.graph), state.graph.copy(), []
    for each in rectifiers:
        x, writer = each.op.x, each.writer
        slower = sum(map(op_cost, each.split(scratch))) - op_cost(writer) - op_cost(each.op)
        larger = writer.weights.size if isinstance(writer, ops.Layer) else 0
        saved = float(found.noises(x.quantized.scale).sum()) if (found := state.sensitivities().get(x)) else 0
        offers.append((saved, slower + state.context.as_time(larger)))
    if offers and (taken := sorted(state.worth_buying(offers))):
        yield Step(_NAME, tensors=tuple(rectifiers[position].op.x.name for position in taken))


def _apply(state: State, step: Step) -> State:
    """A rectifier is named by its input."""
    rectifiers = find_rectifiers(state.model.graph, graph := state.graph.copy())
    named, replacements = set(state.named(step.tensors, [each.op.x for each in rectifiers])), dict[Op, list[Op]]()
    for each in (each for each in rectifiers if each.op.x in named):
        first, second, *rest = each.split(graph)
        replacements |= {each.writer: [first, second], each.op: rest}
    graph.ops = [new for op in graph.ops for new in replacements.get(op, [op])]
    return replace(state, edited=graph)


TRANSFORM = Transform(
    _NAME,
    Phase.integers,
    lambda settings: False if settings.double_channels is False else None,  # it too computes channels twice
    _propose,
    _apply,
    usually_helps=True,
)
