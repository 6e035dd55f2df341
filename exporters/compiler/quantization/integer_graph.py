"""Builds the integer graph that a scheme describes."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...records.quantization import Precision
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Quantization, Value
from ..passes.accumulators import CAPACITY, channel_sizes, reach
from ..passes.base import run
from ..passes.long_sums import SPLIT_INTEGER_SUMS
from .activations import only_reader
from .kernels import reals
from .model import Scheme
from .ranges import complete
from .rounding import LARGEST, round_keeping_sums, weight_scales
from .safeguards import division_as_products, guard_domains
from .scales import Scales

# The shares of an accumulator that a channel's products and its bias may fill. The rest is for later corrections.
_PRODUCTS_SHARE, _BIAS_SHARE = 1 / 2, 1 / 8
# Kernels take a multiplier below 2^-32 for zero, which loses the bias. Finer weights than this change no result.
_LEAST_MULTIPLIER = 2**-24


def quantize(scheme: Scheme) -> Graph:
    """A new graph in the scheme's precisions. Its inputs and outputs stay float, and its activations keep their ids."""
    graph, model = _Quantizer(scheme).build(), scheme.model
    if divisions := [op for op in model.graph.ops if isinstance(op, ops.Div) and scheme.precision(op) == "int8"]:
        seen = complete(model.observed_graph, model.statistics.whole)
        lowest = {op.result: float(op.y.constant.min()) if op.y.is_constant else seen[op.y].low for op in divisions}
        division_as_products(lowest)(graph)
    run([guard_domains, *SPLIT_INTEGER_SUMS], graph)
    return graph


class _Quantizer:
    def __init__(self, scheme: Scheme) -> None:
        self._scheme, self._scales, self._graph = scheme, Scales(scheme), scheme.model.graph.copy()
        self._origins = {value: op.origin for op in self._graph.ops for value in op.outputs}
        self._written: dict[Value, Quantization] = {}  # for the activations that were float
        self._forms: dict[tuple[Value, Quantization | None], Value] = {}  # so that readers share a conversion
        self._stored_as: dict[Value, Value] = {}  # real tensors that the model itself makes of integer ones
        self._ops: list[Op] = []

    def build(self) -> Graph:
        graph = self._graph
        for original, op in self._with_copies():
            if (precision := self._scheme.precision(op)) != Precision.float32:
                self._to_integers(original, op, precision)
            elif isinstance(op, ops.Dequantize) and op.x.dtype in ("int8", "uint8"):
                self._stored_as[op.result] = op.x
            elif not isinstance(op, ops.Quantize):  # which takes integers as well
                op.inputs = [self._converted(value, None) for value in op.inputs]
            self._ops.append(op)
        graph.outputs = list(map(self._returned, graph.outputs))
        unread = self._stored_as.keys() - {*graph.outputs, *(value for op in self._ops for value in op.inputs)}
        graph.ops = [op for op in self._ops if op.result not in unread]
        return graph

    def _with_copies(self) -> Iterator[tuple[Op, Op]]:
        """Each op of the scheme with its copy, except that a gain and an offset become one depthwise layer.

        That is quicker, rounds once, and keeps both constants exact.
        """
        sums, own = _gains_before_offsets(self._scheme), self._graph.values()
        products = set(sums.values())
        for original, op in zip(self._scheme.model.graph.ops, self._graph.ops, strict=True):
            if isinstance(original, ops.Add) and (product := sums.get(original)):
                width = product.x.shape[-1]
                gains, offsets = (np.broadcast_to(each.y.constant.ravel(), width) for each in (product, original))
                constants = [self._graph.new_constant(each, "float32") for each in (gains[None, None, None], offsets)]
                layer = ops.DepthwiseConv2D([product.x, *constants], outputs=op.outputs, origin=op.origin)
                layer.activation = op.activation
                yield layer, replace(layer, inputs=[own[product.x.id], *constants])
            elif original not in products:
                yield original, op

    def _returned(self, value: Value) -> Value:
        if value in self._written:
            value = self._converted(value, self._scales.read_by(None, value, Precision(value.dtype)))
        return self._converted(value, None)

    def _to_integers(self, original: Op, op: Op, precision: Precision) -> None:
        """Converts `op`, which is the copy of the scheme's `original`. That one still says which operands are real."""
        real = reals(original.inputs)
        for position, value in enumerate(op.inputs):
            if value in real and not value.is_constant:
                op.inputs[position] = self._converted(value, self._scales.read_by(original, value, precision))
            elif value in real and (not isinstance(op, ops.Layer) or value == original.x):
                op.inputs[position] = self._constant(value, self._scales.for_constant(original, value))
        for value in reals(op.outputs):
            value.retype(self._written.setdefault(value, self._scales.of(value, precision)))
        if isinstance(op, ops.Layer):
            self._quantize_parameters(op, precision)
        if isinstance(op, ops.Add | ops.Sub):
            op.pot_scale_int16 = False

    def _quantize_parameters(self, layer: ops.Layer, precision: Precision) -> None:
        if not layer.weights.quantization:
            layer.weights = self._weights(layer, CAPACITY[precision])
        if layer.bias:
            scales, most = np.float64(layer.x.quantized.scale) * layer.weights.quantized.scales, CAPACITY[precision] - 1
            kind = Quantization("int32" if precision == Precision.int8 else "int64", scales)
            layer.bias = self._graph.new_constant(np.rint(layer.bias.constant / scales).clip(-most, most), kind)

    def _weights(self, layer: ops.Layer, capacity: int) -> Value:
        weights, model, by_channel = layer.weights, self._scheme.model, self._scheme.has_channel_scales(layer)
        natural = weight_scales(weights.constant, by_channel, layer.output_axis, model.is_quantized_already)
        least = _least_weight_scales(layer, capacity)
        scales = np.maximum(natural, least.reshape(natural.shape) if natural.size > 1 else least.max()).astype("f")
        kind = Quantization("int8", scales, 0, layer.output_axis * (scales.size > 1))
        if (weights, kind) not in self._forms:
            steps = model.rounded.get((weights, by_channel))
            if steps is None or (scales != natural).any():
                steps = (weights.constant if steps is None else steps * natural) / scales
                steps = round_keeping_sums(steps, layer.output_axis) if model.is_quantized_already else steps
                np.rint(steps, out=steps).clip(-LARGEST, LARGEST, out=steps)
            self._forms[weights, kind] = self._graph.new_constant(steps, kind)
        return self._forms[weights, kind]

    def _constant(self, value: Value, kind: Quantization) -> Value:
        if (value, kind) not in self._forms:
            self._forms[value, kind] = self._graph.new_constant(kind.quantize(value.constant), kind)
        return self._forms[value, kind]

    def _converted(self, value: Value, kind: Quantization | None) -> Value:
        """The activation with this quantization, or else in float."""
        if self._written.get(value) == kind:
            return value
        if (value, kind) not in self._forms:
            before = self._stored_as.get(value, value)
            if kind and before != value and _is_alike(before.quantized, kind):
                return before
            if kind and value in self._graph.inputs and kind != (own := self._scales.of(value, Precision(kind.dtype))):
                before = self._converted(value, own)  # so that the input has one scale, which callers can fill
            builder = Builder(self._graph, self._origins.get(value), self._ops)
            after = self._forms[value, kind] = builder.add((ops.Quantize if kind else ops.Dequantize)([before]), kind)
            if kind:
                self._written[after], self._origins[after] = kind, builder.origin
        return self._forms[value, kind]


