"""Keeps the operands of an integer model within what LiteRT's kernels accept.

Rounding can take a value that was valid in float to a negative root, a zero divisor or an index past the end, and
these kernels then return an error. The other ones, LOG among them, give some number for every operand.
"""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..tflite.flatbuffer import Graph
from ..tflite.rewriting import Chain, apply


def guard_domains(graph: Graph) -> None:
    """Edits the graph in place. Operands that no rounding reaches are left as the source model has them."""
    apply(graph, ["SQRT", "RSQRT"], _root_of_no_negative)
    rounded = {tensor for op in graph.ops for tensor in op.outputs if graph.scales(tensor).size}
    for op in graph.ops:
        if rounded.intersection(op.inputs):
            rounded.update(op.outputs)
    producers = graph.producers()

    def is_rounded(_: Graph, op: Any) -> bool:
        return op.inputs[1] in rounded

    def may_stray(graph: Graph, op: Any) -> bool:
        return is_rounded(graph, op) and not _is_wrapped(graph, op, producers[op.inputs[1]])

    apply(graph, ["GATHER", "GATHER_ND"], _with_indices_inside, only=may_stray)
    apply(graph, ["DIV", "FLOOR_DIV", "FLOOR_MOD"], _with_no_zero_divisor, only=is_rounded)
    apply(graph, ["POW"], _with_no_negative_exponent, only=is_rounded)


def _root_of_no_negative(chain: Chain, op: Any) -> None:
    graph, x = chain.graph, op.inputs[0]
    if graph.scales(x).size and graph.zero_point(x) > np.iinfo(graph.dtype(x)).min:
        zero = chain.constant(graph.zero_point(x), graph.dtype(x), graph.tensors[x].quantization)
        chain.emit(graph.op_name(op), [chain.emit("MAXIMUM", [x, zero], [chain.like(x)])], op.outputs)


def _lengths(graph: Graph, op: Any) -> np.ndarray:
    """The sizes of the axes that a GATHER or GATHER_ND indexes."""
    shape = graph.shape(op.inputs[0])
    is_single = graph.op_name(op) == "GATHER"
    return np.array(shape[op.builtinOptions.axis] if is_single else shape[: graph.shape(op.inputs[1])[-1]])


def _is_wrapped(graph: Graph, op: Any, producer: Any) -> bool:
    """Whether the indices are remainders of the axis' length, as the lowering makes those of ONNX's Gather."""
    if graph.op_name(producer) != "FLOOR_MOD" or not graph.is_constant(producer.inputs[1]):
        return False
    modulus = graph.constant(producer.inputs[1])
    return bool(modulus.min() > 0 and modulus.max() <= _lengths(graph, op).min())


def _with_indices_inside(chain: Chain, op: Any) -> None:
    graph, indices = chain.graph, op.inputs[1]
    for name, bound in (("MAXIMUM", 0), ("MINIMUM", _lengths(graph, op) - 1)):
        indices = chain.emit(name, [indices, chain.constant(bound, graph.dtype(indices))], [chain.like(indices)])
    _with_second_operand(chain, op, indices)


def _with_no_zero_divisor(chain: Chain, op: Any) -> None:
    """A divisor that was rounded to zero becomes 1. In float, only FLOOR_DIV refuses one."""
    graph, divisor = chain.graph, op.inputs[1]
    if (dtype := graph.dtype(divisor)) == "float32" and graph.op_name(op) != "FLOOR_DIV":
        return
    is_zero = chain.emit("EQUAL", [divisor, chain.constant(0, dtype)], [chain.plain(graph.shape(divisor), "bool")])
    safe = chain.like(divisor)
    chain.emit("SELECT_V2", [is_zero, chain.constant(1, dtype), divisor], [safe], schema.SelectV2OptionsT())
    _with_second_operand(chain, op, safe)


def _with_no_negative_exponent(chain: Chain, op: Any) -> None:
    if chain.graph.dtype(exponent := op.inputs[1]) == "int32":
        _with_second_operand(chain, op, chain.emit("MAXIMUM", [exponent, chain.constant(0)], [chain.like(exponent)]))


def _with_second_operand(chain: Chain, op: Any, operand: int) -> None:
    chain.emit(chain.graph.op_name(op), [op.inputs[0], operand], op.outputs, op.builtinOptions)
