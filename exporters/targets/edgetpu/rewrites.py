"""Ops that the Edge TPU lacks, written with ops that it has. LiteRT's reference kernels give the same integers."""

import copy
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...compiler.tflite.equivalents import repeat_as_concatenation, scalar, unfuse_activation
from ...compiler.tflite.flatbuffer import Graph, quantization
from ...compiler.tflite.rewriting import Chain, Rewrite

NO_FUSED_ACTIVATION = ("TRANSPOSE_CONV", "AVERAGE_POOL_2D", "MAX_POOL_2D", "CONCATENATION")


def leaky_relu_as_prelu(chain: Chain, op: Any) -> None:
    source, shape = op.inputs[0], chain.graph.shape(op.inputs[0])
    if 1 <= len(shape) <= 4:  # the limit of the PRELU kernel
        alpha = scalar(chain, op.builtinOptions.alpha, source, (*[1] * (len(shape) - 2), shape[-1]))
        chain.emit("PRELU", [source, alpha], op.outputs)


def unit_clamp_as_two_clamps(chain: Chain, op: Any) -> None:
    chain.emit("RELU_N1_TO_1", [chain.emit("RELU", op.inputs, [chain.like(op.outputs[0])])], op.outputs)


def split_v_as_slices(chain: Chain, op: Any) -> None:
    graph = chain.graph
    if not graph.is_constant(op.inputs[2]):
        return
    axis, start = graph.constant(op.inputs[2]).item(), 0
    for output in op.outputs:
        chain.slice(op.inputs[0], axis, start, graph.shape(output)[axis], output)
        start += graph.shape(output)[axis]


def unpack_as_slices(chain: Chain, op: Any) -> None:
    for index, output in enumerate(op.outputs):
        chain.reshape(chain.slice(op.inputs[0], op.builtinOptions.axis, index, 1), output)


def gather_as_slice(chain: Chain, op: Any) -> None:
    graph, (source, indices), output = chain.graph, op.inputs, op.outputs[0]
    if not graph.is_constant(indices) or op.builtinOptions.batchDims or not _same_grid(graph, source, output):
        return
    picked = graph.constant(indices).ravel()
    if picked[0] >= 0 and np.all(np.diff(picked) == 1):
        span = (source, op.builtinOptions.axis, int(picked[0]), picked.size)
        if len(graph.shape(indices)) == 1:
            chain.slice(*span, output)
        else:
            chain.reshape(chain.slice(*span), output)


def squeeze_as_reshape(chain: Chain, op: Any) -> None:
    if not squeezes_only_leading_axes(chain.graph, op):
        chain.reshape(op.inputs[0], op.outputs[0])


def squeezes_only_leading_axes(graph: Graph, op: Any) -> bool:
    before, after = graph.shape(op.inputs[0]), graph.shape(op.outputs[0])
    return before[len(before) - len(after) :] == after


def padv2_as_pad(chain: Chain, op: Any) -> None:
    """PAD fills with zero. Any other value is put on the border by a mask that lets the inside through."""
    graph, (source, paddings, fill), output = chain.graph, op.inputs, op.outputs[0]
    if not (graph.is_constant(paddings) and graph.is_constant(fill) and _same_grid(graph, fill, output)):
        return
    value, zero, limits = graph.constant(fill).item(), graph.zero_point(output), np.iinfo(graph.dtype(output))
    if value == zero:
        chain.emit("PAD", [source, paddings], [output])
        return
    widths = graph.constant(paddings)
    name, neutral = ("MINIMUM", limits.max) if value < zero else ("MAXIMUM", limits.min)
    inside = [size if width.any() else 1 for size, width in zip(graph.shape(source), widths, strict=True)]
    mask = np.pad(np.full(inside, neutral), widths, constant_values=value)
    padded = chain.emit("PAD", [source, paddings], [chain.like(output)])
    chain.emit(
        name, [padded, chain.constant(mask, graph.dtype(output), quantization(graph.scales(output), zero))], [output]
    )


