"""Computes with the real and the imaginary part where the dynamo exporter lacks a function for complex numbers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

# These only move the elements of their first operand.
_MOVING = {"__getitem__", "chunk", "expand", "index_select", "pad", "repeat", "select", "split", "unbind", "unsqueeze"}
# From a + bi and c + di to the two parts of the result.
_ARITHMETIC: dict[str, Callable[..., tuple[Any, Any]]] = {
    "add": lambda a, b, c, d: (a + c, b + d),
    "sub": lambda a, b, c, d: (a - c, b - d),
    "rsub": lambda a, b, c, d: (c - a, d - b),
    "mul": lambda a, b, c, d: (a * c - b * d, a * d + b * c),
}
_ARITHMETIC |= {"radd": _ARITHMETIC["add"], "rmul": _ARITHMETIC["mul"]}


def by_parts(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The function's result, or NotImplemented if it has no complex operand or needs no help."""
    if name in _MOVING and args and _is_complex(args[0]):
        return _joined(*(function(part, *args[1:], **kwargs) for part in _parts(args[0])))
    if name == "exp" and args and _is_complex(args[0]):
        real, imaginary = _parts(args[0])
        return torch.polar(real.exp(), imaginary)
    is_in_place = name.endswith("_") and not name.endswith("__")
    if (
        name.strip("_") in _ARITHMETIC
        and len(args) == 2
        and any(map(_is_complex, args))
        and not (kwargs or is_in_place)
    ):
        return _joined(*_ARITHMETIC[name.strip("_")](*_parts(args[0]), *_parts(args[1])))
    return NotImplemented


def _is_complex(x: object) -> bool:
    return x.is_complex() if isinstance(x, torch.Tensor) else isinstance(x, complex)


def _parts(x: Any) -> Sequence[Any]:
    if not isinstance(x, torch.Tensor):
        return x.real, x.imag
    return torch.view_as_real(x.resolve_conj()).unbind(-1) if x.is_complex() else (x, 0)


def _joined(real: Any, imaginary: Any) -> Any:
    if not isinstance(real, torch.Tensor):
        return tuple(map(_joined, real, imaginary))
    if not isinstance(imaginary, torch.Tensor):
        imaginary = torch.full_like(real, imaginary)
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))