def _gains_before_offsets(scheme: Scheme) -> dict[ops.Add, ops.Mul]:
    """The 8-bit sums with a constant that alone read a picture times a gain for each channel, each with that MUL."""

    def is_by_channel(op: ops.Binary) -> bool:
        is_picture = op.x.rank == 4 and not op.x.is_constant and op.x.shape == op.result.shape
        is_narrow = scheme.precision(op) == Precision.int8
        return is_picture and is_narrow and op.y.is_constant and op.y.size in (1, *op.y.shape[-1:])

    graph, found = scheme.model.graph, dict[ops.Add, ops.Mul]()
    if not scheme.per_channel or scheme.model.is_quantized_already:
        return found
    consumers = graph.consumers()
    for op in (op for op in graph.ops if isinstance(op, ops.Mul) and is_by_channel(op) and op.y.size > 1):
        total = only_reader(op.result, consumers, graph.outputs)
        if not op.activation and isinstance(total, ops.Add) and is_by_channel(total):
            found[total] = op
    return found


def _is_alike(one: Quantization, other: Quantization) -> bool:
    is_aligned = (one.dtype, one.zero_point) == (other.dtype, other.zero_point)
    return is_aligned and math.isclose(one.scale, other.scale, rel_tol=1e-6)


def _least_weight_scales(layer: ops.Layer, capacity: int) -> np.ndarray:
    """For each channel, the finest scale of its float weights with which the kernel still computes it right.

    That matters for a channel with faint weights, whose bias is counted in tiny steps, and for a very wide layer.
    """
    step, sizes = np.float64(layer.x.quantized.scale), channel_sizes(layer.weights.constant, layer.output_axis)
    for_products = sizes * reach(layer.x) / (capacity * _PRODUCTS_SHARE)
    for_bias = np.abs(layer.bias.constant) / step / (capacity * _BIAS_SHARE) if layer.bias else 0
    return np.maximum(np.maximum(for_products, for_bias), _LEAST_MULTIPLIER * layer.result.quantized.scale / step)
