"""Writes TensorFlow graphs so that the same model gives the same bytes."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf.message_factory import GetMessageClass

from ...patches.shims.tensorflow_freezing import freeze

BARE_GRAPH = "graph.pb"
_NUMBERED_FUNCTION = re.compile(r"^(__inference_.*_)(\d+)$")
_NUMBERED_CONSTANT = re.compile(r"^(.*/|)(\d+)$")


def write_graph(concrete: Any, folder: Path) -> None:
    """For a function with no variables. Its placeholders are the inputs, and its last nodes the outputs."""
    folder.mkdir()
    (folder / BARE_GRAPH).write_bytes(concrete.graph.as_graph_def().SerializeToString(deterministic=True))


def read_graph(folder: Path, output_count: int) -> tuple[Any, list[str], list[str]]:
    """The GraphDef, and the names of its inputs and of its outputs."""
    graph = tf.compat.v1.GraphDef.FromString((folder / BARE_GRAPH).read_bytes())
    inputs = [node.name for node in graph.node if node.op == "Placeholder"]
    return graph, inputs, [node.name for node in graph.node[-output_count:]]


def write_saved_model(concrete: Any, specs: list[Any], output_names: list[str], folder: Path) -> None:
    """It has the usual signature, and can also be called, as `model(x)` or `model.serving_default(x)`."""
    frozen = freeze(concrete, lower_control_flow=False)  # once a loop is lowered, no call around it can be inlined

    def call(*inputs: Any) -> Any:
        outputs = tf.nest.flatten(frozen(*inputs))
        return outputs[0] if len(outputs) == 1 else outputs

    module = tf.Module()
    module.__call__ = module.serving_default = tf.function(call, input_signature=specs, autograph=False)

    def serve(*inputs: Any) -> dict[str, tf.Tensor]:
        return dict(zip(output_names, tf.nest.flatten(module.serving_default(*inputs)), strict=True))

    signature = tf.function(serve, input_signature=specs, autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), {"serving_default": signature}, options)
    _renumber(folder / "saved_model.pb")
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and it holds a random id


def renamed_reference(reference: str, names: dict[str, str]) -> str:
    """A node is referred to as `name`, `name:output` or, for order alone, `^name`."""
    name, colon, output = reference.removeprefix("^").partition(":")
    return "^" * reference.startswith("^") + names.get(name, name) + colon + output


def _renumber(path: Path) -> None:
    """TensorFlow numbers functions and captured constants with a counter that runs for the life of the process."""
    schema = tf.compat.v1.MetaGraphDef.DESCRIPTOR.file.pool.FindMessageTypeByName("tensorflow.SavedModel")
    saved = GetMessageClass(schema).FromString(path.read_bytes())
    (meta,) = saved.meta_graphs
    functions = meta.graph_def.library.function
    names = _ranked(_NUMBERED_FUNCTION, [function.signature.name for function in functions], "")
    names |= _ranked(
        _NUMBERED_CONSTANT, [node.name for function in functions for node in function.node_def], "captured_"
    )
    for message in list(_messages(meta)):
        for field, value in message.ListFields():
            if field.type == field.TYPE_STRING and isinstance(value, str):
                setattr(message, field.name, renamed_reference(value, names))
            elif field.type == field.TYPE_STRING:
                value[:] = [renamed_reference(item, names) for item in value]
    by_name = meta.object_graph_def.concrete_functions
    renamed = {names.get(name, name): function.SerializeToString() for name, function in by_name.items()}
    by_name.clear()
    for name, content in renamed.items():
        by_name[name].ParseFromString(content)
    functions.sort(key=lambda function: function.signature.name)
    path.write_bytes(saved.SerializeToString(deterministic=True))


def _ranked(numbered: re.Pattern[str], names: list[str], label: str) -> dict[str, str]:
    matches = sorted(filter(None, map(numbered.match, dict.fromkeys(names))), key=lambda match: int(match[2]))
    return {match[0]: f"{match[1]}{label}{rank}" for rank, match in enumerate(matches)}


def _messages(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE and field.message_type.name not in ("TensorProto", "TensorShapeProto"):
            is_map = field.message_type.GetOptions().map_entry
            for child in value.values() if is_map else [value] if hasattr(value, "ListFields") else value:
                yield from _messages(child) if hasattr(child, "ListFields") else ()
