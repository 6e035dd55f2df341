"""Which way round a converted model has its tensors. Outputs are settled by their values, never by their shapes."""

import itertools
from typing import NamedTuple

import numpy as np
import onnx

from ...records.contract import Contract, Tensor
from ..onnx.layouts import FIRST, LAST, ChannelAxes


class Layout(NamedTuple):
    """The fields of a `Tensor` that say how a file stores it."""

    name: str | None
    permutation: list[int] | None


def channels_last(rank: int) -> list[int]:
    """What onnx2tf does to an input of this rank."""
    return [0, *range(2, rank), 1] if 3 <= rank <= 5 else list(range(rank))


def artifact_layouts(model: onnx.ModelProto, contract: Contract) -> list[Layout]:
    """How each input, and then each output, is stored in TensorFlow's formats.

    TensorFlow's convolutions are channel-last, so a 4-D tensor with its channels in axis 1 has them moved there. All
    others keep their axes. A convolution or pool says most surely where the channels are, and then the picture that
    the model is fed, then a dense layer. If nothing does, the tensor is moved unless the inputs are channel-last.
    """
    graph, finder = model.graph, ChannelAxes(model)
    tensors = list(zip((*graph.input, *graph.output), (*contract.inputs, *contract.outputs), strict=True))
    stated = {value.name: tensor.layout.index("C") for value, tensor in tensors if tensor.layout}
    pictures, axes = {}, {}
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

    def layout(name: str, tensor: Tensor) -> Layout:
        if name in axes and (usual if axes[name] is None else axes[name]) == FIRST:
            return Layout("NHWC" if tensor.layout else None, channels_last(4))
        return Layout("NHWC" if LAST in (pictures.get(name), stated.get(name)) else None, None)

    return [layout(value.name, tensor) for value, tensor in tensors]


def find_permutation(expected: np.ndarray, found: np.ndarray, unordered_axis: int | None) -> list[int] | None:
    """The permutation that takes `expected` closest to `found`, if any gives its shape."""
    if expected.ndim != found.ndim:
        return None
    expected, found = (np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0) for array in (expected, found))

    def distance(order: list[int]) -> float:
        pair = [expected, found.transpose(np.argsort(order))]
        return np.abs(np.subtract(*(pair if unordered_axis is None else np.sort(pair, unordered_axis + 1)))).sum()

    # The usual one first, since with axes of length 1 several are right, and it needs no transpose.
    orders = (channels_last(expected.ndim), *map(list, itertools.permutations(range(expected.ndim))))
    fitting = [order for order in orders if tuple(expected.shape[axis] for axis in order) == found.shape]
    return min(fitting, key=distance, default=None)
