"""Follows what a model computes from the shapes of its tensors, where those are open, as formulas."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from ...ir.dims import Dim, example_of, is_open, larger, smaller, trial_values
from .tensors import Item, LaidOut, as_tensor, builder

_FINEST = 2**12  # the largest denominator that a float constant is taken to have
_INT32 = np.iinfo(np.int32)


@dataclass(frozen=True)
class Ratio:
    """A quotient of sizes, which is what a model has once it casts them to float. `below` is positive."""

    above: Dim
    below: Dim = 1

    @classmethod
    def of(cls, number: Any) -> "Ratio":
        """A size, or a float as the simple fraction that it stands for."""
        if isinstance(number, Ratio):
            return number
        if not isinstance(number, float):
            return cls(number)
        fraction = Fraction(number).limit_denominator(_FINEST)
        if np.float32(fraction) != np.float32(number):
            raise NotImplementedError(f"{number} is no simple fraction")
        return cls(fraction.numerator, fraction.denominator)

    def __add__(self, other: "Ratio") -> "Ratio":
        return Ratio(self.above * other.below + other.above * self.below, self.below * other.below)

    def __neg__(self) -> "Ratio":
        return Ratio(-self.above, self.below)

    def __sub__(self, other: "Ratio") -> "Ratio":
        return self + -other

    def __mul__(self, other: "Ratio") -> "Ratio":
        return Ratio(self.above * other.above, self.below * other.below)

    def __truediv__(self, other: "Ratio") -> "Ratio":
        sign = -1 if example_of(other.above) < 0 else 1
        return self * Ratio(sign * other.below, sign * other.above)

    def floor(self) -> Dim:
        """Rounds down."""
        return self.above // self.below

    def truncated(self) -> Dim:
        """Rounds towards zero, as a cast and ONNX's division of integers do."""
        if self.below == 1:
            return self.above
        return larger(self.above, 0) // self.below - larger(-self.above, 0) // self.below

    def simplest(self) -> "Dim | Ratio":
        """The size that it is, if it is always whole."""
        return self.floor() if self.floor() * self.below == self.above else self


@dataclass(frozen=True, eq=False, kw_only=True)
class Sizes(LaidOut):
    """A small tensor that depends on open sizes alone. An op that needs a shape reads its formulas as `constant`.

    Any other op reads it as a computed tensor.
    """

    formulas: np.ndarray

    @property
    def constant(self) -> np.ndarray:
        return self.formulas


def sizes_tensor(entries: Any, dtype: DTypeLike = np.int64) -> LaidOut:
    """A tensor of these sizes or ratios, which is a constant if none of them is open."""
    is_float = np.dtype(dtype).kind == "f"
    ratios = _each(Ratio.of, np.asarray(entries, object))
    formulas = _each(Ratio.simplest if is_float else Ratio.truncated, ratios)
    above, below = (_each(lambda f, side=side: getattr(Ratio.of(f), side), formulas) for side in ("above", "below"))
    if not is_open(*above.flat, *below.flat):
        return LaidOut.of(np.asarray(above / below if is_float else above, np.float32 if is_float else dtype))
    above = _each(lambda dim: dim if is_open(dim) else min(max(dim, _INT32.min), _INT32.max), above)
    y = LaidOut.of(builder().constant(above)).cast(np.float32 if is_float else dtype)
    y = y / LaidOut.of(builder().constant(below)).cast(np.float32) if (below != 1).any() else y
    return Sizes(y.data, y.order, formulas=formulas)


def _each(function: Callable[..., object], *arrays: np.ndarray) -> np.ndarray:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _extreme(choose: Callable[[Dim, Dim], Dim], *ratios: Ratio) -> Ratio:
    def of_two(a: Ratio, b: Ratio) -> Ratio:
        return Ratio(choose(a.above * b.below, b.above * a.below), a.below * b.below)

    return functools.reduce(of_two, ratios)


