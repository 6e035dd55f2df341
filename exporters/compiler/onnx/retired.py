"""Writes the experimental ops of early opsets with standard ones. ONNX Runtime runs them, but no converter does."""

from collections.abc import Callable

import numpy as np
import onnx
from numpy.typing import ArrayLike

_END = 2**31 - 1


class _Steps:
    """The nodes that take one node's place. They are valid in every opset up to 9."""

    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._name, self._stem = node.name, node.output[0]
        self._broadcast = {"broadcast": 1} if opset < 7 else {}

    def add(self, op: str, *operands: str, **attributes: object) -> str:
        """Adds a node, and returns its result's name."""
        result, name = (f"{stem}_step{len(self.nodes)}" for stem in (self._stem, self._name))
        self.nodes.append(onnx.helper.make_node(op, operands, [result], name, **attributes))
        return result

    def binary(self, op: str, x: str, other: ArrayLike) -> str:
        """Adds a node that broadcasts `other`, which is a tensor's name or else a constant."""
        if not isinstance(other, str):
            other = self.add("Constant", value=onnx.numpy_helper.from_array(np.asarray(other, np.float32)))
        return self.add(op, x, other, **self._broadcast)


def _affine(steps: _Steps, x: str, alpha: float = 1, beta: ArrayLike = 0) -> None:
    steps.binary("Add", steps.binary("Mul", x, alpha), beta)


def _image_scaler(steps: _Steps, x: str, scale: float = 1, bias: ArrayLike = 0) -> None:
    _affine(steps, x, scale, np.reshape(bias, (-1, 1, 1)))


def _crop(steps: _Steps, x: str, border: list[int], scale: list[int] | None = None) -> None:
    left, top, right, bottom = border
    ends = [top + scale[0], left + scale[1]] if scale else [-bottom or _END, -right or _END]
    steps.add("Slice", x, starts=[top, left], ends=ends, axes=[2, 3])


def _between_gains(op: str) -> Callable[..., str]:
    return lambda steps, x, alpha, beta: steps.binary("Mul", steps.add(op, steps.binary("Mul", x, beta)), alpha)


def _thresholded_relu(steps: _Steps, x: str, alpha: float = 1) -> None:
    steps.binary("Mul", x, steps.add("Cast", steps.binary("Greater", x, alpha), to=onnx.TensorProto.FLOAT))


def _standardized(steps: _Steps, x: str, across_channels: int = 0, normalize_variance: int = 1) -> None:
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    x = steps.binary("Sub", x, steps.add("ReduceMean", x, axes=axes))
    if normalize_variance:
        steps.binary("Div", x, steps.add("Sqrt", steps.add("ReduceMean", steps.binary("Mul", x, x), axes=axes)))


# Each with the opset that dropped it, or gave the name to a standard op.
_RETIRED: dict[str, tuple[int, Callable[..., object]]] = {
    "Affine": (10, _affine),
    "Crop": (10, _crop),
    "ImageScaler": (10, _image_scaler),
    "MeanVarianceNormalization": (9, _standardized),
    "ParametricSoftplus": (10, _between_gains("Softplus")),
    "Scale": (10, lambda steps, x, scale=1: steps.binary("Mul", x, scale)),
    "ScaledTanh": (10, _between_gains("Tanh")),
    "ThresholdedRelu": (10, _thresholded_relu),
}


def without_retired_ops(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    """A copy with standard ops in place of the experimental ones, or the model itself if it has none of them.

    Before: x ─ Affine(alpha, beta)
    After:  x ─ Mul(alpha) ─ Add(beta)
    """
    forms = {name: form for name, (dropped, form) in _RETIRED.items() if opset < dropped}
    if not any(node.op_type in forms for node in model.graph.node):
        return model
    (result := onnx.ModelProto()).CopyFrom(model)
    del result.graph.node[:]
    for node in model.graph.node:
        if node.op_type not in forms or node.domain not in ("", "ai.onnx"):
            result.graph.node.append(node)
            continue
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        forms[node.op_type](steps := _Steps(node, opset), node.input[0], **attributes)
        steps.nodes[-1].name, steps.nodes[-1].output[0] = node.name, node.output[0]
        result.graph.node.extend(steps.nodes)
    return result
