"""The conversions of a model whose source gives a graph, and no ONNX file."""

from dataclasses import replace

import numpy as np

from ...data.preprocessing import channel_statistics
from ...data.samples import example_inputs
from ...data.scaling import folded
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract, Conversion, Preprocessing
from ...records.errors import InputError, StageError
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Origin
from ..ir.values import Quantization
from ..onnx.evaluating import TOLERANCE, relative_error
from ..onnx.weights import save
from ..onnx.writer.writing import to_onnx
from ..passes.base import run
from ..passes.checking import run_checked
from ..passes.optimizing import OPTIMIZATIONS, merge_equal_pads, optimize
from ..passes.padding import choose_padding
from ..tflite.float_files import custom_ops, write_converted
from ..tflite.reader import read
from ..tflite.running import Session
from .attempts import ROUNDING
from .layouts import node_name


def convert(job: Job, fold_normalization: bool) -> None:
    """Writes the fused graph and its contract. Inputs and outputs keep their axes, and hold real values."""
    graph, contract, taken = read(job.inputs["model"]), Contract.read(job.inputs["contract"]), set[str]()
    contract.inputs = [
        replace(tensor, node=node_name(tensor.name, taken), dtype=str(value.dtype), scale=None, zero_point=None)
        for tensor, value in zip(contract.inputs, graph.inputs, strict=True)
    ]
    contract.outputs = [replace(tensor, node=node_name(tensor.name, taken)) for tensor in contract.outputs]
    if fold_normalization:
        contract.preprocessing = folded(contract)
        _normalize_first_input(graph, contract.preprocessing)
    contract.conversion = Conversion(method="reader", rewrites=[], fault=None)
    write_converted(_optimized(graph, plain_example(contract), job), contract, job.out)
    contract.write(job.out)


def write_onnx(job: Job) -> None:
    """Writes the fused graph as an ONNX model with the same inputs and outputs."""
    contract = Contract.read(job.inputs["contract"])
    for tensor in (*contract.inputs, *contract.outputs):
        tensor.node = None
    save(to_onnx(read(job.inputs["model"]), contract), job.out / "model.onnx")
    contract.write(job.out)


def plain_example(contract: Contract) -> list[np.ndarray]:
    """The example inputs, with no noise below zero: Keras passes the indices of an embedding as floats by default."""
    inputs = example_inputs(contract)
    return encode_inputs(inputs if contract.preprocessing else list(map(np.abs, inputs)), contract)


def _optimized(graph: Graph, example: list[np.ndarray], job: Job) -> Graph:
    """Folds and fuses a copy of the graph. A pass that changes its results is left out, with a warning."""

    def results(each: Graph) -> list[np.ndarray]:
        choose_padding(each := each.copy())
        return [] if custom_ops(each) else Session(each).run(example)

    try:
        expected = results(graph)
    except (RuntimeError, ValueError) as error:
        raise StageError(f"LiteRT cannot run the model in float32: {' '.join(str(error).split())[:300]}") from error

    def error_of(each: Graph) -> float:
        return max(map(relative_error, expected, results(each)), default=0)

    try:
        optimize(fused := graph.copy())
        if error_of(fused) <= ROUNDING:
            return fused
    except Exception:  # the pass at fault is found below
        pass
    checked = run_checked(graph, OPTIMIZATIONS, error_of, TOLERANCE)
    job.warnings += dict.fromkeys(checked.warnings)
    run([choose_padding, merge_equal_pads], checked.model)
    return checked.model


def _normalize_first_input(graph: Graph, how: Preprocessing) -> None:
    """Makes the graph apply the mean and std. If it is quantized, its new input has a step for each grey level."""
    (mean, std), normalized = channel_statistics(how), graph.inputs[0]
    if not mean.any() and (std == 1).all():
        return
    if normalized.dtype != "float32":
        raise InputError(f"input.fold_normalization needs a float input, not {normalized.dtype}. Drop that setting.")
    builder = Builder(graph, Origin("normalize", "Mul"), [])
    graph.inputs[0] = x = builder.value(normalized.dims, "float32")
    if any(isinstance(op, ops.Quantize) for op in graph.consumers()[normalized]):
        x = builder.add(ops.Dequantize([builder.add(ops.Quantize([x]), Quantization("uint8", 1 / how.divisor))]))
    x = builder.binary(ops.Mul, x, 1 / std)
    builder.origin = Origin("normalize", "Add")
    builder.binary(ops.Add, x, -mean / std, normalized)
    graph.ops[:0] = builder.ops
