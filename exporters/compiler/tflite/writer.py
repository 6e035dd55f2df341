"""Writes a graph as a .tflite flatbuffer, with each op at the lowest version that is right for it."""

import copy
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ..ir import ops
from ..ir.dims import Symbolic, example_of, to_formula
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import DType, Value
from .packing import Packer
from .schema import IDENTIFIER, OPEN_SIZES, ORIGINS, TYPE_CODES, origin_in, quantization_in, write_options

_SCHEMA_VERSION = 3
_LAST_ONE_BYTE_CODE = 127


def to_bytes(
    graph: Graph,
    *,
    keep_ids: bool = False,
    required: Iterable[tuple[str, int]] = (),
    version_of: Callable[[Op], int] = lambda op: op.version(),
) -> bytes:
    """The flatbuffer. Tensors are in the order of their ids.

    With `keep_ids`, empty tensors fill the gaps, so that the reader gives every value the id that it has now.
    `required` lists more ops and versions that a runtime must have to open the file, though nothing uses them.
    `version_of` gives the version to declare for an op.
    """
    writer = _Writer(graph.graphs(), version_of)
    model = schema.ModelT(version=_SCHEMA_VERSION, description=graph.description, buffers=writer.buffers)
    model.subgraphs = [writer.subgraph(each, keep_ids) for each in writer.graphs]
    model.signatureDefs = writer.signatures or None
    entries = graph.metadata | _origins(graph) | _open_sizes(graph)
    model.metadata = [schema.MetadataT(name, writer.buffer(np.frombuffer(entries[name], np.uint8))) for name in entries]
    codes = dict.fromkeys([*writer.codes, *((name, False, version) for name, version in required)])
    model.operatorCodes = [_operator_code(*code) for code in codes]
    packer = Packer()
    return packer.finish(model.Pack(packer), IDENTIFIER)


class _Writer:
    """Collects what all subgraphs of a file share."""

    def __init__(self, graphs: list[Graph], version_of: Callable[[Op], int]) -> None:
        self.graphs, self.version_of, self.buffers = graphs, version_of, [schema.BufferT()]
        self.codes: dict[tuple[str, bool, int], int] = {}
        self.signatures: list[schema.SignatureDefT] = []
        self._alike = defaultdict[tuple[int, bytes], list[int]](list)

    def buffer(self, data: np.ndarray | None) -> int:
        """The position of a buffer with these bytes. Equal constants share one."""
        if data is None or not data.size:
            return 0
        content = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
        candidates = self._alike[content.size, content[:256].tobytes()]
        for position in candidates:
            if np.array_equal(self.buffers[position].data, content):
                return position
        candidates.append(len(self.buffers))
        self.buffers.append(schema.BufferT(data=content))
        return candidates[-1]

    def subgraph(self, graph: Graph, keep_ids: bool) -> schema.SubGraphT:
        values = {value.id: value for value in graph.unused} | graph.values()
        ids = range(graph.next_id) if keep_ids else sorted(values)
        positions = {number: position for position, number in enumerate(ids)}
        tensors = [self._tensor(values.get(number) or Value(number, (), DType.float32)) for number in ids]
        inputs, outputs = ([positions[value.id] for value in side] for side in (graph.inputs, graph.outputs))
        for signature in graph.signatures:
            sides = (
                [schema.TensorMapT(name, ends[position]) for name, position in names.items()]
                for names, ends in ((signature.inputs, inputs), (signature.outputs, outputs))
            )
            self.signatures.append(schema.SignatureDefT(*sides, signature.key, self.graphs.index(graph)))
        operators = [self._operator(op, positions) for op in graph.ops]
        return schema.SubGraphT(tensors, inputs, outputs, operators, graph.name or None)

    def _tensor(self, value: Value) -> schema.TensorT:
        shape, buffer = [example_of(dim) for dim in value.dims], self.buffer(value.data)
        tensor = schema.TensorT(shape, TYPE_CODES[value.dtype], buffer, value.name, hasRank=True)
        vars(tensor).update(value.verbatim or ())
        if not value.has_fixed_shape:
            tensor.shapeSignature = [-1 if isinstance(dim, Symbolic) else dim for dim in value.dims]
        if (wanted := value.quantization) != quantization_in(tensor.quantization, value.dtype):
            tensor.quantization = wanted and schema.QuantizationParametersT(
                scale=wanted.scales, zeroPoint=wanted.zero_points, quantizedDimension=wanted.axis
            )
        return tensor

    def _operator(self, op: Op, positions: Mapping[int, int]) -> schema.OperatorT:
        operator = copy.copy(op.verbatim) if isinstance(op.verbatim, schema.OperatorT) else schema.OperatorT()
        code = op.name, isinstance(op, ops.Opaque) and op.is_custom, self.version_of(op)
        operator.opcodeIndex, operator.debugMetadataIndex = self.codes.setdefault(code, len(self.codes)), -1
        operator.inputs, operator.outputs = ([positions[v.id] for v in side] for side in (op.inputs, op.outputs))
        if isinstance(op, ops.Opaque):
            for position in op.absent:
                operator.inputs.insert(position, -1)
            operator.intermediates = [positions[value.id] for value in op.intermediates] or None
            operator.customOptions = np.frombuffer(op.custom_options, np.uint8) if op.custom_options else None
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
            return operator
        if isinstance(op, ops.Convolution | ops.FullyConnected) and not op.bias:
            operator.inputs.append(-1)  # leaving the operand out would take a later version
        write_options(op, operator, [self.graphs.index(body) for body in op.bodies])
        return operator


def _operator_code(name: str, is_custom: bool, version: int) -> schema.OperatorCodeT:
    known = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else name, None)
    number = int(name.removeprefix("BUILTIN_")) if known is None else known
    return schema.OperatorCodeT(min(number, _LAST_ONE_BYTE_CODE), name if is_custom else None, version, number)


def _open_sizes(graph: Graph) -> dict[str, bytes]:
    """The inputs' open shapes, and each op's open entries, if they are set aside."""
    if not graph.open_shapes:
        return {}
    shapes = [list(map(to_formula, dims)) for dims in graph.open_shapes]
    entries = [[(position, index, to_formula(dim)) for position, index, dim in op.open_entries] for op in graph.ops]
    return {OPEN_SIZES: json.dumps([shapes, entries]).encode()}


def _origins(graph: Graph) -> dict[str, bytes]:
    """Most results are named after their op's origin. The metadata entry lists the others, such as the outputs."""
    named = [(op.result.name, op.origin) for op in graph.all_ops() if op.outputs]
    if not any(origin.op or origin.module for _, origin in named):
        return {}
    others = {name: str(origin) for name, origin in named if origin_in(name) != origin}
    return {ORIGINS: json.dumps({"origins": others}).encode()}
