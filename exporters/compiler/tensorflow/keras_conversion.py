"""Drives onnx2tf, and keeps track of which ONNX node each Keras layer came from."""

import contextlib
import io
import json
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import tensorflow as tf

from ...patches.shims import onnx2tf_layers
from ...records.errors import StageError
from ..onnx.faults import Fault
from .replacements import Onnx2tfRule

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@dataclass
class KerasConversion:
    """What onnx2tf made of a model."""

    model: "tf.keras.Model"  # a layer named node<i>_... came from the graph's node i
    tensors: dict[str, tf.Tensor]  # Keras's, by their ONNX names

    def inner_tensors(self, inputs: list[np.ndarray]) -> dict[str, np.ndarray]:
        """Runs the model, and returns every tensor that has an ONNX name."""
        results = type(self.model)(self.model.inputs, self.tensors)(inputs)
        return {name: np.asarray(result) for name, result in results.items()}


def to_keras(
    original: onnx.ModelProto, *, strict: bool, keep_order: bool = False, rules: Sequence[Onnx2tfRule] = ()
) -> KerasConversion:
    """Converts a model with onnx2tf, whose shims must be active. Inputs are channel-last, unless `keep_order`.

    `strict` lets it run trial inferences to settle layouts, which is slow.
    """
    import onnx2tf.onnx2tf as converter
    import tf_keras

    tf_keras.backend.clear_session()
    model, names, rules = with_plain_names(original, rules)
    tables: list[dict[str, dict[str, tf.Tensor]]] = [{}]
    said = io.StringIO()
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            onnx2tf_layers.watching(tables),
            contextlib.redirect_stdout(said),
        ):
            Path(scratch, "rules.json").write_text(json.dumps({"operations": rules}))
            keras_model = converter.convert(
                onnx_graph=model,
                output_folder_path=scratch,
                param_replacement_file=str(Path(scratch, "rules.json")),
                keep_shape_absolutely_input_names=[value.name for value in model.graph.input if keep_order],
                not_use_onnxsim=True,
                not_use_opname_auto_generate=True,
                disable_strict_mode=not strict,
                disable_model_save=True,
                verbosity="error",
            )
    except (Exception, SystemExit) as error:
        raise _failure(error, _COLOUR.sub("", said.getvalue()), original, names, tables[-1]) from error
    finally:
        print(_COLOUR.sub("", said.getvalue()))
    onnx2tf_layers.name_layers(model.graph.node, tables[-1])
    made = {name: tables[-1].get(plain, {}).get("tf_node") for name, plain in names.items()}
    return KerasConversion(keras_model, {name: x for name, x in made.items() if onnx2tf_layers.comes_from_a_layer(x)})


def with_plain_names(
    original: onnx.ModelProto, rules: Sequence[Onnx2tfRule]
) -> tuple[onnx.ModelProto, dict[str, str], list[Onnx2tfRule]]:
    """Returns a copy with names that TensorFlow accepts, each tensor's new name, and the rules in those names."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph = model.graph
    names, nodes = {value.name: f"input{index}" for index, value in enumerate(graph.input)}, {}
    for index, node in enumerate(graph.node):
        nodes[node.name] = node.name = f"node{index}"
        names |= {name: f"node{index}_out{position}" for position, name in enumerate(node.output) if name}
    _rename(graph, names)
    renamed = [
        rule | {"op_name": nodes[rule["op_name"]], "param_name": names.get(name := rule.get("param_name", ""), name)}
        for rule in rules
        if rule["op_name"] in nodes
    ]
    return model, names, renamed


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:], node.output[:] = [names.get(n, n) for n in node.input], [names.get(n, n) for n in node.output]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, names)


def _failure(
    error: BaseException, said: str, model: onnx.ModelProto, names: dict[str, str], tensors: dict[str, tf.Tensor]
) -> StageError:
    cause = error.__context__ if isinstance(error, SystemExit) else error
    reason = " ".join((str(cause) if cause else said).split())
    reason = re.sub(r"^Exception encountered when calling layer .*?\)\. ", "", reason).partition(" Call arguments")[0]
    for node in model.graph.node if tensors else ():
        if "tf_node" not in tensors.get(names[node.output[0]], {}):
            return Fault(node, "that op is not implemented" if isinstance(cause, ModuleNotFoundError) else reason)
    return StageError(f"failed: {reason[:300]}")
