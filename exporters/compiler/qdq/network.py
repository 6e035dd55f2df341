"""An ONNX graph while it is written."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Grid:
    """value = (stored - zero) * scale. There is one of each, or one for each place along an axis."""

    dtype: str
    scales: tuple[float, ...]
    zeros: tuple[int, ...]
    axis: int = 0

    def holds(self, low: float, high: float) -> bool:
        """Whether storing a value on it clips at least as much as these bounds do."""
        limits, (scale,), (zero,) = np.iinfo(self.dtype), self.scales, self.zeros
        return low / scale < limits.min - zero + 0.5 and limits.max - zero - 0.5 < high / scale


@dataclass
class Network:
    opset: int
    bytes_as: str  # the type of 8-bit activations
    taken: set[str]  # names, which a graph shares with those inside it
    prefix: str = ""  # of the names that are given from now on
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    _constants: dict[str, np.ndarray] = field(default_factory=dict)
    _made: dict[tuple[Any, ...], str] = field(default_factory=dict)

    def inner(self) -> "Network":
        return Network(self.opset, self.bytes_as, self.taken, self.prefix)

    def new_name(self, suffix: str) -> str:
        name = stem = f"{self.prefix}/{suffix}"
        count = 0
        while name in self.taken:
            name = f"{stem}_{(count := count + 1)}"
        self.taken.add(name)
        return name

    def constant(self, values: Any, dtype: Any = None, role: str = "constant") -> str:
        self._constants[name := self.new_name(role)] = np.asarray(values, dtype)
        return name

    def indices(self, values: Iterable[int]) -> str:
        return self.constant(list(values), np.int64)

    def node(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.node_with(1, kind, *inputs, **attributes)[0]

    def node_with(self, count: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        """A node that has this many outputs."""
        outputs = [self.new_name(kind) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, outputs[0], **attributes))
        return outputs

    def cast(self, name: str, dtype: str) -> str:
        return self.node("Cast", name, to=_element_type(dtype))

    def quantize(self, name: str, grid: Grid) -> str:
        return self.node("QuantizeLinear", name, *self._parameters(grid))

    def dequantize(self, name: str, grid: Grid) -> str:
        """Each reader gets a node of its own, which is the form that runtimes fuse."""
        along = {"axis": grid.axis} if len(grid.scales) > 1 else {}
        return self.node("DequantizeLinear", name, *self._parameters(grid), **along)

    def is_dequantized(self, name: str) -> bool:
        """Whether its values come straight from a grid, however they were picked or moved."""
        for node in reversed(self.nodes):
            if name in node.output:
                if node.op_type not in ("MaxPool", "Reshape", "Slice", "Transpose"):
                    return node.op_type == "DequantizeLinear"
                name = node.input[0]
        return False

    def stored(self, values: np.ndarray) -> str:
        """A constant that several ops may read, such as the weights of an unrolled layer."""
        key = (values.dtype, values.shape, values.tobytes())
        if key not in self._made:
            self._made[key] = self.constant(values)
        return self._made[key]

    def moved(self, kind: str, name: str, grid: Grid | None, numbers: Sequence[int]) -> str:
        """A Reshape or Transpose, on the same grid. However many ask for it, it is written once."""
        if (key := (kind, name, *numbers)) not in self._made:
            real = self.dequantize(name, grid) if grid else name
            if kind == "Reshape":
                real = self.node(kind, real, self.indices(numbers))
            else:
                real = self.node(kind, real, perm=numbers)
            self._made[key] = self.quantize(real, grid) if grid else real
        return self._made[key]

    def _parameters(self, grid: Grid) -> list[str]:
        shape = [-1] if len(grid.scales) > 1 else []
        for role, values, dtype in (("scale", grid.scales, "float32"), ("zero_point", grid.zeros, grid.dtype)):
            if (role, grid) not in self._made:
                self._made[role, grid] = self.constant(np.reshape(values, shape), dtype, role)
        return [self._made["scale", grid], self._made["zero_point", grid]]

    def finished(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto], results: Sequence[str]
    ) -> onnx.GraphProto:
        """`results` become the outputs. What they do not need is left out."""
        written, names = {name for node in self.nodes for name in node.output}, dict[str, str]()
        for output, result in zip(outputs, results, strict=True):
            if result != output.name:
                names[result if result in written and result not in names else self.node("Identity", result)] = (
                    output.name
                )
        needed, kept = {*results, *names}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                node.input[:], node.output[:] = ([names.get(n, n) for n in side] for side in (node.input, node.output))
                kept.append(node)
        return helper.make_graph(kept[::-1], "edgebake", inputs, outputs, list(self._initializers(needed)))

    def _initializers(self, needed: set[str]) -> Iterator[onnx.TensorProto]:
        return (numpy_helper.from_array(values, name) for name, values in self._constants.items() if name in needed)


def port(name: str, dtype: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, _element_type(dtype), shape)


def _element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
