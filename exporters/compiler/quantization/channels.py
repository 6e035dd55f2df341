"""Which of a model's values can be scaled together without changing its results.

Each channel that a layer writes gets a number, and the numbers are carried through the ops that follow, as its values
would be. Numbers that meet in a sum must have one factor. Those that reach an op that a factor would disturb get none.
"""

from collections.abc import Container
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...inference.runtimes.litert import open_interpreter
from ..tflite.flatbuffer import Graph
from ..tflite.precision import WEIGHTED, layer_parts
from .activations import self_gate
from .kernels import operands, reals
from .rounding import plain_layers

FIXED = 0  # the number of all values that must stay as they are
_NONE = np.zeros(1, np.int64)
_FUSED = schema.ActivationFunctionType
_COMMUTING = (_FUSED.NONE, _FUSED.RELU, _FUSED.RELU6)  # a ReLU6 does, as long as no factor takes a value past 6
_ELEMENTWISE = {"RELU", "RELU6", "LEAKY_RELU", "PRELU", "ABS"}
_SPATIAL = {"MAX_POOL_2D", "AVERAGE_POOL_2D", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"}
_REDUCING = {"MEAN", "SUM", "REDUCE_MAX"}
_MOVING = {
    *("RESHAPE", "TRANSPOSE", "SQUEEZE", "EXPAND_DIMS", "CONCATENATION", "SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V"),
    *("PACK", "UNPACK", "GATHER", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "MIRROR_PAD", "TILE"),
}


class Channels:
    def __init__(self, graph: Graph, in_float: Container[int], gates: Container[int]) -> None:
        """Next to ops `in_float`, and before the SiLUs and hard-swishes that read `gates`, a MUL can undo a factor."""
        self._graph, self._count, self._pairs = graph, 1, [np.zeros((2, 1), np.int64)]
        self._consumers, self._layers = graph.consumers(), {op.outputs[0] for op in plain_layers(graph)}
        self._numbers: dict[int, np.ndarray] = {}
        self.sources: list[Any] = []  # ops whose constants can scale their result
        self.sinks: list[Any] = []  # layers whose weights can undo that
        self.offsets: list[Any] = []  # sums with a constant, which has to be scaled too
        self.gates: list[Any] = []  # ops that must read their input as it was
        self.entries: list[int] = []  # float results that integer ops read
        self.exits: list[int] = []  # and the reverse
        gating = {found.gate.outputs[0] for t in self._consumers if t in gates and (found := self._gate(t))}
        for op in graph.ops:
            if op.outputs[0] in in_float:
                self._cross(op, in_float)
            elif op.outputs[0] in gating:
                self.gates.append(op)
                self._along_channels(op.inputs[0])
            elif not self._follow(op):
                for tensor in operands(graph, op):
                    self._join(self.of(tensor), _NONE)
        for tensor in graph.main.outputs:
            if tensor not in self.entries:
                self._join(self.of(tensor), _NONE)
        labels = components(np.concatenate(self._pairs, 1), self._count)
        self._numbers = {tensor: _compact(labels[numbers]) for tensor, numbers in self._numbers.items()}
        self.count = int(labels.max()) + 1

    def of(self, tensor: int) -> np.ndarray:
        """They broadcast to the tensor's shape."""
        return self._numbers.get(tensor, _NONE)

    def _gate(self, tensor: int) -> Any:
        found = self_gate(self._graph, tensor, self._consumers)
        return found if found and found.gain is None else None

    def _cross(self, op: Any, in_float: Container[int]) -> None:
        graph = self._graph
        for tensor in operands(graph, op):
            if tensor in self._numbers and tensor not in (*self.entries, *self.exits):
                self._along_channels(tensor)
                self.exits.append(tensor)
        for tensor in reals(graph, op.outputs):
            if graph.shape(tensor) and any(reader.outputs[0] not in in_float for reader in self._consumers[tensor]):
                self._numbers[tensor] = self._fresh(graph.shape(tensor)[-1])
                self.entries.append(tensor)

    def _follow(self, op: Any) -> bool:
        graph, name, result = self._graph, self._graph.op_name(op), op.outputs[0]
        data, fused = operands(graph, op), getattr(op.builtinOptions, "fusedActivationFunction", _FUSED.NONE)
        if not data or graph.dtype(result) != "float32" or not graph.shape(result):
            return False
        if name in WEIGHTED:
            return self._layer(op, fused in _COMMUTING)
        if fused not in _COMMUTING:
            return False
        if name in _MOVING:
            return self._move(op, data)
        numbers = self.of(data[0])
        if name in ("ADD", "SUB") and len(data) == 2:
            self._join(numbers, self.of(data[1]))
        elif name in ("ADD", "SUB") and graph.shape(data[0])[-1:] == graph.shape(result)[-1:]:
            numbers = self._along_channels(data[0])
            self.offsets.append(op)
        elif name == "MUL" and len(data) == 2:
            # The larger is taken for the signal. What is left fixed is a gate, such as squeeze-and-excitation's.
            signal, gate = sorted(data, key=lambda t: (-np.prod(graph.shape(t)), not self.of(t).any()))
            self._join(self.of(gate), _NONE)
            numbers = self.of(signal)
        elif name == "PAD" and graph.is_constant(op.inputs[1]):
            numbers, ends = self._along_channels(data[0]), graph.constant(op.inputs[1])[-1]
            numbers = np.concatenate([self._fresh(ends[0]), numbers, self._fresh(ends[1])])
        elif name in _SPATIAL or (name in _REDUCING and self._keeps_channels(op)):
            numbers = self._along_channels(data[0])
        elif name != "MUL" and (name not in _ELEMENTWISE or len(data) > 1):
            return False
        self._numbers[result] = numbers
        return True

    def _layer(self, op: Any, can_scale: bool) -> bool:
        graph, is_plain = self._graph, op.outputs[0] in self._layers
        data, weights, bias = layer_parts(graph, op)
        if is_plain:
            self._along_channels(data)
            self.sinks.append(op)
        if can_scale and graph.is_constant(weights) and (bias < 0 or graph.is_constant(bias)):
            self._numbers[op.outputs[0]] = self._fresh(graph.shape(op.outputs[0])[-1])
            self.sources.append(op)
        if len(readers := self._consumers[weights]) > 1:  # the steps of a recurrence keep sharing their weights
            self._join(self.of(data), self.of(layer_parts(graph, readers[0])[0]) if is_plain else _NONE)
            self._join(self.of(op.outputs[0]), self.of(readers[0].outputs[0]))
        return is_plain

    def _keeps_channels(self, op: Any) -> bool:
        rank = len(self._graph.shape(op.inputs[0]))
        return self._graph.is_constant(op.inputs[1]) and rank - 1 not in self._graph.constant(op.inputs[1]) % rank

    def _move(self, op: Any, data: list[int]) -> bool:
        """The op itself moves the numbers."""
        graph, inputs = self._graph, list(dict.fromkeys(data))
        if any(graph.is_constant(t) == (graph.dtype(t) == "float32") for t in op.inputs if t >= 0):
            return False
        if any(self.of(tensor).any() for tensor in inputs):
            (part := graph.excerpt([op], inputs, op.outputs)).drop_unused()
            interpreter, _ = open_interpreter(part.to_bytes(), 1)
            for index, tensor in zip(part.main.inputs, inputs, strict=True):
                interpreter.set_tensor(index, np.broadcast_to(self.of(tensor).astype(np.float32), graph.shape(tensor)))
            interpreter.invoke()
            for index, tensor in zip(part.main.outputs, op.outputs, strict=True):
                self._numbers[tensor] = _compact(interpreter.get_tensor(index)).astype(np.int64)
        return True

    def _along_channels(self, tensor: int) -> np.ndarray:
        """For a reader that treats all places alike."""
        numbers = self.of(tensor)
        first = numbers.reshape(-1, numbers.shape[-1])[0]
        self._join(numbers, first)
        return np.broadcast_to(first, self._graph.shape(tensor)[-1:])

    def _fresh(self, count: int) -> np.ndarray:
        self._count += count
        return np.arange(self._count - count, self._count)

    def _join(self, one: np.ndarray, other: np.ndarray) -> None:
        self._pairs.append(np.stack(np.broadcast_arrays(one, other)).reshape(2, -1))


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """A label for each of `count` things, which pairs share. The first thing has the label 0."""
    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return connected_components(links, directed=False)[1]


def _compact(numbers: np.ndarray) -> np.ndarray:
    """Without the axes along which they repeat."""
    for axis in range(numbers.ndim):
        if (numbers == (first := numbers.take([0], axis))).all():
            numbers = first
    return numbers.reshape(next((numbers.shape[a:] for a, side in enumerate(numbers.shape) if side > 1), (1,)))
