"""Gives a quantized model, whose inputs and outputs are float, integer ones."""

from ai_edge_litert import schema_py_generated as schema

from ..tflite.flatbuffer import Graph, quantization


def set_input_type(graph: Graph, dtype: str) -> None:
    """An input that some op reads as float stays float."""
    consumers = graph.consumers()
    for position, tensor in enumerate(graph.main.inputs):
        if dtype == "float32" or [graph.op_name(op) for op in consumers[tensor]] != ["QUANTIZE"]:
            continue
        (op,) = consumers[tensor]
        if graph.dtype(op.outputs[0]) == "int16":
            continue
        if dtype == "uint8":
            _make_unsigned_twin(graph, tensor, op.outputs[0])
        else:
            graph.main.inputs[position] = op.outputs[0]
            graph.ops.remove(op)


def set_output_type(graph: Graph, dtype: str) -> None:
    """An output that is computed in float stays float."""
    producers, consumers = graph.producers(), graph.consumers()
    for position, tensor in enumerate(graph.main.outputs):
        op = producers.get(tensor)
        if dtype == "float32" or op is None or graph.op_name(op) != "DEQUANTIZE" or consumers[tensor]:
            continue
        if graph.dtype(op.inputs[0]) == "int16":
            continue
        if dtype == "uint8":
            _make_unsigned_twin(graph, tensor, op.inputs[0])
            graph.ops[graph.ops.index(op)] = graph.new_op("QUANTIZE", op.inputs, op.outputs)
        elif op.inputs[0] not in (*graph.main.inputs, *graph.main.outputs):
            graph.main.outputs[position] = op.inputs[0]
            graph.ops.remove(op)


def _make_unsigned_twin(graph: Graph, tensor: int, signed: int) -> None:
    graph.tensors[tensor].type = schema.TensorType.UINT8
    graph.tensors[tensor].quantization = quantization(graph.scales(signed), graph.zero_point(signed) + 128)
