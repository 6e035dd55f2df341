"""What rewrites need to recognise a pattern."""

import numpy as np
import onnx_graphsurgeon as gs


def is_scalar(tensor: gs.Tensor, value: float) -> bool:
    """Whether the tensor is a constant with this one value."""
    return isinstance(tensor, gs.Constant) and tensor.values.size == 1 and np.allclose(tensor.values, value, rtol=1e-6)


def producer(tensor: gs.Tensor, *ops: str) -> gs.Node | None:
    """The node that computes the tensor, if it is one of these ops."""
    return next((node for node in tensor.inputs if node.op in ops), None)


def only_reader(tensor: gs.Tensor, op: str) -> gs.Node | None:
    """The node that reads the tensor, if there is only one and it is this op."""
    return tensor.outputs[0] if [node.op for node in tensor.outputs] == [op] else None


def other_input(node: gs.Node, tensor: gs.Tensor) -> gs.Tensor:
    """The operand of a binary node that is not this tensor."""
    return node.inputs[node.inputs[0] is tensor]


def become(node: gs.Node, op: str, inputs: list[gs.Tensor], **attributes: object) -> None:
    """Turns a node into another op. It keeps its name, and so its module, and its outputs."""
    node.op, node.inputs, node.attrs = op, inputs, attributes
