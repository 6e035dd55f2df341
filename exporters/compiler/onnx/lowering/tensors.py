"""The tensor that ONNX's ops are lowered with. It knows where each ONNX axis lies, and has Python's operators."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...axes import LazyTensor, aligned, find_runs, next_serial
from ...ir import ops
from ...ir.builder import Builder
from ...ir.dims import Symbolic, broadcast, is_open, sliced_length
from ...ir.op import Op
from ...ir.values import Value

NHWC = [0, 2, 3, 1]
Operand: TypeAlias = "LaidOut | np.ndarray | float"

_BUILDER: ContextVar[Builder] = ContextVar("builder")
builder = _BUILDER.get

# Elementwise ops that are computed at once when their operands are constant, so that shapes can depend on the result.
_IN_NUMPY: dict[type[ops.Elementwise], Callable[..., np.ndarray]] = {
    ops.Abs: np.abs,
    ops.Add: np.add,
    ops.Div: np.divide,
    ops.Equal: np.equal,
    ops.FloorDiv: np.floor_divide,
    ops.FloorMod: np.mod,
    ops.Less: np.less,
    ops.Maximum: np.maximum,
    ops.Minimum: np.minimum,
    ops.Mul: np.multiply,
    ops.Neg: np.negative,
    ops.SelectV2: np.where,
    ops.Sqrt: np.sqrt,
    ops.Sub: np.subtract,
}


class NotConstant(NotImplementedError):
    """An operand that decides a shape, or which ops are written, is computed at run time."""

    def __init__(self, operands: Sequence["Item | None"]) -> None:
        super().__init__("an operand that must be constant in a graph of fixed shapes depends on the data")
        self.operands = operands


@contextlib.contextmanager
def building(target: Builder) -> Iterator[None]:
    """Makes this the builder that `builder()` returns, and that the ops of all tensors go to."""
    token = _BUILDER.set(target)
    try:
        yield
    finally:
        _BUILDER.reset(token)


def _operator(kind: type[ops.Binary], is_reflected: bool = False) -> Callable[["LaidOut", Operand], "LaidOut"]:
    return lambda x, y: elementwise(kind, y, x) if is_reflected else elementwise(kind, x, y)


@dataclass(frozen=True, eq=False)
class LaidOut(LazyTensor):
    """An ONNX tensor, held in a value of the graph or, if it is constant, in an array."""

    data: Value | np.ndarray
    order: Sequence[int]
    serial: int = field(default_factory=next_serial)

    __add__ = __radd__ = _operator(ops.Add)
    __mul__ = __rmul__ = _operator(ops.Mul)
    __sub__, __rsub__ = _operator(ops.Sub), _operator(ops.Sub, True)
    __truediv__, __rtruediv__ = _operator(ops.Div), _operator(ops.Div, True)
    __floordiv__, __mod__ = _operator(ops.FloorDiv), _operator(ops.FloorMod)
    __lt__, __le__ = _operator(ops.Less), _operator(ops.LessEqual)
    __gt__, __ge__ = _operator(ops.Greater), _operator(ops.GreaterEqual)
    __and__, __or__, __xor__ = _operator(ops.LogicalAnd), _operator(ops.LogicalOr), _operator(ops.BitwiseXor)

    def __neg__(self) -> "LaidOut":
        return self * -1 if self.is_float else elementwise(ops.Neg, self)  # NEG has no early INT8 kernel

    def __abs__(self) -> "LaidOut":
        return elementwise(ops.Abs, self) if self.is_float else elementwise(ops.Maximum, self, -self)

    def __invert__(self) -> "LaidOut":
        return elementwise(ops.LogicalNot, self)

    @classmethod
    def of(cls, data: Value | np.ndarray, order: Sequence[int] | None = None) -> "LaidOut":
        """The tensor that is stored in this order. None is ONNX's own."""
        return cls(data, list(order or range(data.rank if isinstance(data, Value) else data.ndim)))

    @property
    def sizes(self) -> list[int]:
        """Open sizes pass for numbers here. Arithmetic carries them along, and whatever needs a real one raises."""
        return cast(list[int], list(self.data.dims if isinstance(self.data, Value) else self.data.shape))

    @property
    def is_constant(self) -> bool:
        return isinstance(self.data, np.ndarray)

    @property
    def dtype(self) -> np.dtype:
        """The type of its elements."""
        return np.dtype(self.data.dtype)

    @property
    def is_float(self) -> bool:
        """Whether its elements are floating-point numbers."""
        return self.dtype.kind == "f"

    @property
    def constant(self) -> np.ndarray:
        """Its elements in ONNX's order. Raises NotConstant if they are computed."""
        if not isinstance(self.data, np.ndarray):
            raise NotConstant([self])
        return self.data.transpose(self.positions(range(self.rank)))

    @property
    def value(self) -> Value:
        """The stored tensor, as an operand for an op."""
        if isinstance(self.data, Value):
            return self.data
        return builder().constant(np.asarray(self.data, order="C"), self.dtype.name)

    def read(self, order: Sequence[int] | None = None) -> Value:
        """An operand with the axes in this order. None is ONNX's own."""
        return self.in_order(order or range(self.rank)).value

    def like(self, op: Op) -> "LaidOut":
        """Appends an op whose result has its axes in this tensor's order."""
        return emit(op, self.order)

    def cast(self, dtype: DTypeLike) -> "LaidOut":
        """The tensor in another type."""
        if self.dtype == dtype:
            return self
        if isinstance(self.data, np.ndarray):
            return LaidOut(self.data.astype(dtype), self.order)
        return LaidOut(builder().add(ops.Cast([self.data]), np.dtype(dtype).name), self.order)

    def sliced(self, slices: Mapping[int, slice]) -> "LaidOut":
        """The tensor with some axes cut as NumPy cuts them."""
        shape = self.shape
        cuts = {axis: cut for axis, cut in slices.items() if not _takes_all(shape[axis], cut)}
        if not cuts:
            return self
        if isinstance(self.data, np.ndarray) and not any(is_open(cut.start, cut.stop) for cut in cuts.values()):
            return LaidOut(self.data[tuple(cuts.get(axis, slice(None)) for axis in self.order)], self.order)
        if self.rank > 5:  # more than TFLite slices
            axis, cut = cuts.popitem()
            return self.along(axis, lambda rows: rows.sliced({1: cut})).sliced(cuts)
        rows = [_bounds(shape[axis], cuts[axis]) if axis in cuts else (None, None, 1) for axis in self.order]
        begin_mask, end_mask = (sum(1 << n for n, row in enumerate(rows) if row[end] is None) for end in (0, 1))
        # An end that the mask overrides is written as what it stands for, where that is a number.
        rows = [(start or 0, -(step < 0) if stop is None else stop, step) for start, stop, step in rows]
        bounds = map(integers, zip(*rows, strict=True))
        return self.like(ops.StridedSlice([self.value, *bounds], begin_mask=begin_mask, end_mask=end_mask))

    def at(self, axis: int, index: int) -> "LaidOut":
        """The entry at one index of an axis, without that axis."""
        axis %= self.rank
        return self.sliced({axis: slice(index, index + 1)}).reshaped(self.shape[:axis] + self.shape[axis + 1 :])

    def with_unit_axis(self, axis: int) -> "LaidOut":
        """The tensor with a new axis of size 1, which becomes this axis."""
        axis %= self.rank + 1
        return self.reshaped([*self.shape[:axis], 1, *self.shape[axis:]])

    def along(self, axis: int, function: Callable[["LaidOut"], "LaidOut"]) -> "LaidOut":
        """Applies a function to a view of three axes, of which this is the middle one. It may change that length."""
        sizes, position = self.sizes, self.position(axis)
        before, after = sizes[:position], sizes[position + 1 :]
        result = function(self._stored_as([math.prod(before), sizes[position], math.prod(after)]))
        return result.in_order(range(3))._reshape([*before, result.shape[1], *after], self.order)

    def _stored_as(self, sizes: Sequence[int]) -> "LaidOut":
        return self._reshape(sizes, list(range(len(sizes))))

    def _reshape(self, sizes: Sequence[int], order: Sequence[int]) -> "LaidOut":
        if isinstance(self.data, np.ndarray):
            return LaidOut(self.data.reshape(sizes), order)
        return LaidOut(self.data if sizes == self.sizes else builder().reshape(self.data, sizes), order)

    def _transpose(self, permutation: Sequence[int], order: Sequence[int]) -> "LaidOut":
        if isinstance(self.data, np.ndarray):
            return LaidOut(self.data.transpose(permutation), order)
        if self.rank <= 4:
            return LaidOut(builder().transpose(self.data, permutation), order)
        # Delegates stop at rank 4 and TFLite at 6, so axes that travel together are merged.
        sizes, runs = self.sizes, find_runs(permutation, self.sizes)
        merged = self._stored_as([math.prod(sizes[axis] for axis in run) for run in sorted(runs)])
        moved = builder().transpose(merged.value, [sorted(runs).index(run) for run in runs])
        return LaidOut.of(moved)._reshape([sizes[axis] for axis in permutation], order)


