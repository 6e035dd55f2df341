"""What rewrites need to recognise a pattern."""

from typing import Any

import numpy as np
import onnx_graphsurgeon as gs


def is_scalar(tensor: Any, value: float) -> bool:
    return isinstance(tensor, gs.Constant) and tensor.values.size == 1 and np.allclose(tensor.values, value, rtol=1e-6)


def producer(tensor: Any, *ops: str) -> Any:
    return next((node for node in tensor.inputs if node.op in ops), None)


def only_reader(tensor: Any, op: str) -> Any:
    return tensor.outputs[0] if [node.op for node in tensor.outputs] == [op] else None


def other_input(node: Any, tensor: Any) -> Any:
    return node.inputs[node.inputs[0] is tensor]


def become(node: Any, op: str, inputs: list[Any], **attributes: Any) -> None:
    """The node keeps its name, and so its module, and its outputs."""
    node.op, node.inputs, node.attrs = op, inputs, attributes
