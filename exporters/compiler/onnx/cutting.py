"""Parts of an ONNX graph, as models of their own."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import onnx


def node_alone(
    model: onnx.ModelProto,
    node: onnx.NodeProto,
    inputs: Mapping[str, np.ndarray],
    constants: Mapping[str, np.ndarray],
) -> onnx.ModelProto:
    """A model of this one node, with inputs like these arrays, and with these constants."""
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()]
    return model_like(model, [node], described(inputs), outputs, weights)


def cut(
    model: onnx.ModelProto, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
) -> onnx.ModelProto:
    """The part that these outputs need, back to these inputs or the model's own. Unread inputs are left out."""
    starts = {value.name: value for value in (*inputs, *model.graph.input)} | {value.name: value for value in inputs}
    needed, nodes = {value.name for value in outputs}, list[onnx.NodeProto]()
    for node in reversed(model.graph.node):
        if needed.intersection(node.output) - starts.keys():
            nodes.insert(0, node)
            needed.update(names_read(node))
    made = {name for node in nodes for name in node.output}
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    part = model_like(model, nodes, [v for name, v in starts.items() if name in needed - made], outputs, weights)
    inner = made - {value.name for value in outputs}
    part.graph.value_info.extend(value for value in model.graph.value_info if value.name in inner)
    part.metadata_props.extend(model.metadata_props)
    return part


def names_read(node: onnx.NodeProto) -> set[str]:
    """The tensors that a node reads, with those that the body of a Loop or an If takes from the graph around it."""
    bodies = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return set(filter(None, node.input)).union(*(names_read(inner) for body in bodies for inner in body.node))


def described(arrays: Mapping[str, np.ndarray]) -> list[onnx.ValueInfoProto]:
    """The name, type and shape of each array, as a graph declares an input or an output."""
    return [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]


def model_like(
    model: onnx.ModelProto,
    nodes: Iterable[onnx.NodeProto],
    inputs: Iterable[onnx.ValueInfoProto],
    outputs: Iterable[onnx.ValueInfoProto],
    weights: Iterable[onnx.TensorProto],
) -> onnx.ModelProto:
    """A model of these parts, with another model's opsets and functions."""
    graph = onnx.helper.make_graph(nodes, model.graph.name or "part", inputs, outputs, weights)
    versions = {"opset_imports": model.opset_import, "ir_version": model.ir_version}
    return onnx.helper.make_model(graph, functions=model.functions, **versions)