def _takes_all(size: int, cut: slice) -> bool:
    if is_open(size, cut.start, cut.stop):
        return cut.step in (None, 1) and sliced_length(size, cut) == size
    return range(size)[cut] == range(size)


def _bounds(size: int, cut: slice) -> tuple[int | None, int | None, int]:
    """The start, stop and step for STRIDED_SLICE. Along an open axis, they count from its end where that fixes them."""
    if not is_open(size, cut.start, cut.stop):
        start, stop, step = cut.indices(size)
        return start, stop if stop >= 0 else None, step

    def counted(end: int | None) -> int | None:
        is_from_end = end is not None and is_open(end) and not is_open(end - size) and end - size <= 0
        return (end - size or None) if end is not None and is_from_end else end

    return counted(cut.start), counted(cut.stop), cut.step or 1


@dataclass(frozen=True)
class Series:
    """What ONNX calls a sequence. Its length is known while lowering, so it leaves no trace in the graph."""

    items: list[LaidOut]


Item: TypeAlias = LaidOut | Series  # what a name in an ONNX graph stands for
Step: TypeAlias = Callable[..., Item | Sequence[Item]]  # from a node's operands and attributes to its results


def as_tensor(x: Item | Sequence[Item] | None) -> LaidOut:
    """The item, where only a tensor will do."""
    if not isinstance(x, LaidOut):
        raise NotImplementedError("TFLite has no sequences or optional values")
    return x