def mirror_pad_as_slices(chain: Chain, op: Any) -> None:
    graph, (source, paddings), output = chain.graph, op.inputs, op.outputs[0]
    if not graph.is_constant(paddings) or not _same_grid(graph, source, output):
        return
    mode = "reflect" if op.builtinOptions.mode == schema.MirrorPadMode.REFLECT else "symmetric"
    axes = [(axis, width) for axis, width in enumerate(graph.constant(paddings).tolist()) if any(width)]
    for axis, (before, after) in axes:
        shape = graph.shape(source)
        rows = np.pad(np.arange(shape[axis]), (before, after), mode).tolist()  # type: ignore[call-overload]
        edges = [chain.slice(source, axis, row, 1) for row in (*rows[:before], *rows[len(rows) - after :])]
        shape[axis] = len(rows)
        result = output if axis == axes[-1][0] else chain.like(source, shape)
        parts = [*edges[:before], source, *edges[before:]]
        source = chain.emit("CONCATENATION", parts, [result], schema.ConcatenationOptionsT(axis=axis))


def depth_to_space_as_transpose_conv(chain: Chain, op: Any) -> None:
    """Each output value is one input value times a weight of exactly 1."""
    graph, source, output = chain.graph, op.inputs[0], op.outputs[0]
    if graph.dtype(source) != "int8" or not _same_grid(graph, source, output):
        return
    block, depth = op.builtinOptions.blockSize, graph.shape(source)[-1]
    selection = np.eye(depth, dtype=np.int8).reshape(block, block, -1, depth).transpose(2, 0, 1, 3)
    weights = chain.constant(selection, "int8", quantization(np.ones(len(selection)), 0))
    options = schema.TransposeConvOptionsT(padding=schema.Padding.VALID, strideH=block, strideW=block)
    chain.emit("TRANSPOSE_CONV", [chain.constant(graph.shape(output)), weights, source], [output], options)


def equalise_dilation(chain: Chain, op: Any) -> None:
    """Dilation means nothing along a kernel side of 1; along any other, it is the same as zeros between the taps."""
    graph, weights, options = chain.graph, op.inputs[1], copy.copy(op.builtinOptions)
    down, across = options.dilationHFactor, options.dilationWFactor
    if down == across or not graph.is_constant(weights):
        return
    filters, height, width, depth = graph.shape(weights)
    if height == 1 or width == 1:
        shared = across if height == 1 else down
    else:
        shared = int(np.gcd(down, across))
        down, across = down // shared, across // shared
        spread = np.full((filters, (height - 1) * down + 1, (width - 1) * across + 1, depth), graph.zero_point(weights))
        spread[:, ::down, ::across] = graph.constant(weights)
        weights = chain.constant(spread, graph.dtype(weights), copy.deepcopy(graph.tensors[weights].quantization))
    options.dilationHFactor = options.dilationWFactor = shared
    chain.emit(graph.op_name(op), [op.inputs[0], weights, *op.inputs[2:]], op.outputs, options)


def _same_grid(graph: Graph, one: int, other: int) -> bool:
    scales = graph.scales(one)
    same_scale = scales.size == 1 and np.array_equal(scales, graph.scales(other))
    return same_scale and graph.zero_point(one) == graph.zero_point(other)


EXACT: list[tuple[tuple[str, ...], Rewrite]] = [
    (("LEAKY_RELU",), leaky_relu_as_prelu),
    (NO_FUSED_ACTIVATION, unfuse_activation),
    (("RELU_0_TO_1",), unit_clamp_as_two_clamps),
    (("TILE", "BROADCAST_TO"), repeat_as_concatenation),
    (("SPLIT_V",), split_v_as_slices),
    (("UNPACK",), unpack_as_slices),
    (("GATHER",), gather_as_slice),
    (("SQUEEZE",), squeeze_as_reshape),
    (("PADV2",), padv2_as_pad),
    (("MIRROR_PAD",), mirror_pad_as_slices),
    (("DEPTH_TO_SPACE",), depth_to_space_as_transpose_conv),
    (("CONV_2D", "DEPTHWISE_CONV_2D"), equalise_dilation),
]
