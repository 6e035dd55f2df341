"""Passes that keep an integer model away from the operands at which LiteRT's kernels raise or go wrong."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Activation, Op
from ..ir.values import Quantization, Value
from ..passes.base import Pass, graph_pass, rewrite, run

_HEADROOM = 2  # a divisor may be so many times smaller than any in the samples
_Gather = ops.Gather | ops.GatherNd
_GATHERS: tuple[type[_Gather], ...] = ops.Gather, ops.GatherNd


def division_as_products(lowest: Mapping[Value, float]) -> Pass[Graph]:
    """The pass for these 8-bit quotients, each with the lowest divisor that calibration saw.

    The integer DIV raises if a divisor rounds to zero, and gives half of the range for a quotient far below one step.
    One reciprocal would do in float, but it spans the square of the range of r, which 8 bits cannot hold.

    Before: x / d
    After:  x * r * r with r = rsqrt(|d|), times the sign of d if that can be negative
    """

    @rewrite(ops.Div, exact=False)
    def divide_by_products(builder: Builder, op: ops.Div) -> None:
        step, is_signed = op.y.quantized.scale, lowest[op.result] < 0
        size = builder.add(ops.Abs([op.y]), Quantization("int8", step, -128)) if is_signed else op.y
        largest_root = max(lowest[op.result] / _HEADROOM, step) ** -0.5
        root = builder.add(ops.Rsqrt([size]), Quantization("int8", largest_root / 255, -128))
        # The size of x * r is the geometric mean of those of x and x / d.
        ends = np.abs([op.x.quantized.bounds, op.result.quantized.bounds])
        of_x, of_quotient = ends.max(1, keepdims=True).repeat(2, 1) if is_signed else ends
        below, above = np.minimum(np.sqrt(of_x * of_quotient), of_x * largest_root)
        half = builder.add(ops.Mul([op.x, root]), Quantization.over((-below, above), symmetric=is_signed))
        if is_signed:
            sign = ops.Mul([op.y, builder.scalar(1 / step, op.y)], activation=Activation.relu_n1_to_1)
            half = builder.add(ops.Mul([half, builder.add(sign, Quantization("int8", 1))]))
        builder.add(ops.Mul([half, root], activation=op.activation), op.result)

    return divide_by_products.where(lambda op: op.result in lowest)


@graph_pass(exact=False)
def guard_domains(graph: Graph) -> bool:
    """Clamps the operands that rounding could take to where a kernel returns an error. Others, such as LOG, never do.

    Before: sqrt(x),         table[i],                n // d,                    n ** e
    After:  sqrt(max(x, 0)), table[clip(i, 0, last)], n // (1 if d == 0 else d), n ** max(e, 0)
    """
    rounded, producers = set[Value](), graph.producers()
    for op in graph.ops:
        if rounded.intersection(op.inputs) or any(value.quantization for value in op.outputs):
            rounded.update(op.outputs)
    passes: list[Pass[Graph]] = [
        _clamp_radicand,
        _clamp_indices.where(lambda op: op.indices in rounded and not _is_wrapped(op, producers[op.indices])),
        _avoid_zero_divisor.where(lambda op: op.y in rounded),
        _clamp_exponent.where(lambda op: op.y in rounded and op.y.dtype == "int32"),
    ]
    return bool(run(passes, graph))


@rewrite(ops.Sqrt, ops.Rsqrt)
def _clamp_radicand(builder: Builder, op: Op) -> None:
    if (kind := op.x.quantization) and kind.bounds[0] < 0:
        clamped = builder.add(ops.Maximum([op.x, builder.constant(kind.zero_point, kind)]))
        builder.add(replace(op, inputs=[clamped]), op.result)


def _lengths(op: _Gather) -> np.ndarray:
    """The sizes of the axes that the op indexes."""
    return np.array(op.x.shape[op.axis] if isinstance(op, ops.Gather) else op.x.shape[: op.indices.shape[-1]])


def _is_wrapped(op: _Gather, producer: Op) -> bool:
    """Whether the indices are remainders of the axis' length, as the lowering makes those of ONNX's Gather."""
    modulus = producer.y.data if isinstance(producer, ops.FloorMod) else None
    return modulus is not None and bool(modulus.min() > 0 and modulus.max() <= _lengths(op).min())


@rewrite(*_GATHERS)
def _clamp_indices(builder: Builder, op: _Gather) -> None:
    indices = builder.add(ops.Maximum([op.indices, builder.scalar(0, op.indices)]))
    indices = builder.add(ops.Minimum([indices, builder.constant(_lengths(op) - 1, indices.dtype)]))
    builder.add(replace(op, inputs=[op.x, indices]), op.result)


@rewrite(ops.Div, ops.FloorDiv, ops.FloorMod)
def _avoid_zero_divisor(builder: Builder, op: ops.Binary) -> None:
    if op.y.dtype != "float32" or isinstance(op, ops.FloorDiv):  # the others take a zero in float
        is_zero = builder.add(ops.Equal([op.y, builder.scalar(0, op.y)]))
        divisor = builder.add(ops.SelectV2([is_zero, builder.scalar(1, op.y), op.y]))
        builder.add(replace(op, inputs=[op.x, divisor]), op.result)


@rewrite(ops.Pow)
def _clamp_exponent(builder: Builder, op: ops.Pow) -> None:
    builder.add(ops.Pow([op.x, builder.add(ops.Maximum([op.y, builder.constant(0)]))]), op.result)
