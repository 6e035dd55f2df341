"""An ONNX graph while it is being written."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from ...ir.values import Quantization


@dataclass(frozen=True)
class Dialect:
    """What the program that will read the file asks of it."""

    byte_type: str = "uint8"  # of 8-bit activations
    has_gelu: bool = True  # as one op, which takes a later opset
    inputs_channel_first: bool = False  # each 4-D input is NCHW, even where the source model's is not
    joins_rows_in_4d: bool = False  # tables [batch, rows, columns] are concatenated as pictures of one channel
    is_asymmetric: bool = False  # no 8-bit tensor has its zero point in the middle of its type


@dataclass
class Network:
    """Collects nodes and constants. Its methods take and return the names of ONNX tensors."""

    opset: int
    dialect: Dialect
    taken: set[str]  # names, which a graph shares with those inside it
    prefix: str = ""  # of the names that are given from now on
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    _constants: dict[str, np.ndarray] = field(default_factory=dict)
    _shared: dict[Hashable, str] = field(default_factory=dict)

    def new_name(self, suffix: str) -> str:
        """A name that no other tensor has."""
        name = stem = f"{self.prefix}/{suffix}"
        count = 0
        while name in self.taken:
            name = f"{stem}_{(count := count + 1)}"
        self.taken.add(name)
        return name

    def constant(self, values: ArrayLike, dtype: str | None = None, role: str = "constant") -> str:
        """Adds an initializer."""
        self._constants[name := self.new_name(role)] = np.asarray(values, dtype)
        return name

    def indices(self, values: Iterable[int]) -> str:
        """Adds a list of axes, sizes or positions."""
        return self.constant(list(values), "int64")

    def shared_constant(self, values: np.ndarray, quantization: Quantization | None) -> str:
        """Adds an initializer unless an equal one is there, as for the weights of an unrolled layer.

        Equal integers with another scale get their own, since the QNN provider keeps one scale for each name.
        """
        if (key := (values.dtype, values.shape, values.tobytes(), quantization)) not in self._shared:
            self._shared[key] = self.constant(values)
        return self._shared[key]

    def node(self, kind: str, *inputs: str, **attributes: object) -> str:
        """Adds a node with one output."""
        return self.node_with(1, kind, *inputs, **attributes)[0]

    def node_with(self, count: int, kind: str, *inputs: str, **attributes: object) -> list[str]:
        """Adds a node with this many outputs."""
        outputs = [self.new_name(kind) for _ in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, outputs[0], None, None, None, **attributes))
        return outputs

    def cast(self, name: str, dtype: str) -> str:
        """Adds a Cast."""
        return self.node("Cast", name, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def quantize(self, name: str, quantization: Quantization | None) -> str:
        """Adds a QuantizeLinear, if there is a quantization."""
        return self.node("QuantizeLinear", name, *self._parameters(quantization)) if quantization else name

    def dequantize(self, name: str, quantization: Quantization | None) -> str:
        """Adds a DequantizeLinear, if there is a quantization. Runtimes fuse it only if each reader has its own."""
        if not quantization:
            return name
        axis = quantization.axis if quantization.is_per_channel else None
        return self.node("DequantizeLinear", name, *self._parameters(quantization), axis=axis)

    def is_dequantized(self, name: str) -> bool:
        """Whether a tensor's values come straight from a DequantizeLinear, however they were picked or moved."""
        for node in reversed(self.nodes):
            if name in node.output:
                if node.op_type not in ("MaxPool", "Reshape", "Slice", "Transpose"):
                    return node.op_type == "DequantizeLinear"
                name = node.input[0]
        return False

    def moved(self, kind: str, name: str, quantization: Quantization | None, numbers: Sequence[int]) -> str:
        """Adds a Reshape or a Transpose that keeps the quantization, once for all who ask for the same."""
        if (key := (kind, name, *numbers)) not in self._shared:
            real = self.dequantize(name, quantization)
            if kind == "Reshape":
                real = self.node(kind, real, self.indices(numbers))
            else:
                real = self.node(kind, real, perm=numbers)
            self._shared[key] = self.quantize(real, quantization)
        return self._shared[key]

    def _parameters(self, of: Quantization) -> list[str]:
        for role, values, dtype in (("scale", of.scales, "float32"), ("zero_point", of.zero_points, of.dtype)):
            if (role, of) not in self._shared:
                self._shared[role, of] = self.constant(values if of.is_per_channel else values[0], dtype, role)
        return [self._shared["scale", of], self._shared["zero_point", of]]

    def finish(
        self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto], results: Sequence[str]
    ) -> onnx.GraphProto:
        """The graph in which `results` are renamed to the outputs. What they do not need is left out."""
        written, names = {name for node in self.nodes for name in node.output}, dict[str, str]()
        for output, result in zip(outputs, results, strict=True):
            if result != output.name:
                can_rename = result in written and result not in names
                names[result if can_rename else self.node("Identity", result)] = output.name
        needed, kept = {*results, *names}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                node.input[:], node.output[:] = ([names.get(n, n) for n in side] for side in (node.input, node.output))
                kept.append(node)
        weights = [numpy_helper.from_array(values, name) for name, values in self._constants.items() if name in needed]
        return helper.make_graph(kept[::-1], "edgebake", inputs, outputs, weights)


def value_info(name: str, dtype: str, shape: Sequence[int]) -> onnx.ValueInfoProto:
    """Describes an input or an output."""
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
