"""The whole ONNX model, with the inputs and outputs that the float one has."""

from dataclasses import replace

import onnx
from onnx import helper

from ...records.contract import Contract, Tensor
from ..tflite.flatbuffer import Graph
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
    return replace(contract, inputs=inputs, outputs=[restored(t, float_onnx.outputs) for t in contract.outputs])


def to_qdq(graph: Graph, contract: Contract, wanted: Contract, bytes_as: str) -> onnx.ModelProto:
    """`contract` is the TFLite file's, and `wanted` the result's."""
    net = Network(opset_for(graph), bytes_as, {tensor.name for tensor in (*wanted.inputs, *wanted.outputs)})
    inputs = [
        View.of(net, tensor.name, tensor.shape, None, tensor.dtype).transposed(own.permutation or range(len(own.shape)))
        for tensor, own in zip(wanted.inputs, contract.inputs, strict=True)
    ]
    results = []
    for view, tensor, own in zip(translate(graph, net, inputs), wanted.outputs, contract.outputs, strict=True):
        net.prefix = tensor.name
        results.append(
            view.cast(tensor.dtype).read([(own.permutation or range(view.rank)).index(a) for a in range(view.rank)])
        )
    takes, gives = ([port(t.name, t.dtype, t.shape) for t in side] for side in (wanted.inputs, wanted.outputs))
    versions = [helper.make_opsetid("", net.opset)]
    model = helper.make_model_gen_version(
        net.finished(takes, gives, results), opset_imports=versions, producer_name="edgebake"
    )
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
