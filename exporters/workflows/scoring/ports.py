"""Which of a file's tensors may stand for one of the original's, going by names and shapes alone."""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ...records.contract import Tensor
from ...records.errors import InputError, suggest
from .stages import Port

Axes = tuple[int, ...]  # the file's tensor is the original's, transposed by this
_MOST_AXES = 5


def listed(tensors: Iterable[Tensor | Port]) -> str:
    pairs = ((t.names[0], t.tensor.shape) if isinstance(t, Port) else (t.name, t.shape) for t in tensors)
    return ", ".join(f"{name} {shape}" for name, shape in pairs)


def paired_by_name(tensors: list[Tensor], ports: list[Port], stated: dict[str, str], key: str) -> dict[int, int]:
    """Returns the file's position for each of the original's tensors that the recipe or the file names."""
    ours, pairs = [tensor.name for tensor in tensors], dict[int, int]()
    theirs = {name: position for position, port in enumerate(ports) for name in port.names}
    for name, other in stated.items():
        if name not in ours:
            raise InputError(f"{key}: the original has no '{name}'. {suggest(name, ours)}")
        if other not in theirs:
            raise InputError(f"{key}: the file has no '{other}'. {suggest(other, theirs)}")
        if theirs[other] in pairs.values():
            raise InputError(f"{key} names '{other}' twice. Give each tensor one of its own.")
        pairs[ours.index(name)] = theirs[other]
    for position, tensor in enumerate(tensors):
        same = {at for name, at in theirs.items() if name == tensor.name}
        same = same or {at for name, at in theirs.items() if _bare(name) == _bare(tensor.name)}
        is_free = position not in pairs and len(same) == 1 and not same & set(pairs.values())
        if is_free and layouts(tensor, ports[min(same)].tensor.shape):
            pairs[position] = min(same)
    return pairs


def _bare(name: str) -> str:
    """Strips what TensorFlow's converter adds to a name or changes in it."""
    return re.sub(r"[\W_]+", "_", re.sub(r"^serving_default_|:0$", "", name)).strip("_").lower()


def layouts(tensor: Tensor, shape: Sequence[int], transposed: bool | None = None) -> list[Axes]:
    """Returns the usual orders of axes that give this shape: the same, channels last, and channels first.

    Height and width never change places. Axes of size 1 may come and go only if nothing else fits.
    """
    rank = len(shape)
    orders = [tuple(range(rank))]
    orders += [(0, *range(2, rank), 1)] * (rank > 2 and tensor.layout != "NHWC")
    orders += [(0, rank - 1, *range(1, rank - 1))] * (rank > 2 and tensor.layout != "NCHW")
    found = _fitting(tensor.shape, shape, orders)
    if not found and not tensor.varies:
        long = [size for size in tensor.shape if size != 1]
        found = [axes for axes in orders if [size for size in in_source_order(shape, axes) if size != 1] == long]
    found = _distinct(found, shape)
    if transposed is not None and len(found) > 1:
        return [axes for axes in found if (axes != orders[0]) == transposed] or found
    return found


def unusual_layouts(tensor: Tensor, shape: Sequence[int]) -> list[Axes]:
    """Returns every order of axes that gives this shape. Converters leave the outputs of reshapes in odd ones."""
    orders = itertools.permutations(range(len(shape))) if len(shape) <= _MOST_AXES else []
    return _distinct(_fitting(tensor.shape, shape, orders), shape)


def in_source_order(shape: Sequence[int], axes: Axes) -> list[int]:
    return [shape[axes.index(axis)] for axis in range(len(axes))]


def _fitting(source: Sequence[int], shape: Sequence[int], orders: Iterable[Axes]) -> list[Axes]:
    if len(source) != len(shape):
        return []
    return [
        axes for axes in orders if all(-1 in (source[a], n) or source[a] == n for a, n in zip(axes, shape, strict=True))
    ]


def _distinct(orders: list[Axes], shape: Sequence[int]) -> list[Axes]:
    """Drops the orders that differ from an earlier one only in where axes of size 1 go."""
    found: dict[Axes, Axes] = {}
    for axes in orders:
        long = [axis for axis, size in zip(axes, shape, strict=True) if size != 1]
        found.setdefault(tuple(sorted(long).index(axis) for axis in long), axes)
    return list(found.values())


def is_transposed(axes: Sequence[int] | None) -> bool:
    return list(axes or []) != sorted(axes or [])


def as_in_file(tensor: Tensor, port: Port, axes: Axes) -> Tensor:
    """Returns the original's tensor as the file has it, with the file's name, order of axes and number type."""
    own = port.tensor
    if _fitting(tensor.shape, own.shape, [axes]):
        found = replace(tensor, shape=[tensor.shape[axis] for axis in axes])
    else:  # it has other axes of size 1, so what is known about the original's axes does not hold
        found = Tensor(tensor.name, own.shape)
    found.layout = "".join(found.layout[axis] for axis in axes) if found.layout else None
    found.permutation = list(axes) if is_transposed(axes) else None
    found.node, found.dtype = None if own.name == tensor.name else own.name, own.dtype
    if own.dtype != tensor.dtype:  # otherwise the original takes or gives the very integers
        found.scale, found.zero_point = own.scale, own.zero_point
    return found


def described(tensor: Tensor) -> list[str]:
    """Returns how a tensor of the file differs from the original's, as phrases."""
    phrases = [f"is {tensor.layout}" if tensor.layout else f"has its axes in the order {tensor.permutation}"]
    stored = f"is {tensor.dtype} with the scale {tensor.scale or 0:.4g} and the zero point {tensor.zero_point}"
    return phrases * bool(tensor.permutation) + [stored] * bool(tensor.scale)
