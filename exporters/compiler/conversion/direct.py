"""The method `direct`: our lowering and our passes, with the result run in LiteRT."""

import contextlib
import functools
import math

import numpy as np
import onnx

from ...engine.stage import Job
from ...records.contract import Contract
from ...records.errors import StageError
from ..ir import ops
from ..ir.graph import Graph
from ..onnx.evaluating import TOLERANCE, evaluate
from ..onnx.lowering.lowering import Delegate, first_wrong_node, lower
from ..onnx.reference import Arrays
from ..passes.checking import run_checked
from ..passes.long_sums import split_float_sums
from ..passes.optimizing import OPTIMIZATIONS, optimize
from ..passes.padding import choose_padding
from ..tflite.float_files import custom_ops, write_converted
from ..tflite.running import Session
from .attempts import Converted, Method, Source

_OTHER_ROUNDING = 4  # a fused graph rounds in other places, so its error may be so many times that of the unfused one


def method(delegate: Delegate | None) -> Method:
    """Returns the method, which leaves the nodes that it has no ops for to `delegate`."""
    return lambda source: convert(source, delegate)


def convert(source: Source, delegate: Delegate | None) -> Converted:
    """Lowers and optimizes the model. A pass that makes a right graph wrong is left out, with a warning."""
    example, error_of = source.reference.example, functools.partial(_error, source)
    lowered = lower(source.model, example, source.input_orders, source.output_orders, delegate)
    find_fault = functools.partial(first_wrong_node, source.model, example, delegate=delegate)
    graph, results, warnings, is_right = lowered.copy(), None, [], False
    with contextlib.suppress(Exception):  # whichever pass is at fault is found below
        optimize(graph)
        results = _run(source, graph)
        is_right = results is None or source.reference.error_of(results) <= TOLERANCE
    if not is_right:
        try:
            limit = max(TOLERANCE, _OTHER_ROUNDING * error_of(lowered))
        except (RuntimeError, ValueError) as error:
            raise find_fault(_every_tensor(source)) or StageError(f"gave a graph that does not run: {error}") from error
        if results is None or source.reference.error_of(results) > limit:
            checked = run_checked(lowered, OPTIMIZATIONS, error_of, limit)
            graph, warnings, results = checked.model, checked.warnings, _run(source, checked.model)
            choose_padding(graph)

    def write(job: Job, contract: Contract) -> None:
        job.warnings += dict.fromkeys(warnings)
        write_converted(graph, contract, job.out)

    return Converted(results, write, find_fault, checks_every_node=True)


def stand_in(alone: onnx.ModelProto, example: Arrays, op: ops.Opaque) -> Graph:
    """Returns a graph in which this op has the place of a model of one node."""
    graph = Graph(ops=[op])
    graph.inputs = [graph.new_value(x.shape, x.dtype.name) for x in example]
    graph.outputs = [graph.new_value(y.shape, y.dtype.name) for y in evaluate(alone, example).values()]
    op.inputs, op.outputs = list(graph.inputs), list(graph.outputs)
    return graph


def _run(source: Source, graph: Graph) -> Arrays | None:
    """The outputs in ONNX's axis order, computed as in the float file. LiteRT cannot return an empty tensor."""
    if custom_ops(graph):
        return None
    choose_padding(graph := graph.copy())
    split_float_sums(graph)
    given = zip(source.reference.example, source.input_orders, strict=True)
    inputs = [np.asarray(x.transpose(order) if order else x, order="C") for x, order in given]
    found = Session(graph, [value for value in graph.outputs if value.size]).each(inputs)
    results = [next(found) if value.size else np.zeros(value.shape, value.dtype) for value in graph.outputs]
    return [y.transpose(np.argsort(order)) if order else y for y, order in zip(results, source.output_orders, strict=True)]


def _error(source: Source, graph: Graph) -> float:
    results = _run(source, graph)
    return 0 if results is None else source.reference.error_of(results)
