"""Makes a whole ONNX model of one graph, or of a quantized file with its float front and tail."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from ....engine.stage import Job
from ....records.contract import Contract, Piece, Tensor
from ....records.files import read_record, write_json
from ....records.manifest import Details
from ...ir import ops
from ...ir.graph import Graph
from ...ir.summary import float_ops
from ...passes.sizes import fix_sizes
from ...tflite.reader import read
from . import elementwise, layers, movement, reductions  # noqa: F401  they register their forms
from .network import Dialect, Network, value_info
from .translating import real_type, translate_graph
from .views import View

_USUAL_OPSET, _OPSET_FOR_INT16 = 17, 21
_LATER_OPSETS = {ops.BitwiseXor: 18, ops.UnsortedSegmentMax: 18, ops.UnsortedSegmentMin: 18}
_NCHW = [0, 3, 1, 2]


def read_files(folder: Path) -> list[tuple[Graph, Contract]]:
    """Reads the quantizer's files in the order in which they run, each with its own contract."""
    whole = Contract.read(folder / "contract.json")

    def beside(piece: Piece | None) -> list[tuple[Graph, Contract]]:
        return [(read(folder / "beside" / piece.file), whole.of(piece))] if piece else []

    files = [*beside(whole.front), (read(folder / "model.tflite"), whole.of(whole.body)), *beside(whole.tail)]
    for graph, _ in files:
        fix_sizes(graph)
    return files


def write(job: Job, dialect: Dialect) -> None:
    """Writes the quantizer's files as one ONNX file in QDQ form, with its contract and its details."""
    files = read_files(folder := job.inputs["quantized"])
    whole, details = Contract.read(folder / "contract.json"), read_record(folder / "details.json", Details)
    contract = _as_in_onnx(whole, Contract.read(job.inputs["interface"]))
    if dialect.inputs_channel_first:
        contract.inputs = list(map(_channel_first, contract.inputs, whole.inputs))
    model = _joined(files, whole, contract, dialect)
    helper.set_model_props(model, contract.metadata | {"edgebake": contract.to_json()})
    onnx.save(model, job.out / "model.onnx")
    contract.write(job.out)
    details.graph, details.kept_in_float = None, sum(len(float_ops(graph)) for graph, _ in files)
    if details.quantization:
        details.quantization.cut = None
    write_json(job.out / "details.json", details)


def to_onnx(graph: Graph, contract: Contract | None = None, dialect: Dialect | None = None) -> onnx.ModelProto:
    """The graph as an ONNX model, which takes and gives floats for quantized values. Its sizes must be fixed.

    Inputs and outputs have the graph's own layouts or, if its contract is given, the source model's.
    """
    if contract is None:
        sides = (("input", graph.inputs), ("output", graph.outputs))
        inputs, outputs = (
            [Tensor(f"{side}_{i}", v.shape, real_type(v)) for i, v in enumerate(values)] for side, values in sides
        )
        contract = Contract(inputs, outputs, outputs)
    return _joined([(graph, contract)], contract, _as_in_onnx(contract, contract), dialect or Dialect())


def _as_in_onnx(contract: Contract, float_onnx: Contract) -> Contract:
    """A TFLite file's contract, with its tensors as the float ONNX file has them."""

    def restored(tensor: Tensor, others: list[Tensor]) -> Tensor:
        like = next((t for t in others if t.name == tensor.name), tensor)  # the count of a fixed number of rows is new
        plain = Tensor(tensor.name, tensor.source_shape, like.dtype, like.layout)
        return replace(plain, groups=tensor.groups, unordered_axis=tensor.unordered_axis)

    inputs = [restored(tensor, float_onnx.inputs) for tensor in contract.inputs]
    outputs = [restored(tensor, float_onnx.outputs) for tensor in contract.outputs]
    return replace(contract, inputs=inputs, outputs=outputs, head=float_onnx.head, front=None, body=None, tail=None)


def _channel_first(tensor: Tensor, in_tflite: Tensor) -> Tensor:
    """A 4-D input with the axes that the TFLite file has, and the last of those moved to the second place."""
    if len(tensor.shape) != 4 or (order := [_permutation(in_tflite)[axis] for axis in _NCHW]) == sorted(order):
        return tensor
    return replace(tensor, shape=[tensor.shape[axis] for axis in order], layout="NCHW", permutation=order)


def _joined(
    files: Sequence[tuple[Graph, Contract]], whole: Contract, wanted: Contract, dialect: Dialect
) -> onnx.ModelProto:
    """The files run in turn, and pass tensors by name. `whole` is their joint contract, and `wanted` the result's."""
    opset = max(_opset_for(graph, dialect) for graph, _ in files)
    net, views = Network(opset, dialect, {tensor.name for tensor in (*wanted.inputs, *wanted.outputs)}), {}
    for tensor, own in zip(wanted.inputs, whole.inputs, strict=True):
        as_in_source = View.of(net, tensor.name, tensor.source_shape, tensor.dtype, _permutation(tensor))
        views[own.name] = as_in_source.transposed(_permutation(own))
    for graph, part in files:
        given = translate_graph(graph, net, [views[tensor.name] for tensor in part.inputs])
        views |= zip((tensor.name for tensor in part.outputs), given, strict=True)
    results = []
    for tensor, own in zip(wanted.outputs, whole.outputs, strict=True):
        net.prefix = tensor.name
        results.append(views[own.name].cast(tensor.dtype).read(np.argsort(_permutation(own)).tolist()))
    takes, gives = ([value_info(t.name, t.dtype, t.shape) for t in side] for side in (wanted.inputs, wanted.outputs))
    model = helper.make_model_gen_version(
        net.finish(takes, gives, results), opset_imports=[helper.make_opsetid("", opset)], producer_name="edgebake"
    )
    return onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)


def _opset_for(graph: Graph, dialect: Dialect) -> int:
    """The earliest opset that has the graph's ops and types, since NPU toolchains lag behind."""
    if any(
        value.dtype == "int16" and value.quantization for each in graph.graphs() for value in each.values().values()
    ):
        return _OPSET_FOR_INT16
    later = _LATER_OPSETS | ({ops.Gelu: elementwise.OPSET_OF_GELU} if dialect.has_gelu else {})
    return max([_USUAL_OPSET, *(later.get(type(op), 0) for op in graph.all_ops())])


def _permutation(tensor: Tensor) -> Sequence[int]:
    return tensor.permutation or range(len(tensor.shape))
