"""Grouped CONV_2D, which older runtimes cannot parse, as ops that they can. For float and quantized graphs."""

from dataclasses import replace

from ...records.devices import Change
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.values import Quantization, Value
from .base import Pass, rewrite, run

_CHANNELS = 3


@rewrite(ops.Conv2D)
def grouped_conv_as_depthwise(builder: Builder, op: ops.Conv2D) -> None:
    """Writes a convolution with one input in each group as a depthwise one, which is faster and which NPUs take.

    Before: x [..., 8] ─ CONV_2D, weights [16, 3, 3, 1]
    After:  x [..., 8] ─ DEPTHWISE_CONV_2D, weights [1, 3, 3, 16]
    """
    if not _can_ungroup(builder.graph, op) or op.weights.shape[-1] != 1:
        return
    weights = _some_outputs(builder, op.weights, slice(None), _CHANNELS)
    attributes = {name: getattr(op, name) for name in op.attribute_names()}
    builder.add(ops.DepthwiseConv2D([op.x, weights, *filter(None, [op.bias])], **attributes), op.result)


@rewrite(ops.Conv2D)
def split_grouped_conv(builder: Builder, op: ops.Conv2D) -> None:
    """Gives each group a convolution of its own.

    Before: x ─ CONV_2D with 2 groups
    After:  x ─ SPLIT ┬ CONV_2D ┬ CONCATENATION
                      └ CONV_2D ┘
    """
    if not _can_ungroup(builder.graph, op):
        return
    width, results = op.weights.shape[0] // op.groups, []
    for group, part in enumerate(builder.add_all(ops.Split([builder.constant(_CHANNELS), op.x], num_splits=op.groups))):
        outputs = slice(group * width, (group + 1) * width)
        parameters = [_some_outputs(builder, value, outputs, 0) for value in (op.weights, op.bias) if value]
        results.append(builder.add(replace(op, inputs=[part, *parameters]), op.result.quantization))
    builder.add(ops.Concatenation(results, axis=_CHANNELS), op.result)


def _ungroup(graph: Graph) -> list[Change]:
    if changes := run([grouped_conv_as_depthwise, split_grouped_conv], graph):
        read = {*graph.outputs, *graph.consumers()}
        graph.ops[:] = [op for op in graph.ops if not isinstance(op, ops.Dequantize) or op.result in read]
    return changes


# Both passes above, and then it removes the DEQUANTIZE ops of the float16 weights that they replaced.
ungroup = Pass("ungroup", _ungroup)


def _can_ungroup(graph: Graph, op: ops.Conv2D) -> bool:
    # A dynamic-range kernel quantizes its whole input at run time, so a part of that input would round differently.
    if op.groups <= 1 or op.is_dynamic_range:
        return False
    stored = [_stored(graph, value) for value in (op.weights, op.bias) if value]
    return all(value.is_constant and value.constant.shape == value.dims for value in stored)


def _stored(graph: Graph, parameter: Value) -> Value:
    """The parameter as the file stores it. In a float16 model, that is the input of a DEQUANTIZE."""
    producer = None if parameter.is_constant else graph.producers().get(parameter)
    return producer.x if isinstance(producer, ops.Dequantize) else parameter


def _some_outputs(builder: Builder, parameter: Value, outputs: slice, axis: int) -> Value:
    """A parameter for some of the output channels, which it has along `axis`."""
    stored = _stored(builder.graph, parameter)
    if (quantization := stored.quantization) and quantization.is_per_channel:
        quantization = Quantization(stored.dtype, quantization.scales[outputs], quantization.zero_points[outputs], axis)
    part = builder.constant(stored.constant[outputs].swapaxes(0, axis), quantization or stored.dtype)
    return part if stored == parameter else builder.add(ops.Dequantize([part]))