def constant(value: ArrayLike, dtype: DTypeLike = np.float32) -> LaidOut:
    """A constant tensor, or a scalar that holds an open size."""
    if isinstance(value, Symbolic):
        return LaidOut.of(integers(value)).cast(dtype)
    return LaidOut.of(np.asarray(value, dtype))


def integers(value: ArrayLike) -> Value:
    """An int32 operand for an op, such as its axes or sizes."""
    return builder().constant(value)


def emit(op: Op, order: Sequence[int] | None = None) -> LaidOut:
    """Appends an op whose result has its axes in this order. None is ONNX's own."""
    return LaidOut.of(builder().add(op), order)


def lying_along(values: LaidOut | np.ndarray, axis: int, rank: int) -> LaidOut:
    """A vector that broadcasts against this axis."""
    vector = values if isinstance(values, LaidOut) else LaidOut.of(values)
    return vector.reshaped([vector.size, *[1] * (rank - axis % rank - 1)])


def with_constants(*operands: Operand) -> list[LaidOut]:
    """Makes constants of the numbers and arrays, in the type of the first tensor."""
    dtype = next((x.dtype for x in operands if isinstance(x, LaidOut)), np.float32)
    return [x if isinstance(x, LaidOut) else constant(x, dtype) for x in operands]


def elementwise(kind: type[ops.Elementwise], *operands: Operand) -> LaidOut:
    """Applies an op to operands that broadcast as in ONNX, in whichever order moves the least data."""
    tensors = with_constants(*operands)
    if kind in _IN_NUMPY and all(x.is_constant for x in tensors):
        with np.errstate(all="ignore"):
            return LaidOut.of(np.asarray(_IN_NUMPY[kind](*(x.constant for x in tensors))))
    if len(tensors) == 1:
        return tensors[0].like(kind([tensors[0].value]))
    tensors, order = aligned(tensors, NHWC)
    tensors = [x.in_order(order) for x in tensors]
    full = cast(list[int], list(broadcast(*(tuple(x.sizes) for x in tensors))))
    most_axes = 5 if issubclass(kind, ops.Arithmetic | ops.Extremum) else 4  # that the kernel broadcasts over
    if len(full) > most_axes:
        return _with_fewer_axes(kind, tensors, full, most_axes)._reshape(full, order)
    if kind is ops.SelectV2 and all(x.sizes == full for x in tensors):
        return emit(ops.Select([x.value for x in tensors]), order)  # the older op, which more delegates have
    if any(x.sizes == full and not x.is_constant for x in tensors):
        tensors = [_without_leading_ones(x) if x.is_constant else x for x in tensors]
    return emit(kind([x.value for x in tensors]), order)


def _with_fewer_axes(kind: type[ops.Elementwise], tensors: list[LaidOut], full: list[int], most: int) -> LaidOut:
    """Merges neighbouring axes that broadcast alike. If too many remain, it repeats the operands to the full size."""
    long = [axis for axis, size in enumerate(full) if size != 1]
    runs = [list(run) for _, run in itertools.groupby(long, lambda axis: [x.sizes[axis] == 1 for x in tensors])]
    if len(runs) > most:
        tensors, runs = [x.like(ops.Tile([x.value, integers(np.array(full) // x.sizes)])) for x in tensors], [long]
    merged = [x._stored_as([math.prod(x.sizes[axis] for axis in run) for run in runs]) for x in tensors]
    return emit(kind([x.value for x in merged]))


def _without_leading_ones(x: LaidOut) -> LaidOut:
    return x._stored_as(list(itertools.dropwhile(lambda size: size == 1, x.sizes)))


def function_of(kind: type[ops.Elementwise]) -> Callable[..., LaidOut]:
    """The op as a function of tensors and numbers."""
    return functools.partial(elementwise, kind)
