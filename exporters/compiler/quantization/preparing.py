"""Rewrites of the float model that leave its results alone, and suit integer kernels better."""

from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...engine.stage import Job
from ...records.contract import Contract
from ..tflite.flatbuffer import Graph
from ..tflite.long_sums import rejoin_sums
from ..tflite.naming import name_outputs_by_origin
from ..tflite.rewriting import Chain, apply
from .kernels import Tie, reals, tie_of

_MASK = -1e4  # as good as minus infinity to a softmax, and a number that statistics can hold
_ON_A_MASKS_WAY = ("ADD", "SUB", "MUL", "SELECT", "SELECT_V2", "MAXIMUM", "MINIMUM", "CONCATENATION")


def read_float_model(job: Job) -> tuple[Graph, Contract]:
    """Every stage that reads one file gets the same tensor indices."""
    return prepared(Graph.read(job.inputs["model"])), Contract.read(job.inputs["contract"])


def prepared(graph: Graph) -> Graph:
    rejoin_sums(graph)
    name_outputs_by_origin(graph)
    apply(graph, ["AVERAGE_POOL_2D"], _whole_pool_as_mean)
    apply(graph, ["SQUARE", "POW", "NEG", "DIV"], _as_product)
    apply(graph, ["ADD_N"], _as_sums)
    apply(graph, ["CAST"], _truth_as_choice)
    if not any(graph.op_name(op) == "QUANTIZE" for op in graph.ops):  # whose grids are given for the ops as they are
        apply(graph, ["HARD_SWISH"], _as_gate)
    _soften_masks(graph)
    return graph


def _whole_pool_as_mean(chain: Chain, op: Any) -> None:
    """A pool has to keep its input's steps, although an average varies far less."""
    options, (_, height, width, _) = op.builtinOptions, chain.graph.shape(op.inputs[0])
    is_whole = (options.filterHeight, options.filterWidth) == (height, width)
    if is_whole and chain.graph.shape(op.outputs[0])[1:3] == [1, 1] and not options.fusedActivationFunction:
        chain.emit("MEAN", [op.inputs[0], chain.constant([1, 2])], op.outputs, schema.ReducerOptionsT(keepDims=True))


def _as_product(chain: Chain, op: Any) -> None:
    graph, name, x = chain.graph, chain.graph.op_name(op), op.inputs[0]
    if graph.dtype(x) != "float32" or (name in ("POW", "DIV") and not graph.is_constant(op.inputs[1])):
        return
    power = set(graph.constant(op.inputs[1]).flat) if name == "POW" else {2} if name == "SQUARE" else set()
    if power and graph.shape(x) != graph.shape(op.outputs[0]):
        return
    options = schema.MulOptionsT(getattr(op.builtinOptions, "fusedActivationFunction", 0))
    if name == "NEG":
        chain.emit("MUL", [x, chain.constant(-1, "float32")], op.outputs, options)
    elif name == "DIV" and (divisor := graph.constant(op.inputs[1])).all():
        chain.emit("MUL", [x, chain.constant(1 / divisor, "float32")], op.outputs, options)
    elif power == {2}:
        chain.emit("MUL", [x, x], op.outputs, options)
    elif power == {3}:
        chain.emit("MUL", [chain.emit("MUL", [x, x], [chain.like(x)], options), x], op.outputs, options)
    elif power in ({0.5}, {-0.5}):
        chain.emit("SQRT" if power == {0.5} else "RSQRT", [x], op.outputs)


def _as_sums(chain: Chain, op: Any) -> None:
    total, *others = op.inputs
    for count, other in enumerate(others, 1):
        result = op.outputs[0] if count == len(others) else chain.like(total)
        total = chain.emit("ADD", [total, other], [result], schema.AddOptionsT())


def _as_gate(chain: Chain, op: Any) -> None:
    """XNNPACK has no integer hard-swish, and LiteRT's own takes several times as long as these three ops."""
    x, relu6 = op.inputs[0], schema.AddOptionsT(schema.ActivationFunctionType.RELU6)
    gate = chain.emit("ADD", [x, chain.constant(3, "float32")], [chain.like(x)], relu6)
    product = chain.emit("MUL", [x, gate], [chain.like(x)], schema.MulOptionsT())
    chain.emit("MUL", [product, chain.constant(1 / 6, "float32")], op.outputs, schema.MulOptionsT())


def _truth_as_choice(chain: Chain, op: Any) -> None:
    graph = chain.graph
    if (graph.dtype(op.inputs[0]), graph.dtype(op.outputs[0])) == ("bool", "float32"):
        one, zero = (chain.constant(value, "float32") for value in (1, 0))
        chain.emit("SELECT_V2", [op.inputs[0], one, zero], op.outputs, schema.SelectV2OptionsT())


def _soften_masks(graph: Graph) -> None:
    scores = {op.inputs[0] for op in graph.ops if graph.op_name(op) == "SOFTMAX"}
    for op in reversed(graph.ops):
        if op.outputs[0] in scores and (graph.op_name(op) in _ON_A_MASKS_WAY or tie_of(graph, op) == Tie.picks):
            scores.update(reals(graph, op.inputs))
    for tensor in filter(graph.is_constant, scores):
        if np.abs(values := graph.constant(tensor)).max() > -_MASK:
            graph.set_constant(tensor, values.clip(_MASK, -_MASK))
