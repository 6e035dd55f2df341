"""Finds the axis in which a 4-D input or output has its channels, from the ops that read or write it."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Mapping

import onnx

# ONNX's ops on pictures. Their first operand and their result have the channels in axis 1.
_SPATIAL = {
    *("Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "DeformConv", "FusedConv", "GridSample", "RoiAlign"),
    *("AveragePool", "MaxPool", "LpPool", "MaxUnpool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"),
    *("DepthToSpace", "SpaceToDepth"),
}
# These work on axis 1 too, but models transpose a picture to normalize it along another axis.
_NORMALIZING = ("BatchNormalization", "InstanceNormalization", "GroupNormalization", "LRN")
_RESIZING = ("Resize", "Upsample")
_DENSE = ("MatMul", "MatMulInteger", "QLinearMatMul", "LayerNormalization", "RMSNormalization")
_RESHAPING = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# The axes of their results are not those of their operands, even where there are as many.
_UNRELATED = ("Shape", "Einsum", "GatherND", "ConstantOfShape", "NonZero", "If", "Loop", "Scan")
FIRST, LAST = 1, 3

# For each axis of a tensor on the way, which axis of the 4-D tensor it is, if any.
_Axes = tuple[int | None, ...]
_Evidence = Callable[[onnx.NodeProto | None, str, _Axes], int | None]


class ChannelAxes:
    """Follows a tensor's axes through transposes, reshapes and element-wise ops. The model has inferred shapes."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self._shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in (*graph.value_info, *graph.input, *graph.output)
            if value.type.tensor_type.HasField("shape")
        }
        self._computed = {value.name for value in graph.input} - {tensor.name for tensor in graph.initializer}
        self._nodes = defaultdict[str, list[onnx.NodeProto]](list)
        for node in graph.node:
            if self._computed.intersection(node.input) or any(each.HasField("g") for each in node.attribute):
                self._computed.update(filter(None, node.output))
                for name in self._computed.intersection([*node.input, *node.output]):
                    self._nodes[name].append(node)

    def by_spatial_ops(self, tensor: str) -> int | None:
        """The axis that the nearest convolution, pool or resize takes for the channels."""

        def evidence(node: onnx.NodeProto | None, name: str, axes: _Axes) -> int | None:
            if not node or len(axes) != 4 or name not in (node.input[0], node.output[0]):
                return None
            if node.op_type in _RESIZING:
                sizes = zip(*(self._shapes.get(end, []) for end in (node.input[0], node.output[0])), strict=False)
                return _beside({axes[axis] for axis, (old, new) in enumerate(sizes) if old != new})
            return (_beside(set(axes[2:])) if axes[1] is None else axes[1]) if node.op_type in _SPATIAL else None

        return self._nearest(tensor, evidence)

    def by_pictures(self, tensor: str, pictures: Mapping[str, int]) -> int | None:
        """The axis that becomes, or comes from, the channels of one of these tensors, which are in the given axis."""
        return self._nearest(tensor, lambda _, name, axes: axes[pictures[name]] if name in pictures else None)

    def by_dense_ops(self, tensor: str) -> int | None:
        """The axis that the nearest dense layer or normalization takes for features. Attention has them last."""

        def evidence(node: onnx.NodeProto | None, name: str, axes: _Axes) -> int | None:
            kind, operands = (node.op_type, list(node.input)) if node else ("", [])
            if kind == "GridSample" and name == operands[1]:
                return axes[-1]
            if kind in _NORMALIZING and len(axes) > 1:
                return axes[1]
            if kind == "MatMul" and self._computed.issuperset(operands):
                return LAST if len(axes) == 4 and None not in axes[1:] else None
            return axes[-1] if kind in _DENSE and operands[0] in self._computed else None

        return self._nearest(tensor, evidence)

    def _nearest(self, start: str, evidence: _Evidence) -> int | None:
        waiting, seen = deque[tuple[str, _Axes]]([(start, (0, 1, 2, 3))]), {start}
        while waiting:
            name, axes = waiting.popleft()
            for node in (None, *self._nodes[name]):
                if (found := evidence(node, name, axes)) is not None:
                    return found
            for node in self._nodes[name]:
                for other in (*node.input, *node.output):
                    if (
                        other in self._computed
                        and other not in seen
                        and any(moved := self._moved(node, name, other, axes))
                    ):
                        seen.add(other)
                        waiting.append((other, moved))
        return None

    def _moved(self, node: onnx.NodeProto, name: str, other: str, axes: _Axes) -> _Axes:
        """The axes of another of the node's tensors, or none if they cannot be told."""
        is_data = {name, other} == {node.input[0], node.output[0]} if node.input else False
        if node.op_type == "Transpose":
            order = next((list(each.ints) for each in node.attribute), list(reversed(range(len(axes)))))
            order = order if other in node.output else sorted(range(len(order)), key=order.__getitem__)
            return tuple(axes[axis] for axis in order) if len(order) == len(axes) else ()
        if node.op_type in _RESHAPING:
            return _reshaped(axes, self._shapes.get(name, []), self._shapes.get(other, [])) if is_data else ()
        if node.op_type in _UNRELATED or (node.op_type in _SPATIAL and not is_data):
            return ()
        return axes if len(self._shapes.get(other, axes)) == len(axes) else ()


def _beside(places: set[int | None]) -> int | None:
    """The channel axis of a picture whose height and width are these axes."""
    return FIRST if places == {2, 3} else LAST if places == {1, 2} else None


def _reshaped(axes: _Axes, before: list[int], after: list[int]) -> _Axes:
    """Keeps the axes that are neither split nor merged."""
    if len(before) != len(axes) or 0 in (*before, *after):
        return ()
    # Converters write a transpose that moves no data, as with a single channel, as a reshape.
    for order in ([0, 1, 2, 3], [0, 3, 1, 2], [0, 2, 3, 1]) if len(before) == 4 else ():
        long = [axis for axis in order if before[axis] > 1]
        if [before[axis] for axis in order] == after and long == sorted(long):
            return tuple(axes[axis] for axis in order)
    whole = {(math.prod(before[:axis]), size): axes[axis] for axis, size in enumerate(before) if size > 1}
    return tuple(whole.get((math.prod(after[:axis]), size)) for axis, size in enumerate(after))
