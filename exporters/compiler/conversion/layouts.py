"""The names and the axis orders that inputs and outputs have in TFLite's and TensorFlow's formats."""

import re
from collections.abc import Sequence
from dataclasses import replace

import onnx

from ...records.contract import Contract, Tensor
from ..onnx.layouts import FIRST, LAST, ChannelAxes

Order = Sequence[int] | None  # a tensor is ONNX's, transposed by this


def as_converted(model: onnx.ModelProto, contract: Contract) -> Contract:
    """Returns the contract of the converted model.

    Its convolutions are channel-last, so a 4-D tensor with its channels in axis 1 has them moved there. All others
    keep their axes. A convolution or pool says most surely where the channels are, and then the picture that the
    model is fed, then a dense layer. If nothing does, the tensor is moved unless the inputs are channel-last.
    """
    graph, finder = model.graph, ChannelAxes(model)
    tensors = list(zip((*graph.input, *graph.output), (*contract.inputs, *contract.outputs), strict=True))
    stated = {value.name: tensor.layout.index("C") for value, tensor in tensors if tensor.layout}
    pictures, axes, taken = {}, {}, set[str]()
    for name in (value.name for value, tensor in tensors if len(tensor.shape) == 4):
        axis = finder.by_spatial_ops(name)
        pictures[name] = finder.by_pictures(name, stated) if axis is None and contract.preprocessing else axis
        axes[name] = finder.by_dense_ops(name) if pictures[name] is None else pictures[name]
        axes[name] = axes[name] if axes[name] in (FIRST, LAST) else stated.get(name, axes[name])
    of_inputs = [axes.get(value.name) for value in graph.input]
    usual = LAST if LAST in of_inputs and FIRST not in of_inputs else FIRST
    for entry, result in contract.state.items():  # one is fed to the other just as it is
        if entry in axes and result in axes:
            axes[entry] = axes[result] = axes[result] if axes[entry] is None else axes[entry]

    def converted(name: str, tensor: Tensor) -> Tensor:
        tensor = replace(tensor, node=node_name(tensor.name, taken))
        if name in axes and (usual if axes[name] is None else axes[name]) == FIRST:
            shape = [tensor.shape[axis] for axis in (0, 2, 3, 1)]
            return replace(tensor, shape=shape, layout=tensor.layout and "NHWC", permutation=[0, 2, 3, 1])
        is_last = LAST in (pictures.get(name), stated.get(name))
        return replace(tensor, layout="NHWC" if is_last else None, permutation=None)

    ends = [converted(value.name, tensor) for value, tensor in tensors]
    return replace(contract, inputs=ends[: len(contract.inputs)], outputs=ends[len(contract.inputs) :])


def node_name(name: str, taken: set[str]) -> str:
    """A name that TensorFlow accepts. It does not tell upper from lower case."""
    node = re.sub(r"\W", "_", name, flags=re.ASCII)
    node = node if node[0].isalpha() else f"tensor_{node}"
    while node.lower() in taken:
        node += "_"
    taken.add(node.lower())
    return node
