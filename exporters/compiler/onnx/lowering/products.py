"""Matrix products. Keyword arguments are ONNX's attributes."""

import math
import string

import numpy as np
from flatbuffers import flexbuffers

from ...ir import ops
from .movement import take
from .reductions import summed
from .tensors import LaidOut, Step, builder, emit

_Term = tuple[LaidOut, str]  # an operand of an Einsum, and a letter for each of its axes


def matmul(a: LaidOut, b: LaidOut) -> LaidOut:
    """ONNX's MatMul. With a constant matrix it is a dense layer."""
    if not a.is_float:  # TFLite multiplies matrices of floats only
        return matmul(a.cast(np.float32), b.cast(np.float32)).cast(a.dtype)
    if b.rank == 1:
        return matmul(a, b.with_unit_axis(1)).at(-1, 0)
    if a.rank == 1:
        return matmul(a.with_unit_axis(0), b).at(-2, 0)
    rank, matrix = max(a.rank, b.rank), b.shape[-2:]
    if b.is_constant and b.size == math.prod(matrix):  # only the summed axis has to move
        a = a.with_rank(rank).with_last(-1)
        return a.like(ops.FullyConnected([a.value, b.reshaped(matrix).read([1, 0])], keep_num_dims=rank > 2))
    if rank > 5 or b.rank == 2 < a.rank:  # more axes than the kernel takes, or than it needs
        batch = string.ascii_uppercase[: rank - 2]
        left, right = (batch[rank - x.rank :] for x in (a, b))
        return _einsum(a, b, equation=f"{left}ik,{right}kj->{batch}ij".encode())
    # XNNPACK gives wrong values if one TRANSPOSE feeds both operands, unless the second is marked as transposed.
    is_swapped = b.order[-1] == b.rank - 2 or a.data is b.data
    order = [*range(b.rank - 2), b.rank - 1, b.rank - 2] if is_swapped else None
    return emit(ops.BatchMatMul([a.read(), b.read(order)], adj_y=is_swapped))


def gemm(
    a: LaidOut, b: LaidOut, c: LaidOut | None = None, *, alpha: float = 1, beta: float = 1, **flags: int
) -> LaidOut:
    """ONNX's Gemm."""
    a, b = (t.transposed([1, 0]) if flags.get(flag) else t for t, flag in ((a, "transA"), (b, "transB")))
    product = matmul(a, b) * alpha
    return product + c * beta if c and beta else product


def _einsum(*operands: LaidOut, equation: bytes) -> LaidOut:
    inputs, output = _spelled_out(equation.decode().replace(" ", ""), [x.rank for x in operands])
    sizes: dict[str, int] = {}
    for x, letters in zip(operands, inputs, strict=True):
        sizes |= {c: sizes.get(c, 1) if size == 1 else size for c, size in zip(letters, x.shape, strict=True)}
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
    return summed(x, axes, False), "".join(c for c in letters if c in needed)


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
    return (matmul(a, b) if inner else a * b).reshaped([sizes[letter] for letter in letters]), letters


def _determinant(x: LaidOut) -> LaidOut:
    """TFLite has no builtin. A Flex op's options are the name of TensorFlow's op, and its NodeDef with T=float."""
    name = "MatrixDeterminant"
    node_def = f"\x12{chr(len(name))}{name}\x1a\x00\x2a\x07\x0a\x01T\x12\x02\x30\x01"
    options = bytes(flexbuffers.Dumps([name, node_def]))
    op = ops.Opaque([x.read()], code=f"Flex{name}", is_custom=True, custom_options=options)
    return LaidOut.of(builder().add(op, builder().value(x.shape[:-2], "float32")))


OPS: dict[str, Step] = {"Det": _determinant, "Einsum": _einsum, "Gemm": gemm, "MatMul": matmul}
