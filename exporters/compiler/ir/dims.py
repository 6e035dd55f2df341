"""The sizes of axes. A size is a number, or a formula of the sizes that the caller chooses at run time.

Formulas are kept in one spelling, as sums of products, so that sizes which are computed in different ways can be
seen to be equal.
"""

import functools
import itertools
import math
import operator
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "max": np.maximum,
}
_LONGEST_PERIOD = 256  # in which a formula repeats itself, as after eight strides of 2


class OpenSizeError(TypeError):
    """Code needed a fixed size, and was given a symbolic one."""


@dataclass(frozen=True)
class Symbolic:
    """A size that the caller chooses at run time, or a function of such sizes. Any use as a number raises.

    `==` says whether two sizes are known to be equal on every input. So a symbolic size never equals a number.
    """

    symbol: str  # its name, or its formula
    example: int = field(compare=False)
    function: str = field(default="", compare=False, repr=False)
    operands: tuple["Dim", ...] = field(default=(), compare=False, repr=False)

    def _refuse(self, *_: object) -> NoReturn:
        raise OpenSizeError(f"the size {self.symbol} is dynamic, and this op needs a fixed number")

    __int__ = __index__ = __float__ = __truediv__ = __rtruediv__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __add__(self, other: "Dim") -> "Dim":
        return _polynomial([*_terms(self).items(), *_terms(other).items()])

    def __mul__(self, other: "Dim") -> "Dim":
        pairs = itertools.product(_terms(self).items(), _terms(other).items())
        return _polynomial((ours + theirs, a * b) for (ours, a), (theirs, b) in pairs)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "Dim":
        return self * -1

    def __sub__(self, other: "Dim") -> "Dim":
        return self + -other

    def __rsub__(self, other: int) -> "Dim":
        return -self + other

    def __floordiv__(self, other: "Dim") -> "Dim":
        return _quotient(self, other) if isinstance(other, Symbolic) else _divided(self, operator.index(other))

    def __rfloordiv__(self, other: int) -> "Dim":
        return _quotient(other, self)

    def __mod__(self, other: "Dim") -> "Dim":
        return self - other * (self // other)

    def __rmod__(self, other: int) -> "Dim":
        return other - self * (other // self)

    def __str__(self) -> str:
        return self.symbol


Dim = int | Symbolic
Shape = tuple[Dim, ...]
_Factors = tuple[Symbolic, ...]


def _formula(function: str, *operands: Dim) -> Dim:
    if len(operands) == 1:
        return operands[0]
    text = "max({}, {})".format(*operands) if function == "max" else f"({function.join(map(str, operands))})"
    return Symbolic(text, int(functools.reduce(_FUNCTIONS[function], map(example_of, operands))), function, operands)


def _terms(dim: Dim) -> dict[_Factors, int]:
    """The size as a sum: each product of symbols, quotients and maxima, with its coefficient."""
    if not isinstance(dim, Symbolic):
        return {(): operator.index(dim)} if dim else {}
    if dim.function == "+":
        return {factors: count for operand in dim.operands for factors, count in _terms(operand).items()}
    parts = dim.operands if dim.function == "*" else (dim,)
    return {tuple(p for p in parts if isinstance(p, Symbolic)): math.prod(p for p in parts if isinstance(p, int))}


def _rank(factors: _Factors) -> tuple[int, list[str]]:
    return len(factors), list(map(str, factors))


def _polynomial(terms: Iterable[tuple[_Factors, int]]) -> Dim:
    counts = Counter[_Factors]()
    for factors, count in terms:
        counts[tuple(sorted(factors, key=str))] += count
    kept = sorted((factors for factors in counts if counts[factors]), key=_rank, reverse=True)
    products = [_formula("*", *[counts[own]] * (counts[own] != 1 or not own), *own) for own in kept]
    return _formula("+", *products) if products else 0


def _divided(dim: Dim, divisor: int) -> Dim:
    """Takes all that it can out of the quotient, and joins quotients of quotients, as a chain of strides gives."""
    if divisor < 0:
        return -dim // -divisor
    whole = _polynomial((factors, count // divisor) for factors, count in _terms(dim).items())
    rest = {factors: count % divisor for factors, count in _terms(dim).items() if count % divisor}
    common = math.gcd(divisor, *(count for factors, count in rest.items() if factors))
    if common == divisor:
        return whole
    remainder, divisor = _polynomial((factors, count // common) for factors, count in rest.items()), divisor // common
    for factors, count in _terms(remainder).items():
        if count == len(factors) == 1 and factors[0].function == "//":
            above, below = factors[0].operands
            if isinstance(below, int):
                return whole + (above + (remainder - factors[0]) * below) // (below * divisor)
    return whole + _formula("//", remainder, divisor)


def _quotient(dim: Dim, divisor: Symbolic) -> Dim:
    """Long division, which leaves nothing over where the divisor is a factor, as in a reshape."""
    quotient: Dim = 0
    lead, lead_count = max(_terms(divisor).items(), key=lambda term: _rank(term[0]))
    while terms := _terms(dim - quotient * divisor):
        factors = max(terms, key=_rank)
        if Counter(lead) - Counter(factors) or terms[factors] % lead_count:
            return _formula("//", dim, divisor)
        quotient += _polynomial([(tuple((Counter(factors) - Counter(lead)).elements()), terms[factors] // lead_count)])
    return quotient


def example_of(dim: Dim) -> int:
    """The size itself, or a symbol's example."""
    return dim.example if isinstance(dim, Symbolic) else dim


def is_open(*dims: object) -> bool:
    """Whether any of these is symbolic."""
    return any(isinstance(dim, Symbolic) for dim in dims)


def evaluated(dim: Dim, size_of: Callable[[Symbolic], Any]) -> Any:
    """The size, given that of each symbol in it. Those may be numbers or arrays."""
    if not isinstance(dim, Symbolic):
        return dim
    if not dim.function:
        return size_of(dim)
    return functools.reduce(_FUNCTIONS[dim.function], (evaluated(operand, size_of) for operand in dim.operands))


@functools.cache
def _trial_sizes(name: str, example: int) -> np.ndarray:
    period, random = np.arange(_LONGEST_PERIOD), np.random.default_rng(zlib.crc32(name.encode()))
    sizes = np.concatenate([1 + period, example + period, example << np.arange(10)])
    return np.concatenate([sizes, *(random.permutation(sizes) for _ in range(4))])


def trial_values(dim: Dim) -> np.ndarray:
    """The size on many inputs, small and large, which are the same ones for every formula."""
    with np.errstate(divide="ignore"):
        return np.asarray(evaluated(dim, lambda symbol: _trial_sizes(symbol.symbol, symbol.example)))


def larger(first: Dim, second: Dim) -> Dim:
    """The larger of two sizes. It is a formula of its own only where the input decides which that is."""
    if not is_open(first, second):
        return max(example_of(first), example_of(second))
    lead = trial_values(first - second)
    return first if lead.min() >= 0 else second if lead.max() <= 0 else _formula("max", first, second)


def smaller(first: Dim, second: Dim) -> Dim:
    """The smaller of two sizes."""
    return first + second - larger(first, second)


def stand_ins(dim: Dim, stride: int, least: int) -> list[int]:
    """A fixed size itself. For a symbolic one, a number from `least` on for each remainder by the stride."""
    if not isinstance(dim, Symbolic):
        return [dim]
    return [size for size in range(least, least + stride) if is_open(dim % stride) or dim % stride == size % stride]


def sliced_length(dim: Dim, cut: slice) -> Dim:
    """How many entries NumPy's slice takes. With symbolic sizes, that is assumed to be at least one."""
    start, stop, step = cut.start, cut.stop, cut.step or 1
    if not is_open(dim, start, stop):
        return len(range(operator.index(dim))[cut])
    if step < 0:  # the same entries, counted from the other end
        start, stop = (None if end is None else -1 - end for end in (start, stop))
        return sliced_length(dim, slice(start, stop, -step))
    first = (start or 0) if example_of(start or 0) >= 0 else dim + start if start == -1 else larger(dim + start, 0)
    if stop is None or example_of(stop) < 0:
        last = dim + (stop or 0)
    else:  # a bound that was computed from sizes is meant to lie within the axis, if it does so on the example
        last = stop if stop == 1 or (is_open(stop) and example_of(stop - dim) <= 0) else smaller(stop, dim)
    return (last - first + step - 1) // step


def to_formula(dim: Dim) -> object:
    """The size as JSON: a number, a symbol's name and example, or a function and its operands."""
    if not isinstance(dim, Symbolic):
        return dim
    return [dim.function, *map(to_formula, dim.operands)] if dim.function else {dim.symbol: dim.example}


def from_formula(formula: Any) -> Any:
    """Undoes `to_formula`."""
    if isinstance(formula, Mapping):
        return Symbolic(*next(iter(formula.items())))
    return formula if isinstance(formula, int) else _formula(formula[0], *map(from_formula, formula[1:]))


def is_fixed_at(dim: Dim, size: int) -> bool:
    """Whether the size is this number on every input."""
    return not isinstance(dim, Symbolic) and dim == size


def is_same_shape(first: Shape, second: Shape) -> bool:
    """Whether two shapes are known to be equal on every input."""
    return tuple(first) == tuple(second)


def product(dims: Iterable[Dim]) -> Dim:
    """The number of elements in a tensor of these sizes."""
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives. Where a number other than 1 meets a symbol, the number holds."""
    result: list[Dim] = []
    for dims in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        fixed = {dim for dim in dims if not isinstance(dim, Symbolic)} - {1}
        if len(fixed) > 1:
            raise ValueError(f"the shapes {', '.join(map(str, shapes))} do not broadcast")
        result.append(fixed.pop() if fixed else max(filter(is_open, dims), key=example_of, default=1))
    return tuple(reversed(result))
