"""Which of a model's values can be scaled together without changing its results.

Each channel that a layer writes gets a number, and the numbers are carried through the ops that follow, as its values
would be. Numbers that meet in a sum must have one factor. Those that reach an op that a factor would disturb get none.
"""

from collections.abc import Container, Iterable

import numpy as np

from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Activation, Channels, Op
from ...ir.values import Value
from ...tflite.running import Session
from ..activations import self_gate
from ..kernels import has_constant_parameters, operands, plain_layers, reals

FIXED = 0  # the number of all values that must stay as they are
_NONE = np.zeros(1, np.int64)
_COMMUTING = Activation.none, Activation.relu, Activation.relu6  # a ReLU6 does, if no factor takes a value past 6


class ChannelGroups:
    """Numbers the groups of channels that must share a factor, and lists the ops that apply or undo factors.

    Next to the ops `in_float`, and before the SiLUs and hard-swishes that read `gated`, a MUL can undo a factor.
    """

    def __init__(self, graph: Graph, in_float: Container[Value], gated: Iterable[Value]) -> None:
        self._graph, self._count, self._pairs = graph, 1, [np.zeros((2, 1), np.int64)]
        self._consumers, self._plain = graph.consumers(), set(plain_layers(graph))
        self._in_float, self._numbers = in_float, dict[Value, np.ndarray]()
        self.sources: list[ops.Layer] = []  # their constants can scale their result
        self.sinks: dict[ops.Layer, None] = {}  # their weights can undo that
        self.offsets: list[Op] = []  # sums with a constant, which has to be scaled too
        self.gates: list[Op] = []  # they must read their input as it was
        self.entries: dict[Value, None] = {}  # float results that integer ops read
        self.exits: dict[Value, None] = {}  # and the reverse
        self._products: list[np.ndarray] = []
        gates = {found.gate for x in gated if (found := self_gate(x, self._consumers)) and found.gain is None}
        for op in graph.ops:
            if op.result in in_float:
                self._cross(op, in_float)
            elif op in gates:
                self.gates.append(op)
                self._along_channels(op.x)
            elif not self._follow(op):
                for value in operands(op):
                    self._join(self.of(value), _NONE)
        for value in set(graph.outputs) - set(self.entries):
            self._join(self.of(value), _NONE)
        labels = components(np.concatenate(self._pairs, 1), self._count)
        self._numbers = {value: _compact(labels[numbers]) for value, numbers in self._numbers.items()}
        self.count = int(labels.max()) + 1
        self.is_rectified = np.arange(self.count) == FIXED  # a negative factor would change what some op does
        for op in (op for op in graph.ops if op.result not in in_float):
            if op.activation or op.channels == Channels.keeps or isinstance(op, ops.MaxPool2D | ops.ReduceMax):
                self.is_rectified[self.of(op.result)] = True
        for op in self.gates:
            self.is_rectified[self.of(op.x)] = True
        # The groups of each product, of its signal and of its gate. The first has the factor of both others.
        self.products = labels[np.concatenate([np.zeros((3, 0), np.int64), *self._products], 1)]
        self.is_rectified[self.products] = True

    def of(self, value: Value) -> np.ndarray:
        """The group of each element, in an array that broadcasts to the value's shape."""
        return self._numbers.get(value, _NONE)

    def _cross(self, op: Op, in_float: Container[Value]) -> None:
        for value in operands(op):
            if value in self._numbers and value not in self.entries and value not in self.exits:
                self._along_channels(value)
                self.exits[value] = None
        for value in reals(op.outputs):
            if value.rank and any(reader.result not in in_float for reader in self._consumers[value]):
                self._numbers[value] = self._fresh(value.shape[-1])
                self.entries[value] = None

    def _follow(self, op: Op) -> bool:
        """Numbers the op's results, and says whether its operands may have factors."""
        if not (data := operands(op)) or op.result.dtype != "float32" or not op.result.rank:
            return False
        if isinstance(op, ops.Layer):
            return self._layer(op)
        if op.activation not in _COMMUTING:
            return False
        if op.channels == Channels.moves:
            return self._move(op)
        numbers = self.of(data[0])
        match op:
            case ops.Add() | ops.Sub() if len(data) == 2:
                self._join(numbers, self.of(data[1]))
            case ops.Add() | ops.Sub() if data[0].shape[-1:] == op.result.shape[-1:]:
                numbers = self._along_channels(data[0])
                self.offsets.append(op)
            case ops.Mul() if len(data) == 2:
                numbers = self._product(op)
            case ops.Pad() if op.paddings.is_constant:
                before, after = op.paddings.constant[-1]
                numbers = np.concatenate([self._fresh(before), self._along_channels(op.x), self._fresh(after)])
            case _ if op.channels == Channels.pools or (op.channels == Channels.reduces and keeps_channel_axis(op)):
                numbers = self._along_channels(op.x)
            case _ if not isinstance(op, ops.Mul) and (op.channels != Channels.keeps or len(data) > 1):
                return False
        self._numbers[op.result] = numbers
        return True

    def _product(self, op: ops.Mul) -> np.ndarray:
        """The larger operand is taken for the signal, and the other for a gate, such as squeeze-and-excitation's.

        The gate gets factors too if only layers read the product, since their weights can undo any.
        """
        signal, gate = sorted(op.inputs, key=lambda value: (-value.size, not self.of(value).any()))
        is_free = op.result not in self._graph.outputs and all(
            reader in self._plain and reader.result not in self._in_float and len(self._consumers[reader.weights]) == 1
            for reader in self._consumers[op.result]
        )
        if not is_free or op.activation or gate.size == signal.size or gate.shape[-1:] != signal.shape[-1:]:
            self._join(self.of(gate), _NONE)
            return self.of(signal)
        numbers = self._fresh(op.result.shape[-1])
        self._products.append(np.stack([numbers, self._along_channels(signal), self._along_channels(gate)]))
        return numbers

    def _layer(self, op: ops.Layer) -> bool:
        if is_plain := op in self._plain:
            self._along_channels(op.x)
            self.sinks[op] = None
        if op.activation in _COMMUTING and has_constant_parameters(op):
            self._numbers[op.result] = self._fresh(op.result.shape[-1])
            self.sources.append(op)
        if len(readers := self._consumers[op.weights]) > 1:  # the steps of a recurrence keep sharing their weights
            self._join(self._along_channels(op.x), self._along_channels(readers[0].x) if is_plain else _NONE)
            self._join(self.of(op.result), self.of(readers[0].result))
        return is_plain

    def _move(self, op: Op) -> bool:
        """Runs the op itself on the numbers, unless it has constant data or computed indices."""
        if any(value.is_constant == (value.dtype == "float32") for value in op.inputs):
            return False
        inputs = list(dict.fromkeys(operands(op)))
        if any(self.of(value).any() for value in inputs):
            session = Session(self._graph.excerpt([op], inputs, op.outputs), threads=1)
            moved = session.run([np.broadcast_to(self.of(value).astype("f"), value.shape) for value in inputs])
            for value, numbers in zip(op.outputs, moved, strict=True):
                self._numbers[value] = _compact(numbers).astype(np.int64)
        return True

    def _along_channels(self, value: Value) -> np.ndarray:
        """Gives each channel one number at all places, as a reader needs that treats all places alike."""
        numbers = self.of(value)
        self._join(numbers, first := numbers.reshape(-1, numbers.shape[-1])[0])
        return np.broadcast_to(first, value.shape[-1:])

    def _fresh(self, count: int) -> np.ndarray:
        self._count += int(count)
        return np.arange(self._count - count, self._count)

    def _join(self, one: np.ndarray, other: np.ndarray) -> None:
        self._pairs.append(np.stack(np.broadcast_arrays(one, other)).reshape(2, -1))


def keeps_channel_axis(op: Op) -> bool:
    """Whether the op is a reduction that leaves the last axis alone."""
    return isinstance(op, ops.Reduction) and op.axes.is_constant and op.x.rank - 1 not in op.reduced_axes()


def components(pairs: np.ndarray, count: int) -> np.ndarray:
    """Labels the connected components of `count` nodes with these edges. The first node has the label 0."""
    roots = np.arange(count)
    while (pairs := pairs[:, roots[pairs[0]] != roots[pairs[1]]]).size:
        np.minimum.at(roots, roots[pairs].max(0), roots[pairs].min(0))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return np.unique(roots, return_inverse=True)[1]


def _compact(numbers: np.ndarray) -> np.ndarray:
    """Drops the axes along which the numbers repeat."""
    for axis in range(numbers.ndim):
        if (numbers == (first := numbers.take([0], axis))).all():
            numbers = first
    return numbers.reshape(next((numbers.shape[a:] for a, side in enumerate(numbers.shape) if side > 1), (1,)))