def _decided(compare: Callable[[Any, int], Any], a: Ratio, b: Ratio) -> bool:
    """The result of a comparison that comes out the same on every input."""
    if compare is operator.eq and b == Ratio(-1) and example_of(a.above) >= 0:  # exporters ask so of each size
        return False
    results = np.unique(compare(trial_values((a - b).above), 0))
    if len(results) > 1:
        raise NotImplementedError("it depends on a comparison with a dynamic size")
    return bool(results[0])


_ARITHMETIC: dict[str, Callable[..., Ratio]] = {
    "Abs": lambda a: _extreme(larger, a, -a),
    "Add": operator.add,
    "Cast": lambda a: a,
    "Ceil": lambda a: Ratio((a.above + a.below - 1) // a.below),
    "Div": operator.truediv,
    "Floor": lambda a: Ratio(a.floor()),
    "Max": functools.partial(_extreme, larger),
    "Min": functools.partial(_extreme, smaller),
    "Mod": lambda a, b: a - b * Ratio((a / b).floor()),
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Reciprocal": lambda a: Ratio(1) / a,
    "Relu": lambda a: _extreme(larger, a, Ratio(0)),
    "Sub": operator.sub,
}
_COMPARISONS = {
    "Equal": operator.eq,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
}
# The ops that only pick or rearrange elements, and which of their operands those come from.
_MOVES = {"Concat": slice(None), "Where": slice(1, None)} | dict.fromkeys(
    ("Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"), slice(1)
)


def folded_sizes(
    op: str, operands: Sequence[Item | None], attributes: dict[str, Any], call: Callable[..., list[Item]]
) -> list[Item] | None:
    """The results of a node that reads only sizes and constants, or None if they are not such formulas.

    `call` lowers the node for other operands.
    """
    given = [x for x in operands if isinstance(x, Sizes) or (isinstance(x, LaidOut) and x.is_constant)]
    if len(given) < sum(map(bool, operands)) or not any(isinstance(x, Sizes) for x in given):
        return None
    if op in _MOVES:
        return _moved(list(operands), _MOVES[op], call)
    try:
        return [y] if (y := _computed(op, operands, attributes)) else None
    except (NotImplementedError, OverflowError):
        return None


def _moved(operands: list[Item | None], data: slice, call: Callable[..., list[Item]]) -> list[Item] | None:
    """Numbers the elements, and sees where the op puts each number."""
    sources, elements = list(map(as_tensor, operands[data])), list[object]()
    for position, x in zip(range(len(operands))[data], sources, strict=True):
        operands[position] = LaidOut.of((len(elements) + np.arange(x.size)).reshape(x.shape))
        elements += x.constant.ravel().tolist()
    if any(isinstance(x, Sizes) for x in operands):
        return None
    table = np.array(elements, object)
    return [sizes_tensor(table[as_tensor(y).constant], sources[0].dtype) for y in call(*operands)]


def _computed(op: str, operands: Sequence[Item | None], attributes: dict[str, Any]) -> LaidOut | None:
    x = as_tensor(operands[0])
    if op == "ReduceProd" and x.rank == 1:
        total = np.prod(_each(Ratio.of, x.constant), initial=Ratio(1))  # type: ignore[call-overload]
        return sizes_tensor([total] if attributes.get("keepdims", 1) else total, x.dtype)
    if op not in (*_ARITHMETIC, *_COMPARISONS, "Clip") or attributes.get("fmod"):
        return None
    ratios = [y and [_each(Ratio.of, as_tensor(y).constant.astype(object))] for y in operands]
    arrays = [own[0] for own in ratios if isinstance(own, list)]
    if op in _COMPARISONS:
        return LaidOut.of(_each(functools.partial(_decided, _COMPARISONS[op]), *arrays).astype(bool))
    if op == "Clip":
        steps = [name for name, limit in zip(("Max", "Min"), operands[1:], strict=False) if limit]
        for name, limit in zip(steps, arrays[1:], strict=True):
            arrays[0] = _each(_ARITHMETIC[name], arrays[0], limit)
        return sizes_tensor(arrays[0], x.dtype)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(attributes["to"]) if op == "Cast" else x.dtype
    return sizes_tensor(_each(_ARITHMETIC[op], *arrays), dtype) if dtype.kind in "if" else None
