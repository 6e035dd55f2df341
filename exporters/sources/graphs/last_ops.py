"""Reads the roles of a graph's outputs through its ONNX form, so that they are those that an ONNX file would have."""

from dataclasses import replace

import numpy as np
from onnx.shape_inference import InferenceError

from ...compiler.ir import ops
from ...compiler.ir.graph import Graph
from ...compiler.ir.values import Value
from ...compiler.onnx.evaluating import evaluate
from ...compiler.onnx.writer.writing import to_onnx
from ...compiler.tflite.float_files import DETECTION_POSTPROCESS
from ...inference.runtimes.onnxruntime import RUN_ERRORS
from ...records.contract import Contract, Role, Tensor
from ...records.errors import StageError
from ..common.last_ops import LastOps


def read_last_ops(
    source: Graph, inputs: list[Tensor], output_names: list[str], example: list[np.ndarray]
) -> tuple[LastOps | None, dict[str, np.ndarray]]:
    """Returns the last ops, if they have an ONNX form, and the outputs of a quantized graph without its rounding.

    A softmax shows by adding up to 1, which its 8-bit form does not.
    """
    graph, unrounded = source.copy(), dict[Value, Value]()
    for op in graph.ops:
        if isinstance(op, ops.Quantize | ops.Dequantize):
            unrounded[op.result] = unrounded.get(op.x, op.x)
    graph.replace_uses(unrounded)
    unknown = [value for op in graph.ops if isinstance(op, ops.Opaque | ops.While) for value in op.outputs]
    if not all(np.dtype(value.dtype).kind in "biuf" for value in unknown if hasattr(np, value.dtype)):
        return None, {}
    graph.ops = [op for op in graph.ops if op.outputs and op.result not in unrounded and op.result not in unknown]
    graph.inputs += unknown
    inputs = inputs + [Tensor(f"unknown result {value.id}", value.shape, str(value.dtype)) for value in unknown]
    outputs = [Tensor(name, y.shape, str(y.dtype)) for name, y in zip(output_names, graph.outputs, strict=True)]
    try:
        example = example + [np.zeros(value.shape, value.dtype) for value in unknown]
        model = to_onnx(graph, Contract(inputs, outputs, outputs))
        return LastOps(model, example), evaluate(model, example) if unrounded and not unknown else {}
    except (StageError, TypeError, InferenceError, *RUN_ERRORS):
        return None, {}


def describe_detections(graph: Graph, contract: Contract) -> None:
    """Gives their roles to the outputs of TFLite's op that decodes and suppresses an SSD's boxes."""
    results = [op.outputs for op in graph.ops if op.name == DETECTION_POSTPROCESS]
    kinds = (Role.boxes, Role.classes, Role.probabilities)
    roles = {value: role for own in results for value, role in zip(own, kinds, strict=False)}
    for position, (value, tensor) in enumerate(zip(graph.outputs, contract.outputs, strict=True)):
        if value in roles:
            role, axis = tensor.role if tensor.role_is_stated else roles[value], 2 if value.rank == 3 else None
            contract.outputs[position] = replace(tensor, role=role, unordered_axis=1, channel_axis=axis)
