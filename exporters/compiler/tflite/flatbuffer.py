"""A .tflite file as editable objects of LiteRT's schema."""

import copy
import struct
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from ...records.errors import InputError

IDENTIFIER = b"TFL3"
OP_NAMES = {code: name for name, code in vars(schema.BuiltinOperator).items() if not name.startswith("_")}
TYPE_NAMES = {code: name.lower() for name, code in vars(schema.TensorType).items() if not name.startswith("_")}
_LAST_ONE_BYTE_CODE = 127


class Graph:
    """The main subgraph of a model. Tensors are addressed by index."""

    def __init__(self, content: bytes | bytearray) -> None:
        self.model = schema.ModelT.InitFromPackedBuf(content, 0)
        for buffer in self.model.buffers:
            if buffer.offset > 1:  # large files keep their weights after the flatbuffer
                buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        self.main = self.model.subgraphs[0]
        self.main.operators = self.main.operators or []
        for holder in (self.main, *self.main.operators):
            holder.inputs, holder.outputs = _indices(holder.inputs), _indices(holder.outputs)

    @classmethod
    def read(cls, path: Path) -> "Graph":
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Name a .tflite file.") from error
        if content[4:8] != IDENTIFIER:
            raise InputError(f"{path} is not a TFLite model. Name a .tflite file.")
        try:
            return cls(content)
        except (struct.error, IndexError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged or cut short. Build or download it again.") from error

    def to_bytes(self) -> bytes:
        size = sum(len(buffer.data) for buffer in self.model.buffers if buffer.data is not None)
        builder = _AligningBuilder(size + (1 << 20))
        builder.Finish(self.model.Pack(builder), file_identifier=IDENTIFIER)
        return bytes(builder.Output())

    @property
    def ops(self) -> list[Any]:
        return self.main.operators

    @property
    def tensors(self) -> list[Any]:
        return self.main.tensors

    def op_name(self, op: Any) -> str:
        """The builtin's name, such as CONV_2D, or a custom op's own name."""
        return self.code_name(op.opcodeIndex)

    def code_name(self, index: int) -> str:
        code = self.model.operatorCodes[index]
        name = OP_NAMES.get(max(code.builtinCode, code.deprecatedBuiltinCode), f"BUILTIN_{code.builtinCode}")
        return code.customCode.decode() if name == "CUSTOM" else name

    def name(self, tensor: int) -> str:
        return (self.tensors[tensor].name or b"").decode(errors="replace")

    def dtype(self, tensor: int) -> str:
        return TYPE_NAMES[self.tensors[tensor].type]

    def shape(self, tensor: int) -> list[int]:
        return _indices(self.tensors[tensor].shape)

    def scales(self, tensor: int) -> np.ndarray:
        """Empty for a tensor that is not quantized."""
        scale = getattr(self.tensors[tensor].quantization, "scale", None)
        return np.asarray([] if scale is None else scale, np.float32)

    def zero_point(self, tensor: int) -> int:
        return int(self.tensors[tensor].quantization.zeroPoint[0])

    def is_constant(self, tensor: int) -> bool:
        data = self.model.buffers[self.tensors[tensor].buffer].data
        return data is not None and len(data) > 0

    def constant(self, tensor: int) -> np.ndarray:
        data = self.model.buffers[self.tensors[tensor].buffer].data
        return np.frombuffer(data, self.dtype(tensor)).reshape(self.shape(tensor))

    def set_constant(self, tensor: int, value: np.ndarray) -> None:
        """Gives the tensor a buffer of its own, since converters share buffers between equal constants."""
        buffer = schema.BufferT()
        buffer.data = np.frombuffer(np.ascontiguousarray(value, self.dtype(tensor)).tobytes(), np.uint8)
        self.model.buffers.append(buffer)
        self.tensors[tensor].buffer = len(self.model.buffers) - 1

    def producers(self) -> dict[int, Any]:
        return {tensor: op for op in self.ops for tensor in op.outputs}

    def consumers(self) -> defaultdict[int, list[Any]]:
        users = defaultdict(list)
        for op in self.ops:
            for tensor in dict.fromkeys(op.inputs):
                users[tensor].append(op)
        return users

    def add_tensor(self, name: str, shape: Sequence[int], dtype: str, quantization: Any = None) -> int:
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.quantization = name.encode(), list(shape), quantization
        tensor.type, tensor.hasRank = getattr(schema.TensorType, dtype.upper()), True
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def add_code(self, name: str, version: int) -> None:
        """Appends an entry to the file's list of the kinds of ops that it needs."""
        code, builtin = schema.OperatorCodeT(version=version), getattr(schema.BuiltinOperator, name)
        code.builtinCode, code.deprecatedBuiltinCode = builtin, min(builtin, _LAST_ONE_BYTE_CODE)
        self.model.operatorCodes.append(code)

    def new_op(self, name: str, inputs: Sequence[int], outputs: Sequence[int], version: int = 1) -> Any:
        """An operator that the caller places in `ops`."""
        builtin, codes = getattr(schema.BuiltinOperator, name), self.model.operatorCodes
        index = next((i for i, code in enumerate(codes) if code.builtinCode == builtin), len(codes))
        if index == len(codes):
            self.add_code(name, version)
        codes[index].version = max(codes[index].version, version)
        op = schema.OperatorT()
        op.opcodeIndex, op.inputs, op.outputs = index, list(inputs), list(outputs)
        return op

    def copy(self) -> "Graph":
        """One that can be edited without changing this. They share their constants' bytes, and the ops' options."""
        twin = copy.copy(self)
        model = twin.model = copy.copy(self.model)
        model.buffers, model.signatureDefs = list(model.buffers), None
        for field in ("subgraphs", "operatorCodes", "metadata"):
            setattr(model, field, _each_copied(getattr(model, field)))
        for graph in model.subgraphs:
            graph.tensors, graph.operators = _each_copied(graph.tensors), _each_copied(graph.operators)
        twin.main = model.subgraphs[0]
        for holder in (twin.main, *twin.ops):
            holder.inputs, holder.outputs = list(holder.inputs), list(holder.outputs)
        return twin

    def excerpt(self, ops: Sequence[Any], inputs: Sequence[int], outputs: Sequence[int]) -> "Graph":
        """A copy with only these ops. Tensors keep their indices."""
        whole = self.main.operators, self.main.inputs, self.main.outputs
        self.main.operators, self.main.inputs, self.main.outputs = ops, inputs, outputs
        try:
            return self.copy()
        finally:
            self.main.operators, self.main.inputs, self.main.outputs = whole

    def drop_unused(self) -> None:
        """Removes the tensors, buffers and operator codes that edits left behind. Tensor indices change."""
        holders = [self.main, *self.ops]
        used = {tensor for holder in holders for tensor in (*holder.inputs, *holder.outputs)}
        used |= {tensor for op in self.ops for tensor in _indices(op.intermediates)}
        self.main.tensors, moved = _keep(self.tensors, used - {-1})
        moved[-1] = -1
        for holder in holders:
            holder.inputs, holder.outputs = [moved[i] for i in holder.inputs], [moved[i] for i in holder.outputs]
        for op in self.ops:
            op.intermediates = [moved[i] for i in _indices(op.intermediates)] or None
        for signature in self.model.signatureDefs or []:
            for entry in (*signature.inputs, *signature.outputs):
                entry.tensorIndex = moved[entry.tensorIndex]
        self.drop_unused_buffers()
        self.drop_unused_codes()

    def drop_unused_codes(self) -> None:
        every_op = [op for graph in self.model.subgraphs for op in graph.operators or []]
        self.model.operatorCodes, moved = _keep(self.model.operatorCodes or [], {op.opcodeIndex for op in every_op})
        for op in every_op:
            op.opcodeIndex = moved[op.opcodeIndex]

    def drop_unused_buffers(self) -> None:
        owners = [*(t for graph in self.model.subgraphs for t in graph.tensors), *(self.model.metadata or [])]
        self.model.buffers, moved = _keep(self.model.buffers, {0} | {owner.buffer for owner in owners})
        for owner in owners:
            owner.buffer = moved[owner.buffer]


def quantization(scale: Any, zero_point: Any, axis: int = 0) -> Any:
    parameters = schema.QuantizationParametersT()
    parameters.scale = np.atleast_1d(np.asarray(scale, np.float32))
    parameters.zeroPoint = np.broadcast_to(np.asarray(zero_point, np.int64), parameters.scale.shape).copy()
    parameters.quantizedDimension = axis
    return parameters


class _AligningBuilder(flatbuffers.Builder):
    """The schema asks for buffers aligned to 16 bytes, which the generated Python code ignores."""

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if x.dtype == np.uint8:
            self.Prep(16, x.size)
        return super().CreateNumpyVector(x)


def _each_copied(items: Sequence[Any] | None) -> list[Any]:
    """`copy.copy` takes five times as long, which shows in a search."""
    copies = [object.__new__(type(item)) for item in items or []]
    for twin, item in zip(copies, items or [], strict=True):
        twin.__dict__.update(item.__dict__)
    return copies


def _indices(values: Any) -> list[int]:
    return [] if values is None else [int(value) for value in values]


def _keep(items: list[Any], wanted: set[int]) -> tuple[list[Any], dict[int, int]]:
    order = sorted(wanted)
    return [items[old] for old in order], {old: new for new, old in enumerate(order)}
