"""Writes SavedModels, so that the same model gives the same bytes."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from google.protobuf.message import Message

from ...inference.runtimes.tensorflow import parse_saved_model
from ...patches.shims.tensorflow_freezing import freeze
from ...records.contract import Contract
from ..tflite.reader import read
from .writer import Function, write

_NUMBERED_FUNCTION = re.compile(r"^(__inference_.*_|.*while_(?:body|cond)_)(\d+)$")
_NUMBERED_CONSTANT = re.compile(r"^(.*/|)(\d+)$")


def save_graph(path: Path, out: Path) -> None:
    """Writes the graph in this file as a SavedModel, beside its contract."""
    write_saved_model(functools.partial(write, read(path)), Contract.read(out / "contract.json"), out)


def write_saved_model(function: Function, contract: Contract, out: Path, *, has_variables: bool = False) -> None:
    """Writes a model with the usual signature, which can also be called as `model(x)` or `model.serving_default(x)`."""
    folder, output_names = out / "saved_model", [tensor.node for tensor in contract.outputs]
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, tensor.node) for tensor in contract.inputs]
    if has_variables:  # once a loop is lowered, no call around it can be inlined
        function = freeze(
            tf.function(function, autograph=False).get_concrete_function(*specs), lower_control_flow=False
        )

    def call(*inputs: tf.Tensor) -> tf.Tensor | list[tf.Tensor]:
        outputs = tf.nest.flatten(function(*inputs))
        return outputs[0] if len(outputs) == 1 else outputs

    module = tf.Module()
    module.__call__ = module.serving_default = tf.function(call, input_signature=specs, autograph=False)

    def serve(*inputs: tf.Tensor) -> dict[str | None, tf.Tensor]:
        return dict(zip(output_names, tf.nest.flatten(module.serving_default(*inputs)), strict=True))

    signature = tf.function(serve, input_signature=specs, autograph=False)
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), {"serving_default": signature}, options)
    _renumber(folder / "saved_model.pb")
    (folder / "fingerprint.pb").unlink(missing_ok=True)  # optional, and it holds a random id


def renamed_reference(reference: str, names: dict[str, str]) -> str:
    """Renames the node in a reference, which is `name`, `name:output` or, for order alone, `^name`."""
    name, colon, output = reference.removeprefix("^").partition(":")
    return "^" * reference.startswith("^") + names.get(name, name) + colon + output


def _renumber(path: Path) -> None:
    """TensorFlow numbers functions and captured constants with a counter that runs for the life of the process."""
    saved = parse_saved_model(tf, path)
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


def _messages(message: Message) -> Iterator[Message]:
    yield message
    for field, value in message.ListFields():
        if field.type == field.TYPE_MESSAGE and field.message_type.name not in ("TensorProto", "TensorShapeProto"):
            is_map = field.message_type.GetOptions().map_entry
            for child in value.values() if is_map else [value] if hasattr(value, "ListFields") else value:
                yield from _messages(child) if hasattr(child, "ListFields") else ()
