"""The sizes of axes. A size is a number, or a symbol with an example."""

import itertools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NoReturn


class OpenSizeError(TypeError):
    """Code needed a fixed size, and was given a symbolic one."""


def _arithmetic(sign: str, function: Callable[[int, int], int], neutral: int) -> Callable[["Dim", "Dim"], "Dim"]:
    def apply(left: "Dim", right: "Dim") -> "Dim":
        if is_fixed_at(right, neutral):
            return left
        if sign in "+*" and is_fixed_at(left, neutral):
            return right
        return Symbolic(f"({left}{sign}{right})", function(example_of(left), example_of(right)))

    return apply


@dataclass(frozen=True, eq=False)
class Symbolic:
    """A size that the caller chooses at run time. Arithmetic gives a new symbol, and any use as a number raises."""

    symbol: str
    example: int

    def _refuse(self, *_: object) -> NoReturn:
        raise OpenSizeError(f"The size {self.symbol} is open. Run the pass fix_sizes before this needs a number.")

    __int__ = __index__ = __bool__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __hash__ = object.__hash__
    __add__ = __radd__ = _arithmetic("+", operator.add, 0)
    __mul__ = __rmul__ = _arithmetic("*", operator.mul, 1)
    __sub__ = _arithmetic("-", operator.sub, 0)
    __floordiv__ = _arithmetic("//", operator.floordiv, 1)

    def __rsub__(self, other: int) -> "Dim":
        return self * -1 + other

    def __rfloordiv__(self, other: int) -> "Dim":
        return Symbolic(f"({other}//{self})", other // self.example)

    def __str__(self) -> str:
        return self.symbol


Dim = int | Symbolic
Shape = tuple[Dim, ...]


def example_of(dim: Dim) -> int:
    """The size itself, or a symbol's example."""
    return dim.example if isinstance(dim, Symbolic) else dim


def is_fixed_at(dim: Dim, size: int) -> bool:
    """Whether the size is this number on every input."""
    return not isinstance(dim, Symbolic) and dim == size


def is_same_shape(first: Shape, second: Shape) -> bool:
    """Whether two shapes are known to be equal on every input."""
    return list(map(str, first)) == list(map(str, second))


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
        candidates: list[Dim] = [*fixed, *(dim for dim in dims if isinstance(dim, Symbolic)), 1]
        result.append(candidates[0])
    return tuple(reversed(result))
