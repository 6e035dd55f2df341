"""Drives onnx2tf, and keeps track of which ONNX node each Keras layer came from."""

import contextlib
import io
import re
import tempfile
from dataclasses import dataclass
from typing import Any
from unittest import mock

import onnx

from edgebake.errors import StageError
from edgebake.graphs.modules import module_path

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class Conversion:
    model: Any  # Keras
    nodes: list[dict[str, str]]  # a layer named node<i>_... came from nodes[i]


def to_keras(model: onnx.ModelProto, *, strict: bool) -> Conversion:
    """Needs onnx2tf's shims to be active. `strict` lets it run trial inferences to settle layouts, which is slow."""
    import onnx2tf.onnx2tf as converter
    import tf_keras

    tf_keras.backend.clear_session()
    model, nodes = _with_plain_names(model)
    tensors: dict[str, Any] = {}
    get_inputs = converter.get_tf_model_inputs

    def remember_tensors(*, tf_layers_dict: dict[str, Any]) -> Any:
        nonlocal tensors
        tensors = tf_layers_dict
        return get_inputs(tf_layers_dict=tf_layers_dict)

    said = io.StringIO()
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            mock.patch.object(converter, "get_tf_model_inputs", remember_tensors),
            contextlib.redirect_stdout(said),
        ):
            keras_model = converter.convert(
                onnx_graph=model,
                output_folder_path=scratch,
                not_use_onnxsim=True,
                not_use_opname_auto_generate=True,
                disable_strict_mode=not strict,
                disable_model_save=True,
                verbosity="error",
            )
    except (Exception, SystemExit) as error:
        raise StageError(_failure(error, _COLOUR.sub("", said.getvalue()), model, nodes, tensors)) from error
    finally:
        print(_COLOUR.sub("", said.getvalue()))
    _name_layers(model, tensors)
    return Conversion(keras_model, nodes)


def _with_plain_names(original: onnx.ModelProto) -> tuple[onnx.ModelProto, list[dict[str, str]]]:
    """TensorFlow refuses many names that ONNX allows."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    nodes = [{"name": node.name, "module": module_path(node.name), "op": node.op_type} for node in graph.node]
    names = {value.name: f"input{index}" for index, value in enumerate(graph.input)}
    for index, node in enumerate(graph.node):
        node.name = f"node{index}"
        names |= {name: f"node{index}_out{position}" for position, name in enumerate(node.output) if name}
    _rename(graph, names)
    return model, nodes


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:], node.output[:] = [names.get(n, n) for n in node.input], [names.get(n, n) for n in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)


def _name_layers(model: onnx.ModelProto, tensors: dict[str, Any]) -> None:
    named: set[int] = set()
    for index, node in enumerate(model.graph.node):
        waiting = [tensors.get(name, {}).get("tf_node") for name in node.output]
        while waiting:
            history = getattr(waiting.pop(), "_keras_history", None)
            if history is None or id(history.layer) in named or type(history.layer).__name__ == "InputLayer":
                continue
            history.layer._name = f"node{index}_{len(named)}"
            named.add(id(history.layer))
            waiting += history.layer.inbound_nodes[history.node_index].keras_inputs


def _failure(
    error: BaseException, said: str, model: onnx.ModelProto, nodes: list[dict[str, str]], tensors: dict[str, Any]
) -> str:
    cause = error.__context__ if isinstance(error, SystemExit) else error
    reason = " ".join((str(cause) if cause else said).split())[:300]
    for node, origin in zip(model.graph.node, nodes, strict=True):
        if tensors and "tf_node" not in tensors.get(node.output[0], {}):
            module = f" in the module {origin['module']}" if origin["module"] else ""
            reason = "it does not implement that op" if isinstance(cause, ModuleNotFoundError) else reason
            return f"onnx2tf cannot convert the {origin['op']} node '{origin['name']}'{module}: {reason}."
    return f"onnx2tf failed: {reason}."
