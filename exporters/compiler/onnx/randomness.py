"""Refuses a graph that draws random numbers, since no file made from it could be compared with it."""

from collections.abc import Iterable, Iterator, Sequence

import onnx

from ...records.errors import InputError
from .cutting import names_read
from .modules import node_label

RANDOM_OPS = ("Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")


def refuse_randomness(model: onnx.ModelProto) -> None:
    """Raises InputError, with the node and a remedy, if an output depends on random numbers."""
    graph, constants = model.graph, _constants(model.graph)
    for node in _needed(graph.node, [value.name for value in graph.output]):
        if drawing := next(_drawing(model, node, constants), None):
            where = node_label(node.op_type, node.name)
            where = where if drawing is node else f"a {drawing.op_type} inside {where}"
            remedy = (
                "Export the model after model.eval(), and pass training=self.training to any dropout function."
                if drawing.op_type == "Dropout"
                else f"Make the noise an input. For an ONNX file, model.inputs=[{node.output[0]}] does that."
            )
            raise InputError(f"The model draws random numbers in {where}, so no two runs of it agree. {remedy}")


def _needed(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    names, found = set(outputs), []
    for node in reversed(nodes):
        if names.intersection(node.output):
            names |= names_read(node)
            found.append(node)
    return found[::-1]


def _constants(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    found = {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return {name: tensor for name, tensor in found.items() if tensor.data_type} | {t.name: t for t in graph.initializer}


def _drawing(
    model: onnx.ModelProto, node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]
) -> Iterator[onnx.NodeProto]:
    """The node itself if it is random, and such nodes in its bodies or in the function that it calls."""
    if node.op_type == "Dropout" and len(node.input) > 2 and node.input[2] in constants:
        ratio_and_mode = (onnx.numpy_helper.to_array(constants[name]) for name in node.input[1:] if name in constants)
        yield from [node] * all(ratio_and_mode)
    elif node.op_type in RANDOM_OPS:
        yield node
    for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        known = constants | _constants(body)
        for inner in _needed(body.node, [value.name for value in body.output]):
            yield from _drawing(model, inner, known)
    for function in (each for each in model.functions if (each.domain, each.name) == (node.domain, node.op_type)):
        for inner in _needed(function.node, function.output):
            yield from _drawing(model, inner, {})
