"""Rewrites that only TFLite Micro needs."""

from dataclasses import replace

import numpy as np

from ....compiler.ir import ops
from ....compiler.ir.builder import Builder
from ....compiler.ir.graph import Graph
from ....compiler.ir.op import Activation, Op
from ....compiler.ir.values import DType, Quantization
from ....compiler.passes.base import graph_pass, rewrite

_MOST_OPERANDS = 10  # of a CONCATENATION
_REARRANGING = ops.Reshape, ops.Squeeze, ops.ExpandDims


@rewrite(ops.Relu6)
def relu6_as_product(builder: Builder, op: ops.Relu6) -> None:
    """Avoids TFLite Micro's integer RELU6, which ignores the result's scale.

    Before: x ─ RELU6
    After:  x ─ MUL by 1 with RELU6
    """
    if op.x.quantization:
        builder.add(ops.Mul([op.x, builder.scalar(1, op.x)], activation=Activation.relu6), op.result)


@rewrite(ops.Concatenation)
def concatenate_in_groups(builder: Builder, op: ops.Concatenation) -> None:
    """Joins at most ten tensors at a time.

    Before: CONCATENATION of 12
    After:  CONCATENATION(CONCATENATION of 10, CONCATENATION of 2)
    """
    parts = op.inputs
    while len(parts) > _MOST_OPERANDS:
        groups = [parts[start : start + _MOST_OPERANDS] for start in range(0, len(parts), _MOST_OPERANDS)]
        parts = [builder.add(replace(op, inputs=group)) if group[1:] else group[0] for group in groups]
    if parts is not op.inputs:
        builder.add(replace(op, inputs=parts), op.result)


@rewrite(ops.TransposeConv)
def add_zero_bias(builder: Builder, op: ops.TransposeConv) -> None:
    """Gives a 16-bit transposed convolution a bias, which the kernel for CMSIS-NN reads even where there is none.

    Before: x ─ TRANSPOSE_CONV
    After:  x ─ TRANSPOSE_CONV with a bias of zeros
    """
    if op.x.dtype == "int16" and not op.bias:
        kind = Quantization("int64", op.weights.quantized.scales * op.x.quantized.scales)
        builder.add(replace(op, inputs=[*op.inputs, builder.constant(np.zeros(op.result.shape[-1]), kind)]), op.result)


@graph_pass()
def narrow_positions(graph: Graph) -> bool:
    """Makes ARG_MAX and ARG_MIN write int32, which is all that they can, where their results are only reshaped or cast.

    An output of the model may change its type by this.

    Before: x ─ ARG_MAX in int64 ─ RESHAPE
    After:  x ─ ARG_MAX in int32 ─ RESHAPE
    """
    consumers, is_changed = graph.consumers(), False
    for op in graph.ops:
        if isinstance(op, ops.ArgReduction) and op.result.dtype == "int64":
            chain: list[Op] = [op]
            for each in chain:  # grows as it goes
                chain += [r for r in consumers[each.result] if isinstance(r, _REARRANGING) and r.x == each.result]
            readers = (reader for each in chain for reader in consumers[each.result] if reader not in chain)
            if all(isinstance(reader, ops.Cast) for reader in readers):
                op.output_type, is_changed = DType.int32, True
                for each in chain:
                    each.result.retype(DType.int32)
    return is_changed
