"""What compiler 16 is expected to do with one op, whatever surrounds it."""

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np

from ...compiler.tflite.flatbuffer import Graph
from ...compiler.tflite.versions import data_input
from ..devices.analysis import Finding, activations, blocker, may_map, risk
from . import support
from .rewrites import NO_FUSED_ACTIVATION, squeezes_only_leading_axes

SOFTMAX_LIMIT = 16_000  # the only size limit that Coral documents
# The largest cases seen to map.
RELAYOUT_ELEMENTS = 65_536
MEAN_ELEMENTS = 8_192
# The smallest cases seen to be refused.
BILINEAR_FACTOR = 15
RESIZED_SIDE = 1024

_SMALLER = "Use a smaller input.size, or end the model before it (head=raw)."
_DATA_ONLY = (
    *("ADD", "SUB", "MUL", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "CONCATENATION", "PACK", "BATCH_MATMUL"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
)


def converts_io(graph: Graph, op: Any) -> bool:
    """Whether the op only turns a float input into integers, or integers into a float output."""
    match graph.op_name(op):
        case "QUANTIZE":
            return op.inputs[0] in graph.main.inputs and graph.dtype(op.inputs[0]) == "float32"
        case "DEQUANTIZE":
            return op.outputs[0] in graph.main.outputs
    return False


def has_broken_scale(graph: Graph, tensor: int) -> bool:
    scales = graph.scales(tensor)
    return not np.all(np.isfinite(scales) & (scales > 0))


def judge(graph: Graph, op: Any) -> list[Finding]:
    """Nothing for an op that maps. One blocker is enough, so only the first is given."""
    if converts_io(graph, op):
        return [Finding("conversions", "cpu", "Converts float I/O on the CPU.", "Set quant.io=int8 or uint8.")]
    if found := next(_blockers(graph, op), None):
        return [found]
    return list(_doubts(graph, op))


def _blockers(graph: Graph, op: Any) -> Iterator[Finding]:
    name, computed = graph.op_name(op), activations(graph, op)
    if name not in support.DOCUMENTED and name not in support.UNDOCUMENTED:
        yield blocker(f"The Edge TPU has no {name}.", support.REMEDIES.get(name, support.REPLACE))
        return
    data = data_input(graph, op)
    if name not in _DATA_ONLY and any(tensor in computed for tensor in op.inputs if tensor != data):
        yield blocker("Its weights or parameters are computed at run time.", "Make them constants of the model.")
    for tensor in computed:
        dtype, shape = graph.dtype(tensor), graph.shape(tensor)
        if dtype not in ("int8", "uint8"):
            quantizable = "float" in dtype or dtype == "int16"
            remedy = "Quantize every op to INT8: targets=[edgetpu]." if quantizable else support.ON_HOST
            yield blocker(f"It works on {dtype}, not on 8-bit integers.", remedy)
        if prod(shape[:-3]) > 1:
            yield blocker(
                f"Only the last three dimensions may exceed 1, and it has {shape}.",
                "Export with a batch of 1, and keep reshapes to three dimensions after it.",
            )
    yield from _broken_limits(graph, op, name)


def _broken_limits(graph: Graph, op: Any, name: str) -> Iterator[Finding]:
    options, source, result = op.builtinOptions, graph.shape(op.inputs[0]), graph.shape(op.outputs[0])
    if name in NO_FUSED_ACTIVATION and getattr(options, "fusedActivationFunction", None):
        yield blocker("It has a fused activation.", support.REBUILD)
    match name:
        case "CONV_2D" | "DEPTHWISE_CONV_2D" if options.dilationHFactor != options.dilationWFactor:
            yield blocker("Its dilation differs between height and width.", support.REBUILD)
        case "FULLY_CONNECTED" if prod(result[:-1]) > 1:
            yield blocker(f"Its output {result} has more than one row.", "Write the layer as a 1x1 convolution.")
        case "FULLY_CONNECTED" if getattr(options, "weightsFormat", 0):
            yield blocker("Its weights are shuffled.", "Convert it with the default weight format.")
        case "CONCATENATION":
            constants = [tensor for tensor in op.inputs if graph.is_constant(tensor)]
            if constants and (len(op.inputs) != 2 or not all(_is_zero(graph, tensor) for tensor in constants)):
                yield blocker(
                    "It joins a constant, which maps only as all zeros and one of two inputs.", support.ON_HOST
                )
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN" if source:
            axes = _axes(graph, op)
            if any(axis < len(source) - 3 for axis in axes):
                yield blocker("It reduces over the batch.", "Leave the batch out of its axes.")
            if name == "MEAN" and len(source) - 1 in axes and source[-1] % 4:
                yield blocker(f"It averages {source[-1]} channels.", "Make their number a multiple of 4.")
        case "PRELU" if prod(graph.shape(op.inputs[1])[:-1]) > 1:
            yield blocker("Its slope varies along more than the channels.", "Use one slope per channel.")
        case "SOFTMAX" if prod(source[-1:]) > SOFTMAX_LIMIT:
            yield blocker(f"It spans {source[-1]:,} elements, and the limit is {SOFTMAX_LIMIT:,}.", support.ON_HOST)
        case "SQUEEZE" if not squeezes_only_leading_axes(graph, op):
            yield blocker("It removes a dimension that is not a leading one.", support.REBUILD)
        case "STRIDED_SLICE" if getattr(options, "ellipsisMask", 0) or getattr(options, "newAxisMask", 0):
            yield blocker("It uses an ellipsis or adds an axis.", "Spell out every axis, and reshape separately.")


def _doubts(graph: Graph, op: Any) -> Iterator[Finding]:
    name, source, result = graph.op_name(op), graph.shape(op.inputs[0]), graph.shape(op.outputs[0])
    if name in support.UNDOCUMENTED:
        yield may_map("Coral does not list it, but it has been seen to map.")
    match name:
        case "TRANSPOSE" | "RESHAPE" if prod(source) >= RELAYOUT_ELEMENTS:
            yield risk(f"It moves {prod(source):,} elements; from {RELAYOUT_ELEMENTS:,}, some are refused.", _SMALLER)
        case "MEAN" if (count := prod(source[axis] for axis in _axes(graph, op) if source)) > MEAN_ELEMENTS:
            yield risk(
                f"It averages {count:,} values; above {MEAN_ELEMENTS:,}, some are refused.", "Pool in two steps."
            )
        case "SOFTMAX" if prod(source[:-1]) > 1:
            yield may_map("Coral documents only one row, but the softmax of attention has been seen to map.")
            if prod(source) > SOFTMAX_LIMIT:
                yield risk(f"It holds {prod(source):,} elements; the limit of {SOFTMAX_LIMIT:,} may apply.", _SMALLER)
        case "STRIDED_SLICE" if np.any(graph.constant(op.inputs[3]) != 1):
            yield risk("Coral documents only strides of 1.", "Use a strided convolution or SPACE_TO_DEPTH.")
        case "FULLY_CONNECTED" if graph.scales(op.inputs[1]).size > 1:
            yield risk(
                "Its weights have a scale per channel, which is newer than the compiler: results may be wrong.",
                "Build with targets=[edgetpu], which gives dense weights one scale.",
            )
        case "RESIZE_BILINEAR" | "RESIZE_NEAREST_NEIGHBOR" if len(source) == len(result) == 4:
            factor = max(after / max(before, 1) for before, after in zip(source[1:3], result[1:3], strict=True))
            if max(result[1:3]) >= RESIZED_SIDE:
                yield risk(f"Resizing to {RESIZED_SIDE} pixels or more is refused.", _SMALLER, expect_cpu=True)
            elif name == "RESIZE_BILINEAR" and factor > 2:
                yield risk(
                    f"It enlarges {factor:.3g} times, and the compiler refuses large factors to protect precision.",
                    "Enlarge by 2 at a time, use nearest-neighbour, or resize on the host.",
                    expect_cpu=factor >= BILINEAR_FACTOR,
                )


def _axes(graph: Graph, op: Any) -> set[int]:
    return {int(axis) % max(len(graph.shape(op.inputs[0])), 1) for axis in graph.constant(op.inputs[1]).ravel()}


def _is_zero(graph: Graph, tensor: int) -> bool:
    return bool(np.all(graph.constant(tensor) == (graph.zero_point(tensor) if graph.scales(tensor).size else 0)))
