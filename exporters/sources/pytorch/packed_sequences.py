"""Exports packed sequences as padded ones with their lengths, which is what ONNX's recurrent ops take.

A packed sequence's size depends on the data. Here its `data` keeps the padding, and so has a fixed size.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

PACK, UNPACK = "_pack_padded_sequence", "_pad_packed_sequence"
# For each of PyTorch's functions: ONNX's op, the gates in ONNX's order, and attributes for one direction.
_LAYERS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "lstm": ("LSTM", [0, 3, 1, 2], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    "rnn_tanh": ("RNN", [0], {"activations": ["Tanh"]}),
    "rnn_relu": ("RNN", [0], {"activations": ["Relu"]}),
}


@dataclass(frozen=True)
class _Packing:
    batch_sizes: torch.Tensor  # PyTorch passes this tensor along, so it tells which packing a call belongs to
    lengths: torch.Tensor
    steps: int
    batch: int


class PaddedSequences:
    """The stand-ins for one export. They take the arguments of the functions behind `torch.nn.utils.rnn`."""

    def __init__(self, dynamo: bool) -> None:
        self._dynamo, self._packings = dynamo, dict[int, _Packing]()

    def stand_ins(self) -> dict[str, Callable[..., Any]]:
        """The functions by the names of those that they replace."""
        layers = {name: functools.partial(self._layers, name) for name in _LAYERS}
        return {PACK: self._pack, UNPACK: self._unpack, "__getitem__": self._batch_size, **layers}

    def _pack(self, padded: torch.Tensor, lengths: torch.Tensor, batch_first: bool) -> Any:
        padded = padded.transpose(0, 1) if batch_first else padded
        steps, batch = padded.shape[:2]
        batch_sizes = lengths.new_ones([steps]) * batch
        self._packings[id(batch_sizes)] = _Packing(batch_sizes, lengths, steps, batch)
        return padded.flatten(0, 1), batch_sizes

    def _batch_size(self, tensor: torch.Tensor, index: object) -> Any:
        """The layers read the size of the batch from `batch_sizes[0]`."""
        packing = self._packings.get(id(tensor))
        return packing.batch if packing and type(index) is int and index == 0 else NotImplemented

    def _unpack(self, data: torch.Tensor, batch_sizes: torch.Tensor, batch_first: bool, fill: float, total: int) -> Any:
        packing = self._packings[id(batch_sizes)]
        padded = data.reshape(packing.steps, packing.batch, *data.shape[1:])
        if total > packing.steps:
            padded = torch.cat([padded, padded.new_zeros(total - packing.steps, *padded.shape[1:])])
        is_real = torch.arange(padded.shape[0])[:, None] < packing.lengths
        padded = torch.where(is_real[(..., *[None] * (data.ndim - 1))], padded, padded.new_full([], fill))
        return padded.transpose(0, 1) if batch_first else padded, packing.lengths

    def _layers(self, kind: str, data: torch.Tensor, batch_sizes: object, *rest: Any) -> Any:
        if not (packing := self._packings.get(id(batch_sizes))):
            return NotImplemented
        start, parameters, has_biases, depth, _, _, is_bidirectional = rest
        (op, gates, own), sides = _LAYERS[kind], 1 + is_bidirectional
        if (each := len(parameters) // (depth * sides)) != (4 if has_biases else 2):
            raise NotImplementedError("ONNX has no LSTM with proj_size. Pass the padded sequence, and no packed one")
        states, width = list(start) if kind == "lstm" else [start], int(parameters[1].shape[1])
        attributes = {name: value * sides if name == "activations" else value for name, value in own.items()}
        attributes |= {"hidden_size": width, "direction": "bidirectional" if is_bidirectional else "forward"}
        x, ends = data.reshape(packing.steps, packing.batch, -1), []
        for layer in range(depth):
            mine = parameters[layer * sides * each : (layer + 1) * sides * each]
            weights, recurrence, *biases = (_stacked(mine[index::each], gates, width) for index in range(each))
            bias = torch.cat(biases, 1) if biases else torch.zeros(sides, 2 * len(gates) * width)
            given = [state[layer * sides : (layer + 1) * sides] for state in states]
            shapes = [[packing.steps, sides, packing.batch, width], *[[sides, packing.batch, width]] * len(states)]
            inputs = [x, weights, recurrence, bias, packing.lengths.int(), *given]
            y, *end = _onnx_node(op, inputs, attributes, shapes, self._dynamo)
            x = y.transpose(1, 2).flatten(2)
            ends.append(end)
        return x.flatten(0, 1), *(torch.cat(parts) for parts in zip(*ends, strict=True))


def _stacked(sides: Sequence[torch.Tensor], gates: list[int], width: int) -> torch.Tensor:
    """One parameter of both directions, with its gates in ONNX's order."""
    return torch.stack([torch.cat([side[gate * width : (gate + 1) * width] for gate in gates]) for side in sides])


def _onnx_node(
    op: str, inputs: list[torch.Tensor], attributes: dict[str, Any], shapes: list[list[int]], dynamo: bool
) -> Sequence[torch.Tensor]:
    """Puts a node into the graph that is being exported. Its results have the right shapes, and are zero."""
    if dynamo:
        types = [torch.float32] * len(shapes)
        return torch.onnx.ops.symbolic_multi_out(op, inputs, attributes, dtypes=types, shapes=shapes)
    typed = {f"{name}_{'i' if isinstance(value, int) else 's'}": value for name, value in attributes.items()}
    sizes = [[int(side) for side in shape] for shape in shapes]

    class Node(torch.autograd.Function):
        @staticmethod
        def forward(context: object, *_: torch.Tensor) -> tuple[torch.Tensor, ...]:
            return tuple(map(torch.zeros, sizes))

        @staticmethod
        def symbolic(graph: Any, *values: object) -> Any:
            return graph.op(op, *values, outputs=len(sizes), **typed)

    return Node.apply(*inputs)
