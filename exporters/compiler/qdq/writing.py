"""The whole ONNX model, with the inputs and outputs that the float one has."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from ...engine.stage import Job
from ...records.contract import Contract, Piece, Tensor
from ...records.files import read_record, write_json
from ...records.manifest import Details
from ..tflite.flatbuffer import Graph
from ..tflite.precision import float_ops
from .network import Network, port
from .translating import opset_for, translate
from .views import View


def as_in_onnx(contract: Contract, float_onnx: Contract) -> Contract:
    """A TFLite file's contract, with its tensors as the float ONNX file has them."""

    def restored(tensor: Tensor, others: list[Tensor]) -> Tensor:
        like = next((t for t in others if t.name == tensor.name), tensor)  # the count of a fixed number of rows is new
        return Tensor(
            tensor.name,
            tensor.source_shape,
            like.dtype,
            like.layout,
            groups=tensor.groups,
            unordered_axis=tensor.unordered_axis,
        )

    inputs = [restored(tensor, float_onnx.inputs) for tensor in contract.inputs]
    outputs = [restored(tensor, float_onnx.outputs) for tensor in contract.outputs]
    return replace(contract, inputs=inputs, outputs=outputs, head=float_onnx.head, front=None, body=None, tail=None)


def write(job: Job, bytes_as: str) -> None:
    folder = job.inputs["quantized"]
    whole, details = Contract.read(folder / "contract.json"), read_record(folder / "details.json", Details)

    def beside(piece: Piece | None) -> list[tuple[Graph, Contract]]:
        return [(Graph.read(folder / "beside" / piece.file), whole.of(piece))] if piece else []

    files = [*beside(whole.front), (Graph.read(folder / "model.tflite"), whole.of(whole.body)), *beside(whole.tail)]
    contract = as_in_onnx(whole, Contract.read(job.inputs["interface"]))
    model = to_qdq(files, whole, contract, bytes_as)
    helper.set_model_props(model, contract.metadata | {"edgebake": contract.to_json()})
    onnx.save(model, job.out / "model.onnx")
    contract.write(job.out)
    details.graph, details.kept_in_float = None, sum(len(float_ops(graph)) for graph, _ in files)
    if details.quantization:
        details.quantization.cut = None
    write_json(job.out / "details.json", details)


def to_qdq(
    files: Sequence[tuple[Graph, Contract]], whole: Contract, wanted: Contract, bytes_as: str
) -> onnx.ModelProto:
    """The files run in turn, and pass tensors by name. `whole` is their joint contract, and `wanted` the result's."""
    opset = max(opset_for(graph) for graph, _ in files)
    net, views = Network(opset, bytes_as, {tensor.name for tensor in (*wanted.inputs, *wanted.outputs)}), {}
    for tensor, own in zip(wanted.inputs, whole.inputs, strict=True):
        views[own.name] = View.of(net, tensor.name, tensor.shape, None, tensor.dtype).transposed(_permutation(own))
    for graph, part in files:
        given = translate(graph, net, [views[tensor.name] for tensor in part.inputs])
        views |= zip((tensor.name for tensor in part.outputs), given, strict=True)
    results = []
    for tensor, own in zip(wanted.outputs, whole.outputs, strict=True):
        net.prefix = tensor.name
        results.append(views[own.name].cast(tensor.dtype).read(np.argsort(_permutation(own)).tolist()))
    takes, gives = ([port(t.name, t.dtype, t.shape) for t in side] for side in (wanted.inputs, wanted.outputs))
    versions = [helper.make_opsetid("", opset)]
    model = helper.make_model_gen_version(
        net.finished(takes, gives, results), opset_imports=versions, producer_name="edgebake"
    )
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def _permutation(tensor: Tensor) -> Sequence[int]:
    return tensor.permutation or range(len(tensor.shape))
