"""The method `direct`: our lowering and our passes, with the result run in LiteRT."""

import functools

import numpy as np
import onnx

from ...engine.stage import Job
from ...records.contract import Contract
from ...records.errors import InputError
from ..ir import ops
from ..ir.graph import Graph
from ..ir.open_sizes import set_sizes_aside
from ..onnx.evaluating import TOLERANCE, evaluate
from ..onnx.faults import Fault
from ..onnx.lowering.lowering import Delegate, VariableShape, first_wrong_node, lower
from ..onnx.modules import node_label
from ..onnx.reference import Arrays
from ..passes.base import run
from ..passes.checking import run_checked
from ..passes.long_sums import split_float_sums
from ..passes.optimizing import OPTIMIZATIONS, merge_equal_pads, optimize
from ..passes.padding import choose_padding
from ..tflite.float_files import custom_ops, write_converted
from ..tflite.running import Session
from .attempts import Converted, Source

_OTHER_ROUNDING = 4  # a fused graph rounds in other places, so its error may be so many times that of the unfused one


def convert(delegate: Delegate | None, source: Source) -> Converted:
    """Lowers and optimizes the model. A pass that makes a right graph wrong is left out, with a warning."""
    lowered = _lowered(delegate, source)
    graph, warnings = lowered.copy(), []
    try:
        optimize(graph)
        with source.set_aside():  # the graph and its interpreter hold three more copies of the weights
            results = _run(source, graph)
    except Exception:  # the pass at fault is found below
        results = []
    error = source.error_of(results)
    if error > TOLERANCE and error > (limit := _OTHER_ROUNDING * source.error_of(_run(source, lowered))):
        checked = run_checked(lowered, OPTIMIZATIONS, lambda g: source.error_of(_run(source, g)), max(limit, TOLERANCE))
        graph, warnings, results = checked.model, checked.warnings, _run(source, checked.model)
        run([choose_padding, merge_equal_pads], graph)

    def write(job: Job, contract: Contract) -> None:
        job.warnings += dict.fromkeys(warnings)
        set_sizes_aside(graph)
        write_converted(graph, contract, job.out)

    find_fault = functools.partial(first_wrong_node, source.model, source.reference.example, delegate=delegate)
    return Converted(results, write, find_fault, checks_every_node=True)


def _lowered(delegate: Delegate | None, source: Source) -> Graph:
    arguments = source.model, source.reference.example, source.input_orders, source.output_orders
    if not source.shapes:
        return lower(*arguments, delegate)
    try:
        return lower(*arguments, shapes=source.shapes)
    except Fault as fault:
        lower(*arguments, delegate)  # raises if the node fails at fixed sizes too
        reason = "its shape is not a simple formula of the sizes" if isinstance(fault, VariableShape) else fault.reason
        raise InputError(
            f"tflite.dynamic_axes: {node_label(fault.node.op_type, fault.node.name)} works at one size only: {reason}. "
            "Leave that axis out of tflite.dynamic_axes, or change that part of the model."
        ) from fault


def stand_in(alone: onnx.ModelProto, example: Arrays, op: ops.Opaque) -> Graph:
    """Returns a graph in which this op has the place of a model of one node."""
    graph = Graph(ops=[op])
    graph.inputs = [graph.new_value(x.shape, x.dtype.name) for x in example]
    graph.outputs = [graph.new_value(y.shape, y.dtype.name) for y in evaluate(alone, example).values()]
    op.inputs, op.outputs = list(graph.inputs), list(graph.outputs)
    return graph


def _run(source: Source, graph: Graph) -> Arrays | None:
    """The outputs in ONNX's axis order, as the float file computes them. There are none if LiteRT refuses the graph."""
    if custom_ops(graph):
        return None
    choose_padding(graph := graph.copy())
    set_sizes_aside(graph)
    split_float_sums(graph)
    given = zip(source.reference.example, source.input_orders, strict=True)
    inputs = [np.asarray(x.transpose(order) if order else x, order="C") for x, order in given]
    try:
        results = zip(Session(graph).run(inputs), source.output_orders, strict=True)
    except (RuntimeError, ValueError) as refusal:
        print(f"LiteRT cannot run the graph: {refusal}")
        return []
    return [y.transpose(np.argsort(order)) if order else y for y, order in results]
