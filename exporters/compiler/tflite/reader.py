"""Reads anyone's .tflite file as a graph. A value's id is its tensor's position in the file."""

import json
import math
import struct
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...records.errors import InputError
from ..ir import ops
from ..ir.dims import Symbolic, from_formula
from ..ir.graph import Graph, Signature
from ..ir.op import DEFINITIONS, Op
from ..ir.values import Value
from .schema import IDENTIFIER, OP_NAMES, OPEN_SIZES, ORIGINS, TYPES, origin_in, quantization_in, read_attributes

_VERBATIM = ("isVariable", "sparsity", "variantTensors")


def read(path: Path) -> Graph:
    """The graph in this file. Raises InputError if it is missing, of another format, or damaged."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a .tflite file.") from error
    if content[4:8] != IDENTIFIER:
        raise InputError(f"{path} is not a TFLite model. Name a .tflite file.")
    try:
        return from_bytes(content)
    except (struct.error, ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged or cut short. Build or download it again.") from error


def from_bytes(content: bytes) -> Graph:
    """The graph in this flatbuffer. Its constants are views of `content`."""
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    # Large files keep their weights after the flatbuffer.
    buffers = [np.frombuffer(content, np.uint8, b.size, b.offset) if b.offset > 1 else b.data for b in model.buffers]
    graphs = [Graph(name=_text(subgraph.name)) for subgraph in model.subgraphs]
    for graph, subgraph in zip(graphs, model.subgraphs, strict=True):
        values = [_value(index, tensor, buffers[tensor.buffer]) for index, tensor in enumerate(subgraph.tensors or [])]
        graph.inputs, graph.outputs = _picked(values, subgraph.inputs), _picked(values, subgraph.outputs)
        graph.ops = [_op(operator, model, content, values, graphs) for operator in subgraph.operators or []]
        used, computed = graph.values(), {*graph.inputs, *graph.producers()}
        graph.unused, graph.next_id = [value for value in values if value.id not in used], len(values)
        for value in used.values():
            if value not in computed and value.has_fixed_shape and not value.size and _is_plain(value):
                value.data = np.zeros(value.shape, value.dtype)  # a file cannot tell an empty constant from none
    for signature in model.signatureDefs or []:
        graph = graphs[signature.subgraphIndex]
        sides = _positions(signature.inputs, graph.inputs), _positions(signature.outputs, graph.outputs)
        graph.signatures.append(Signature(_text(signature.signatureKey), *sides))
    main = graphs[0]
    main.other_subgraphs, main.description = graphs[1:], _text(model.description)
    main.listed_ops = [(_builtin(c), c.version) for c in model.operatorCodes or [] if _builtin(c) != "CUSTOM"]
    for entry in model.metadata or []:
        main.metadata[_text(entry.name)] = b"" if buffers[entry.buffer] is None else bytes(buffers[entry.buffer])
    if ORIGINS in main.metadata:
        origins = dict(json.loads(main.metadata.pop(ORIGINS))["origins"])
        for op in (op for op in main.all_ops() if op.outputs):
            op.origin = origin_in(str(origins.get(op.result.name, op.result.name)))
    if OPEN_SIZES in main.metadata:
        shapes, entries = json.loads(main.metadata.pop(OPEN_SIZES))
        main.open_shapes = [tuple(map(from_formula, dims)) for dims in shapes]
        for op, own in zip(main.ops, entries, strict=True):
            op.open_entries = tuple((position, index, from_formula(formula)) for position, index, formula in own)
    return main


def _value(index: int, tensor: schema.TensorT, stored: np.ndarray | None) -> Value:
    shape, signature, dtype = _integers(tensor.shape), _integers(tensor.shapeSignature), TYPES[tensor.type]
    dims = tuple(
        Symbolic(f"size_{index}_{axis}", size) if signature[axis : axis + 1] == [-1] else size
        for axis, size in enumerate(shape)
    )
    verbatim = {name: getattr(tensor, name) for name in _VERBATIM if getattr(tensor, name)}
    if (parameters := tensor.quantization) and (parameters.detailsType or parameters.min is not None):
        verbatim["quantization"] = parameters
    value = Value(index, dims, dtype, _text(tensor.name), quantization_in(parameters, dtype), None, verbatim or None)
    if stored is not None and len(stored):
        value.data = np.frombuffer(stored, dtype, math.prod(shape)).reshape(shape) if _is_plain(value) else stored
    return value


def _is_plain(value: Value) -> bool:
    """Whether its bytes are an array of one of NumPy's own types."""
    return hasattr(np, value.dtype) and "sparsity" not in (value.verbatim or ())


def _op(
    operator: schema.OperatorT, model: schema.ModelT, content: bytes, values: list[Value], graphs: list[Graph]
) -> Op:
    code, options, indices = model.operatorCodes[operator.opcodeIndex], operator.builtinOptions, operator.inputs
    name, inputs, outputs = _builtin(code), _picked(values, indices), _picked(values, operator.outputs)
    absent = tuple(position for position, index in enumerate(_integers(indices)) if index < 0)
    kind = DEFINITIONS.get(name) if inputs and outputs and all(position >= len(inputs) for position in absent) else None
    if kind is ops.While:
        op: Op = ops.While(inputs, condition=graphs[options.condSubgraphIndex], body=graphs[options.bodySubgraphIndex])
    elif kind and (attributes := read_attributes(kind, options)) is not None:
        vars(op := kind(inputs)).update(attributes)
    else:
        start, size = operator.largeCustomOptionsOffset, operator.largeCustomOptionsSize
        op = ops.Opaque(
            inputs,
            code=_text(code.customCode) if name == "CUSTOM" else name,
            is_custom=name == "CUSTOM",
            custom_options=content[start : start + size] if start > 1 else bytes(_integers(operator.customOptions)),
            absent=absent,
            intermediates=_picked(values, operator.intermediates),
        )
    op.outputs, op.declared_version, op.verbatim = outputs, code.version, operator
    return op


def _builtin(code: schema.OperatorCodeT) -> str:
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return OP_NAMES.get(number, f"BUILTIN_{number}")


def _positions(entries: list[schema.TensorMapT] | None, ends: list[Value]) -> dict[str, int]:
    ids = [value.id for value in ends]
    return {_text(entry.name): ids.index(entry.tensorIndex) for entry in entries or [] if entry.tensorIndex in ids}


def _picked(values: list[Value], indices: np.ndarray | None) -> list[Value]:
    return [values[index] for index in _integers(indices) if index >= 0]


def _integers(vector: np.ndarray | None) -> list[int]:
    return [] if vector is None else np.asarray(vector).tolist()


def _text(content: bytes | None) -> str:
    return (content or b"").decode(errors="replace")
