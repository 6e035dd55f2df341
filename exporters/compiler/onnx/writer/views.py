"""A value of the graph, as seen in the ONNX tensor that holds it. Data moves only when an op needs it to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ...axes import LazyTensor, next_serial
from ...ir.values import Quantization, Range
from .network import Network


@dataclass(frozen=True)
class Border:
    """What a pad has added around a picture. The window that reads the picture can often add that itself."""

    inside: "View"
    pads: list[int]  # top, left, bottom, right
    value: float


@dataclass(frozen=True, eq=False)
class View(LazyTensor):
    """A lazy layout over an ONNX tensor or a constant. Even its Reshape is put off until something reads it."""

    net: Network
    source: str | np.ndarray
    source_shape: list[int]
    stored_shape: list[int]  # what the source has yet to be reshaped to
    order: Sequence[int]
    dtype: str  # of the real values that it stands for
    quantization: Quantization | None = None
    border: Border | None = None
    serial: int = field(default_factory=next_serial)

    @classmethod
    def of(
        cls, net: Network, source: str | np.ndarray, shape: Sequence[int], dtype: str, order: Sequence[int] = ()
    ) -> "View":
        """A value of this shape, whose axes the source has in this order, or else in the value's own."""
        sizes = [shape[axis] for axis in order] or list(shape)
        return cls(net, source, sizes, sizes, list(order or range(len(shape))), dtype)

    @property
    def sizes(self) -> list[int]:
        return self.stored_shape

    @property
    def is_constant(self) -> bool:
        return isinstance(self.source, np.ndarray)

    def _reshape(self, sizes: Sequence[int], order: Sequence[int]) -> "View":
        return replace(self, stored_shape=list(sizes), order=order, border=None)

    def _transpose(self, permutation: Sequence[int], order: Sequence[int]) -> "View":
        source, sizes = self._settled().source, [self.sizes[axis] for axis in permutation]
        if isinstance(source, np.ndarray):
            source = source.transpose(permutation)
        else:
            source = self.net.moved("Transpose", source, self.quantization, permutation)
        return replace(self._reshape(sizes, order), source=source, source_shape=sizes)

    def reshaped(self, shape: Sequence[int]) -> "View":
        result = super().reshaped(shape)
        long, units = ([axis for axis in result.order if (shape[axis] == 1) == is_unit] for is_unit in (False, True))
        held = result.source_shape
        if result is self or len(shape) != len(held) or [shape[axis] for axis in long] != [n for n in held if n > 1]:
            return result
        # Axes of size 1 can lie anywhere, and where the source has them, they spare a Reshape.
        return result._reshape(held, [(units if size == 1 else long).pop(0) for size in held])

    def quantized(self, quantization: Quantization | None) -> "View":
        """Its values rounded to an activation's quantization, if there is one."""
        if not quantization or (wanted := self._as_activation(quantization)) == self.quantization:
            return self
        border = self.border if self.border and self.border.inside.quantization == wanted else None
        return replace(self, source=self.net.quantize(self._real(), wanted), quantization=wanted, border=border)

    def mapped(self, function: Callable[[str], str], dtype: str | None = None) -> "View":
        """The result of nodes that treat each element alike, and so take any layout."""
        return View(self.net, function(self._real()), self.source_shape, self.sizes, self.order, dtype or self.dtype)

    def cast(self, dtype: str) -> "View":
        """Its real values in another type."""
        return self if dtype == self.dtype else self.mapped(lambda x: self.net.cast(x, dtype), dtype)

    def clipped(self, bounds: Range) -> "View":
        """Its values clamped to these bounds."""
        if bounds == (0, math.inf) and self.dtype == "float32":
            return self.mapped(lambda x: self.net.node("Relu", x))
        limits = [self.net.constant(bound, self.dtype) for bound in bounds if math.isfinite(bound)]
        return self.mapped(lambda x: self.net.node("Clip", x, *limits))

    def read(self, order: Sequence[int] | None = None, *, as_weights: bool = False) -> str:
        """The ONNX tensor of its real values, with the axes in this order, or else in the one that they have."""
        return self.in_order(self.order if order is None else order)._settled()._real(as_weights)

    def read_plain(self) -> str:
        """The ONNX tensor of its real values, with the axes in the graph's own order."""
        return self.read(range(self.rank))

    def _settled(self) -> "View":
        if self.source_shape == (sizes := self.sizes):
            return self
        if isinstance(self.source, np.ndarray):
            return replace(self, source=self.source.reshape(sizes), source_shape=sizes)
        source = self.net.moved("Reshape", self.source, self.quantization, sizes)
        return replace(self, source=source, source_shape=sizes)

    def _real(self, as_weights: bool = False) -> str:
        source, given = self.source, self.quantization
        if isinstance(source, str):
            return self.net.dequantize(source, given)
        wanted = given
        if given and given.is_per_channel:
            wanted = Quantization(given.dtype, given.scales, given.zero_points, self.position(given.axis))
        elif given and not as_weights:  # beside an activation, it must have that one's type
            wanted = self._as_activation(given)
            steps, limits = source.astype(np.int64) - given.zero_point, np.iinfo(wanted.dtype)
            source = np.asarray((steps + wanted.zero_point).clip(limits.min, limits.max), wanted.dtype)
        if wanted and self.net.dialect.is_asymmetric and wanted.dtype == "int8":
            source, wanted = _off_centre(source, wanted)
        return self.net.dequantize(self.net.shared_constant(source, wanted), wanted)

    def _as_activation(self, given: Quantization) -> Quantization:
        plain = given.with_scale(given.scale)  # without the axis that a file may state for one scale
        if given.dtype not in ("int8", "uint8"):
            return plain
        if self.net.dialect.is_asymmetric and plain.retyped("int8").zero_point == 0:
            plain = Quantization("int8", plain.scale, -1)  # the same steps, but it saturates one step higher
        return plain.retyped(self.net.dialect.byte_type)


def _off_centre(weights: np.ndarray, given: Quantization) -> tuple[np.ndarray, Quantization]:
    """Stores symmetric int8 weights one step lower, with a zero point of -1, which leaves their real values alone."""
    if np.any(given.zero_points) or weights.min(initial=0) == -128:
        return weights, given
    return weights - np.int8(1), Quantization("int8", given.scales, given.zero_points - 1, given.axis)


def saturates_within(quantization: Quantization, bounds: Range) -> bool:
    """Whether quantizing clips a value at least as much as these bounds do."""
    (low, high), half_step = quantization.bounds, quantization.scale / 2
    return bounds[0] < low + half_step and high - half_step < bounds[1]
