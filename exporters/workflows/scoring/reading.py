"""Reads a file's inputs, outputs and number types. The file is data: only its graph is looked at."""

import shutil
from typing import TYPE_CHECKING

from ...engine.stage import Job
from ...records.contract import Tensor
from ...records.errors import InputError
from ...records.files import write_json
from ...records.manifest import Details
from .stages import ForeignFile, Port

if TYPE_CHECKING:
    import onnx

    from ...compiler.ir.values import Value

_COMPILED_FOR = {b"edgetpu-custom-op": "the Edge TPU", b"ethos-u": "an Ethos-U"}
_MOVING_OPS = ("Reshape", "Transpose", "Identity", "Squeeze", "Unsqueeze", "Flatten")
_QUANTIZED_OPS = ("QuantizeLinear", "DequantizeLinear", "QLinear", "Integer", "QGemm", "MatMulNBits")


def read_tflite(job: Job) -> None:
    from ...compiler.passes.sizes import fix_sizes
    from ...compiler.tflite.artifact import summarize
    from ...compiler.tflite.reader import read
    from ...inference.runtimes.custom_ops import custom_ops

    fix_sizes(graph := read(path := job.inputs["path"]))  # an open batch runs as the file has it, which is 1
    for name in set(custom_ops(path.read_bytes())) & _COMPILED_FOR.keys():
        raise InputError(f"{path} is compiled for {_COMPILED_FOR[name]}. Score the file that it was compiled from.")
    values = graph.values().values()
    computed = {str(value.dtype) for value in values if value.quantization and not value.is_constant}
    if computed:
        kind = ("tflite_int16x8", "16-bit integers") if "int16" in computed else ("tflite_int8", "8-bit integers")
    elif any(value.quantization for value in values):
        kind = "tflite_dynamic", "integer weights"
    else:
        is_half = any(value.dtype == "float16" for value in values)
        kind = ("tflite_fp16", "float16") if is_half else ("tflite_fp32", "float32")

    def ports(ends: "list[Value]", signed: list[tuple[str, int]]) -> list[Port]:
        found = []
        for position, value in enumerate(ends):
            if any(other.name == value.name and other != value for other in ends):
                raise InputError(f"{path} has several tensors named '{value.name}'. Export it with its names.")
            tensor = Tensor(value.name, value.shape, str(value.dtype))
            if value.quantization and not value.quantization.is_per_channel:
                tensor.scale, tensor.zero_point = value.quantization.scale, value.quantization.zero_point
            found.append(Port(tensor, [*(name for name, at in signed if at == position), value.name]))
        return found

    inputs = ports(graph.inputs, [pair for signature in graph.signatures for pair in signature.inputs.items()])
    outputs = ports(graph.outputs, [pair for signature in graph.signatures for pair in signature.outputs.items()])
    shutil.copyfile(path, job.out / "model.bin")
    write_json(job.out / "file.json", ForeignFile("tflite", *kind, inputs, outputs, Details(graph=summarize(graph))))


def read_onnx(job: Job) -> None:
    import onnx

    from ...compiler.onnx.weights import save
    from ...sources.onnx.reading import read_whole

    model = read_whole(job)
    graph, constants = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    if any(part in node.op_type for node in graph.node for part in _QUANTIZED_OPS):
        kind = "onnx_int8", "integers"
    else:
        is_half = any(tensor.data_type == onnx.TensorProto.FLOAT16 for tensor in constants.values())
        kind = "onnx", "float16" if is_half else "float32"
    scales = _scale_operands(graph)

    def port(value: "onnx.ValueInfoProto") -> Port:
        if not (described := value.type.tensor_type).elem_type:
            raise InputError(f"{value.name} is a sequence or a map. Export the model with tensors only.")
        shape = [size.dim_value if size.dim_value > 0 else -1 for size in described.shape.dim]
        tensor = Tensor(value.name, shape, onnx.helper.tensor_dtype_to_np_dtype(described.elem_type).name)
        operands = list(filter(None, scales.get(value.name, [])))
        arrays = [onnx.numpy_helper.to_array(constants[name]) for name in operands if name in constants]
        if arrays and len(arrays) == len(operands) and arrays[0].size == 1:
            tensor.scale, tensor.zero_point = float(arrays[0].item()), int(arrays[1].item()) if arrays[1:] else 0
        return Port(tensor, [value.name])

    inputs, outputs = [port(value) for value in graph.input if value.name not in constants], [*map(port, graph.output)]
    if job.trace.seen:  # its weights lay in files beside it
        save(model, job.out / "model.bin")
    else:
        shutil.copyfile(job.inputs["path"], job.out / "model.bin")
    write_json(job.out / "file.json", ForeignFile("onnx", *kind, inputs, outputs, Details()))


def _scale_operands(graph: "onnx.GraphProto") -> dict[str, list[str]]:
    """Returns the names of each integer tensor's scale and zero point, which the node that converts it has."""
    found: dict[str, list[str]] = {}
    for node in reversed(graph.node):
        if node.op_type == "DequantizeLinear" or node.op_type.startswith("QLinear"):
            found[node.input[0]] = node.input[1:3]
        elif node.op_type in _MOVING_OPS and node.output[0] in found:
            found[node.input[0]] = found[node.output[0]]
    for node in graph.node:
        if node.op_type == "QuantizeLinear":
            found[node.output[0]] = node.input[1:3]
        elif node.op_type in ("QLinearConv", "QLinearMatMul"):
            found[node.output[0]] = node.input[6:8]
        elif node.op_type in _MOVING_OPS and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
    return found
