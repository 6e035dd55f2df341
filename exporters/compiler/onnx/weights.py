"""Works on a big model without copying its weights, which the onnx package does several times for each call."""

import hashlib
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

import onnx

from .cutting import names_read

_Proto = TypeVar("_Proto", onnx.ModelProto, onnx.GraphProto)
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FEWEST_ELEMENTS = 4096


def without_weights(model: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[bytes, onnx.TensorProto]]:
    """A copy in which each layer's large weights keep their shape, and have a digest in place of their data.

    Also returns the original tensors by digest. Code that tries to read the values of such a stub gets an error.
    """
    varying, needed = {value.name for value in model.graph.input}, set[str]()
    for node in model.graph.node:
        is_layer = node.op_type in _LAYERS and node.input[0] in varying
        needed.update([] if is_layer else names_read(node))  # constant folding may have to compute with these
        if node.op_type not in ("Shape", "Size") and varying.intersection(node.input):
            varying.update(filter(None, node.output))
    weights = {name for node in model.graph.node if node.op_type in _LAYERS for name in node.input[1:2]} - needed
    light, removed = _without(model, "graph"), {}
    light.graph.CopyFrom(_without(model.graph, "initializer"))
    for tensor in model.graph.initializer:
        if tensor.name in weights and math.prod(tensor.dims) >= _FEWEST_ELEMENTS and tensor.HasField("raw_data"):
            removed[digest := hashlib.sha256(tensor.raw_data).digest()] = tensor
            light.graph.initializer.add(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=digest)
        else:
            light.graph.initializer.append(tensor)
    return light, removed


def restore_weights(model: onnx.ModelProto, removed: dict[bytes, onnx.TensorProto]) -> None:
    """Gives the stubs that `without_weights` made their data back."""
    for tensor in model.graph.initializer:
        if original := removed.get(tensor.raw_data):
            tensor.raw_data = original.raw_data


def infer_shapes(model: onnx.ModelProto, *, data_prop: bool = False) -> None:
    """Runs ONNX's shape inference in place."""
    inferred = onnx.shape_inference.infer_shapes(without_weights(model)[0], data_prop=data_prop).graph
    for name in ("node", "value_info", "output"):  # a node's subgraphs have shapes too
        model.graph.ClearField(name)
        getattr(model.graph, name).extend(getattr(inferred, name))


def save(model: onnx.ModelProto, path: Path) -> None:
    """Writes the model to a file."""
    with path.open("wb") as file:
        _write(model, file)


def to_bytes(model: onnx.ModelProto, suffix: bytes = b"") -> bytes:
    """The model, serialized, and followed by `suffix`."""
    _write(model, buffer := io.BytesIO())
    buffer.write(suffix)
    return buffer.getvalue()


def _write(model: onnx.ModelProto, stream: BinaryIO) -> None:
    """Serializes one initializer at a time. In protobuf, a message is its fields in any order, each after a header."""
    rest = _without(model.graph, "initializer").SerializeToString()
    sizes = [tensor.ByteSize() for tensor in model.graph.initializer]
    headers = [bytes(_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, size)) for size in sizes]
    total = len(rest) + sum(sizes) + sum(map(len, headers))
    stream.write(_without(model, "graph").SerializeToString())
    stream.write(bytes(_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, total)) + rest)
    for header, tensor in zip(headers, model.graph.initializer, strict=True):
        stream.writelines((header, tensor.SerializeToString()))


def _header(field: int, length: int) -> Iterator[int]:
    """The bytes that announce a nested message: its field's number, and its length in groups of seven bits."""
    yield field << 3 | 2
    while length >> 7:
        yield length & 127 | 128
        length >>= 7
    yield length


def _without(message: _Proto, left_out: str) -> _Proto:
    fields = {field.name: value for field, value in message.ListFields() if field.name != left_out}
    # Protobuf gives text that is not UTF-8, as in some exporters' descriptions, as bytes, and does not take it back.
    texts = {name: value.decode(errors="replace") for name, value in fields.items() if isinstance(value, bytes)}
    return type(message)(**fields | texts)
