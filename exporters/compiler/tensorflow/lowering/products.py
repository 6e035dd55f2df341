"""Matrix products. Keyword arguments are ONNX's attributes."""

import math
import string
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from .arithmetic import add, multiply, scaled
from .movement import take
from .reductions import reduce_sum
from .tensors import LaidOut

_Term = tuple[LaidOut, str]  # an operand of an Einsum, and a letter for each of its axes


def matmul(a: LaidOut, b: LaidOut) -> LaidOut:
    if a.dtype.kind != "f":  # TFLite multiplies matrices of floats only
        return matmul(a.cast(np.float32), b.cast(np.float32)).cast(a.dtype)
    if b.rank == 1:
        return matmul(a, b.reshaped([b.size, 1])).reshaped(a.shape[:-1])
    if a.rank == 1:
        return matmul(a.reshaped([1, a.size]), b).reshaped([*b.shape[:-2], b.shape[-1]])
    if b.rank == 2:  # a Linear layer: only the axis that it sums over has to move
        a = a.with_last(-1)
        flat = tf.matmul(tf.reshape(a.tensor, [-1, a.shape[-1]]), b.arranged(None))
        return a.like(tf.reshape(flat, [*a.tensor.shape[:-1], b.shape[1]]))
    if max(a.rank, b.rank) > 5:  # more than TFLite's kernel takes
        batch = string.ascii_uppercase[: max(a.rank, b.rank) - 2]
        left, right = (batch[len(batch) + 2 - x.rank :] for x in (a, b))
        return _einsum(a, b, equation=f"{left}ik,{right}kj->{batch}ij".encode())
    is_swapped = b.order[-1] == b.rank - 2
    order = [*range(b.rank - 2), b.rank - 1, b.rank - 2] if is_swapped else None
    return LaidOut.of(tf.matmul(a.arranged(None), b.arranged(order), transpose_b=is_swapped))


def gemm(
    a: LaidOut, b: LaidOut, c: LaidOut | None = None, *, alpha: float = 1, beta: float = 1, **flags: int
) -> LaidOut:
    a, b = (t.transposed([1, 0]) if flags.get(flag) else t for t, flag in ((a, "transA"), (b, "transB")))
    product = scaled(matmul(a, b), alpha)
    return add(product, scaled(c, beta)) if c and beta else product


def _einsum(*operands: LaidOut, equation: bytes) -> LaidOut:
    inputs, output = _spelled_out(equation.decode().replace(" ", ""), [x.rank for x in operands])
    sizes: dict[str, int] = {}
    for x, letters in zip(operands, inputs, strict=True):
        sizes |= {letter: max(size, sizes.get(letter, 1)) for letter, size in zip(letters, x.shape, strict=True)}
    first, *rest = (_plain(term) for term in zip(operands, inputs, strict=True))
    while rest:
        second = rest.pop(0)
        needed = output + "".join(letters for _, letters in rest)
        first = _contracted(_summed(first, needed + second[1]), _summed(second, needed + first[1]), needed, sizes)
    x, letters = _summed(first, output)
    x = x.transposed([letters.index(letter) for letter in output if letter in letters])
    return x.reshaped([sizes[letter] for letter in output])


def _spelled_out(equation: str, ranks: list[int]) -> tuple[list[str], str]:
    """With letters for the ellipses, and with the output that the equation implies if it names none."""
    left, arrow, output = equation.partition("->")
    terms = left.split(",")
    widths = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(letter for letter in string.ascii_letters if letter not in equation)[: max(widths)]
    if not arrow:
        output = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    inputs = [term.replace("...", spare[len(spare) - width :]) for term, width in zip(terms, widths, strict=True)]
    return inputs, output.replace("...", spare)


def _plain(term: _Term) -> _Term:
    """Without axes of length 1, which broadcast, and with a diagonal for each letter that repeats."""
    x, letters = term
    letters = "".join(letter for letter, size in zip(letters, x.shape, strict=True) if size != 1)
    x = x.reshaped([size for size in x.shape if size != 1])
    while twice := next((letter for letter in letters if letters.count(letter) > 1), ""):
        pair = [letters.index(twice), letters.rindex(twice)]
        others = [axis for axis in range(x.rank) if axis not in pair]
        x, size = x.transposed(others + pair), x.shape[pair[0]]
        x = take(x.reshaped([*x.shape[:-2], size * size]), np.arange(size) * (size + 1), -1)
        letters = "".join(letters[axis] for axis in others) + twice
    return x, letters


def _summed(term: _Term, needed: str) -> _Term:
    x, letters = term
    axes = [axis for axis, letter in enumerate(letters) if letter not in needed]
    return reduce_sum(x, axes=axes, keepdims=0) if axes else x, "".join(c for c in letters if c in needed)


def _contracted(first: _Term, second: _Term, needed: str, sizes: dict[str, int]) -> _Term:
    if first[0].is_constant:  # weights come second, as in a Linear layer
        first, second = second, first
    ours, theirs = ("".join(letters[axis] for axis in x.order) for x, letters in (first, second))
    batch, inner = ("".join(c for c in ours if c in theirs and (c in needed) == kept) for kept in (True, False))
    rows, columns = ("".join(c for c in own if c not in other) for own, other in ((ours, theirs), (theirs, ours)))

    def as_matrices(term: _Term, *groups: str) -> LaidOut:
        x = term[0].transposed([term[1].index(letter) for letter in "".join(groups)])
        return x.reshaped([math.prod(sizes[letter] for letter in group) for group in groups[not batch :]])

    a, b = as_matrices(first, batch, rows, inner), as_matrices(second, batch, inner, columns)
    letters = batch + rows + columns
    return (matmul if inner else multiply)(a, b).reshaped([sizes[letter] for letter in letters]), letters


def _determinant(x: LaidOut) -> LaidOut:
    """TensorFlow has it. TFLite has not, and says so when it is asked for."""
    return LaidOut.of(tf.linalg.det(x.arranged(None)))


OPS: dict[str, Callable[..., Any]] = {"Det": _determinant, "Einsum": _einsum, "Gemm": gemm, "MatMul": matmul}
