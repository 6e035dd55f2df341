"""Finds the Keras tensors and layers that onnx2tf made of each ONNX node, so that a fault can be traced to its node.

onnx2tf keeps its table of tensors to itself, and Keras has no public way from a tensor to its layer, or to rename one.
Delete it when onnx2tf returns that table and names layers after their nodes.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from .probe import source_of

LIBRARY = "onnx2tf"


def fits() -> bool:
    has_history = "._keras_history = " in source_of("tf_keras", "src/engine/node.py")
    return has_history and "get_tf_model_inputs(" in source_of(LIBRARY, "onnx2tf.py")


@contextlib.contextmanager
def watching(tables: list[dict[str, Any]]) -> Iterator[None]:
    """Appends the table that a conversion fills as it goes: {ONNX tensor: {"tf_node": Keras tensor}}."""
    import onnx2tf.onnx2tf as converter

    original = converter.get_tf_model_inputs

    def get_inputs(*, tf_layers_dict: dict[str, Any]) -> Any:
        tables.append(tf_layers_dict)
        return original(tf_layers_dict=tf_layers_dict)

    with mock.patch.object(converter, "get_tf_model_inputs", get_inputs):
        yield


def comes_from_a_layer(tensor: Any) -> bool:
    return hasattr(tensor, "_keras_history")


def name_layers(nodes: Any, table: dict[str, Any]) -> None:
    """Those made of ONNX node i become node<i>_..."""
    named: set[int] = set()
    for index, node in enumerate(nodes):
        waiting = [table.get(name, {}).get("tf_node") for name in node.output]
        while waiting:
            history = getattr(waiting.pop(), "_keras_history", None)
            if history is None or id(history.layer) in named or type(history.layer).__name__ == "InputLayer":
                continue
            history.layer._name = f"node{index}_{len(named)}"
            named.add(id(history.layer))
            waiting += history.layer.inbound_nodes[history.node_index].keras_inputs
