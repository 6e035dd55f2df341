"""Works on a big model without copying its weights, which the onnx package does several times for each call."""

import contextlib
import copy
import hashlib
import io
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

import onnx
from onnx.external_data_helper import set_external_data

from .cutting import names_read

_Proto = TypeVar("_Proto", onnx.ModelProto, onnx.GraphProto)
_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FEWEST_ELEMENTS = 4096
_MOST_ELEMENTS_AS_BYTES = 2**20
_ALIGNMENT = 64
Removed = dict[bytes, onnx.TensorProto]  # weights by their digests


def without_weights(model: onnx.ModelProto) -> tuple[onnx.ModelProto, Removed]:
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


def restore_weights(model: onnx.ModelProto, removed: Removed) -> None:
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


def save(model: onnx.ModelProto, path: Path, removed: Removed | None = None) -> None:
    """Writes the model to a file. Stubs that `without_weights` made get the `removed` data there."""
    with path.open("wb") as file:
        _write(model, file, removed or {})


def save_with_external_weights(model: onnx.ModelProto, path: Path) -> None:
    """Moves the model's large weights into a file beside this path, and writes the rest."""
    with path.with_suffix(".data").open("wb") as file:
        for tensor in model.graph.initializer:
            if math.prod(tensor.dims) >= _FEWEST_ELEMENTS and tensor.HasField("raw_data"):
                offset = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
                set_external_data(tensor, path.with_suffix(".data").name, offset, file.write(tensor.raw_data))
                tensor.ClearField("raw_data")
    save(model, path)


def to_bytes(model: onnx.ModelProto, suffix: bytes = b"") -> bytes:
    """The model, serialized, and followed by `suffix`."""
    _write(model, buffer := io.BytesIO(), {})
    buffer.write(suffix)
    return buffer.getvalue()


@contextlib.contextmanager
def for_onnx_runtime(model: onnx.ModelProto, suffix: bytes = b"") -> Iterator[bytes | Path]:
    """Gives the model and `suffix` to open a session with. A large one is a file, since bytes would be held thrice."""
    if sum(math.prod(tensor.dims) for tensor in model.graph.initializer) <= _MOST_ELEMENTS_AS_BYTES:
        yield to_bytes(model, suffix)
        return
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "model.onnx")).open("wb") as file:
            _write(model, file, {})
            file.write(suffix)
        yield path


def _write(model: onnx.ModelProto, stream: BinaryIO, removed: Removed) -> None:
    """Serializes one initializer at a time. In protobuf, a message is its fields in any order, each after a header."""

    def tensors() -> Iterator[onnx.TensorProto]:
        for tensor in model.graph.initializer:
            if original := removed and removed.get(tensor.raw_data):
                (tensor := copy.deepcopy(tensor)).raw_data = original.raw_data
            yield tensor

    rest = _without(model.graph, "initializer").SerializeToString()
    sizes = [tensor.ByteSize() for tensor in tensors()]
    headers = [bytes(_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, size)) for size in sizes]
    total = len(rest) + sum(sizes) + sum(map(len, headers))
    stream.write(_without(model, "graph").SerializeToString())
    stream.write(bytes(_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, total)) + rest)
    for header, tensor in zip(headers, tensors(), strict=True):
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
