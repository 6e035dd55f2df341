"""The tensors of a graph, their types, and how integers stand for real numbers."""

import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from .dims import Shape, Symbolic

# TFLite's types, under NumPy's names.
DType = StrEnum(
    "DType",
    "float32 float16 float64 bfloat16 int2 int4 int8 int16 int32 int64 uint4 uint8 uint16 uint32 uint64 bool "
    "complex64 complex128 string resource variant float8_e4m3fn float8_e5m2",
)
Range = tuple[float, float]
_NARROWEST_RANGE = 1e-6


class Quantization:
    """real = (stored - zero_point) * scale, with one pair for the tensor or one for each index along `axis`.

    It never changes, and equal ones hash alike.
    """

    def __init__(self, dtype: str, scales: ArrayLike, zero_points: ArrayLike = 0, axis: int = 0) -> None:
        self.dtype, self.axis = DType(dtype), axis
        self.scales = np.array(scales, np.float32).ravel()
        self.zero_points = np.zeros(self.scales.shape, np.int64) + np.asarray(zero_points, np.int64)
        self._key = self.dtype, axis, self.scales.tobytes(), self.zero_points.tobytes()

    @classmethod
    def over(cls, bounds: Range, dtype: str = "int8", *, symmetric: bool = False) -> Self:
        """The finest int8 or int16 quantization that holds the range and zero. That of int16 is always symmetric."""
        low, high = min(bounds[0], 0.0), max(bounds[1], 0.0)
        if symmetric or dtype == "int16":
            return cls(dtype, max(-low, high, _NARROWEST_RANGE) / np.iinfo(dtype).max)
        scale = max(high - low, _NARROWEST_RANGE) / 255
        return cls(dtype, scale, min(max(math.floor(-low / scale + 0.5), 0), 255) - 128)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantization) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Quantization({self.dtype}, {self.scales}, {self.zero_points}, axis={self.axis})"

    @property
    def is_per_channel(self) -> bool:
        """Whether there is more than one scale."""
        return self.scales.size > 1

    @property
    def scale(self) -> float:
        """The first scale, which is the only one of an activation."""
        return float(self.scales[0])

    @property
    def zero_point(self) -> int:
        """The first zero point, which is the only one of an activation."""
        return int(self.zero_points[0])

    @property
    def bounds(self) -> Range:
        """The lowest and the highest real value that an activation can hold."""
        limits = np.iinfo(self.dtype)
        return self.scale * (limits.min - self.zero_point), self.scale * (limits.max - self.zero_point)

    def with_scale(self, scale: float) -> "Quantization":
        """The same type and zero point, with another scale."""
        return Quantization(self.dtype, scale, self.zero_point)

    def retyped(self, dtype: str) -> "Quantization":
        """The same real values in the other 8-bit type, whose integers are 128 apart."""
        shift = np.iinfo(dtype).min - np.iinfo(self.dtype).min
        return Quantization(dtype, self.scales, self.zero_points + shift, self.axis)

    def quantize(self, real: np.ndarray) -> np.ndarray:
        """Rounds real values to the nearest integers that the type has."""
        limits, (scales, zero_points) = np.iinfo(self.dtype), self._along(real.ndim)
        steps = np.rint(real.astype(np.float64) / scales) + zero_points
        return np.asarray(np.clip(steps, limits.min, limits.max), self.dtype)

    def dequantize(self, stored: np.ndarray) -> np.ndarray:
        """The float32 values that these integers stand for."""
        scales, zero_points = self._along(stored.ndim)
        return np.asarray((stored - zero_points).astype(np.float32) * scales)

    def _along(self, rank: int) -> tuple[np.ndarray, np.ndarray]:
        shape = [-1 if axis == min(self.axis, rank - 1) else 1 for axis in range(rank)]
        return self.scales.reshape(shape), self.zero_points.reshape(shape)


@dataclass(eq=False, slots=True)
class Value:
    """A tensor: an input, a constant, or an op's result.

    Values are equal if their ids are. A copy of a graph keeps the ids, so what is known about a value of one copy can
    be looked up with its twin in another, even after a pass has given the twin another type.
    """

    id: int
    dims: Shape
    dtype: DType
    name: str = ""  # a label for people and for files
    quantization: Quantization | None = None
    data: np.ndarray | None = field(default=None, repr=False)  # copies share it, so replace it and never edit it
    verbatim: Mapping[str, object] | None = None  # what a file said of it that only the TFLite writer understands

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and self.id == other.id

    def __hash__(self) -> int:
        return self.id

    @property
    def shape(self) -> list[int]:
        """The sizes of its axes, in a new list. Raises if one is symbolic."""
        return list(map(operator.index, self.dims))

    @property
    def rank(self) -> int:
        """The number of its axes."""
        return len(self.dims)

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def has_fixed_shape(self) -> bool:
        """Whether none of its sizes is symbolic."""
        return not any(isinstance(dim, Symbolic) for dim in self.dims)

    @property
    def is_constant(self) -> bool:
        """Whether the graph holds its data."""
        return self.data is not None

    @property
    def holds_open_sizes(self) -> bool:
        """Whether it is a constant with symbolic sizes among its entries."""
        return self.data is not None and self.data.dtype.hasobject

    @property
    def constant(self) -> np.ndarray:
        """Its data, as stored. Strings, 4-bit numbers and sparse tensors come as the file's bytes."""
        if self.data is None:
            raise NotImplementedError(f"{self.name or 'an operand'} must be constant, and depends on the data")
        return self.data

    @property
    def integers(self) -> list[int]:
        """Its data as a flat list, for a constant that holds axes or sizes."""
        return self.constant.ravel().tolist()

    @property
    def quantized(self) -> Quantization:
        """Its quantization, for a value that is known to have one."""
        assert self.quantization, f"{self.name} is not quantized"
        return self.quantization

    def retype(self, to: Quantization | str) -> None:
        """Gives it another quantization, with the type that belongs to that, or a type without any."""
        self.dtype, self.quantization = (to.dtype, to) if isinstance(to, Quantization) else (DType(to), None)
