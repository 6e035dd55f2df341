"""Pads a max-pool's input with values that are right in both float and INT8.

onnx2tf pads with the lowest float, which gives the tensor a range of 3e38 and an INT8 model that does not load. Its
own INT8 mode pads with 0, which is wrong for negative inputs. Delete it when onnx2tf/ops/MaxPool.py does neither.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

from .probe import source_of


def needed() -> bool:
    return "input_tensor.dtype.min" in source_of("onnx2tf", "ops/MaxPool.py")


@contextlib.contextmanager
def applied() -> Iterator[None]:
    from onnx2tf.ops import MaxPool

    original = MaxPool.make_node

    def make_node(*, graph_node: Any, **arguments: Any) -> None:
        # With an argmax output, a copy of an edge could win in place of the edge itself.
        stand_in = MaxPool.tf if len(graph_node.outputs) > 1 else _WithOwnPad(MaxPool.tf, graph_node)
        with mock.patch.object(MaxPool, "tf", stand_in):
            original(graph_node=graph_node, **arguments)

    with mock.patch.object(MaxPool, "make_node", make_node):
        yield


class _WithOwnPad:
    """The tensorflow module, but for `pad`."""

    def __init__(self, tf: Any, node: Any) -> None:
        self._tf, self._node = tf, node

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tf, name)

    def pad(self, tensor: Any, paddings: list[list[int]], **_: Any) -> Any:
        tf = self._tf
        if _never_negative(self._node.inputs[0]):
            return tf.pad(tensor, paddings)
        if any(dilation != 1 for dilation in self._node.attrs.get("dilations", [])):
            lowest = tf.reduce_min(tensor)  # a dilated window can reach the padding and miss the edge
            return tf.pad(tensor - lowest, paddings) + lowest
        return padded_with_edges(tf, tensor, paddings)


def padded_with_edges(tf: Any, tensor: Any, paddings: list[list[int]]) -> Any:
    """A window that reaches the padding also covers the edge, so copies of the edge change no maximum."""
    for axis, (before, after) in enumerate(paddings):
        if before or after:
            leading = (slice(None),) * axis
            first, last = tensor[(*leading, slice(0, 1))], tensor[(*leading, slice(tensor.shape[axis] - 1, None))]
            tensor = tf.concat([first] * before + [tensor] + [last] * after, axis)
    return tensor


def _never_negative(tensor: Any) -> bool:
    if not tensor.inputs:
        return False
    node = tensor.inputs[0]
    if node.op == "Clip":
        floor = getattr(node.inputs[1], "values", None) if len(node.inputs) > 1 else None
        return floor is not None and bool(floor >= 0)
    return node.op in ("Relu", "Sigmoid") or (
        node.op in ("MaxPool", "Concat") and all(map(_never_negative, node.inputs))
    )
