"""Watches a module run, to find what no trace can hold, and the module that does it."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from .stand_ins import function_name

_READING = {"__bool__", "__int__", "__float__", "__index__", "__array__", "item", "tolist", "numpy"}
_LIBRARIES = str(Path(torch.__file__).parent), str(Path(__file__).parent)


@dataclass(frozen=True)
class Place:
    """A module by its path in the model, and a line of its code where that is known."""

    path: str
    kind: str
    line: str = ""

    def __str__(self) -> str:
        module = f"the module {self.path}" if self.path else "the model's own forward"
        return f"{module} ({', '.join(filter(None, (self.kind, self.line)))})"


class Watch(TorchFunctionMode):
    """Notes what the model calls inside the `with` block. It cannot see into TorchScript."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self._model, self._parts = model, _parts_of(model)
        self.functions: dict[str, Place] = {}  # where each was first called
        self.has_complex_numbers = False
        self.reads: list[tuple[Place, bytes]] = []  # where Python took a value out of a tensor, and that value
        self.draws: list[tuple[Place, str]] = []  # where a function drew random numbers, and its name

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if (name := function_name(func)) not in self.functions:
            self.functions[name] = self._here()
        before, result = torch.get_rng_state(), func(*args, **(kwargs or {}))
        self.has_complex_numbers |= isinstance(result, torch.Tensor) and result.is_complex()
        if name in _READING:
            self.reads.append((self._here(), np.asarray(result).tobytes()))
        elif not torch.equal(before, torch.get_rng_state()):
            self.draws.append((self._here(), name))
        return result

    def _here(self) -> Place:
        return _place(self._parts, traceback.walk_stack(inspect.currentframe())) or _named(self._model, "")


def place_of_error(model: torch.nn.Module, error: BaseException | None) -> Place | None:
    """The innermost module whose code was running when this error, or its cause, was raised."""
    if error is None:
        return None
    frames = reversed(list(traceback.walk_tb(error.__traceback__)))
    return place_of_error(model, error.__cause__) or _place(_parts_of(model), frames)


def place_of_op(model: torch.nn.Module, traced: torch.jit.ScriptModule, op: str) -> Place | None:
    """The first module that calls this op. `traced` is the trace of a module that holds the model as `wrapped`."""
    for node in traced.inlined_graph.nodes():
        if node.kind().partition("::")[2].strip("_") == op.strip("_"):
            return _named(model, re.sub(r"^__module(\.wrapped\.?)?", "", node.scopeName().rpartition("/")[2]))
    return None


def _parts_of(model: torch.nn.Module) -> dict[int, tuple[str, torch.nn.Module]]:
    return {id(part): (path, part) for path, part in model.named_modules()}


def _place(parts: dict[int, tuple[str, torch.nn.Module]], frames: Iterable[tuple[FrameType, int]]) -> Place | None:
    """`frames` start with the innermost. The file's folder is left out, since the text may end up in an artifact."""
    line = ""
    for frame, number in frames:
        if not line and not frame.f_code.co_filename.startswith(_LIBRARIES):
            line = f"{Path(frame.f_code.co_filename).name} line {number}"
        if found := parts.get(id(frame.f_locals.get("self"))):
            return Place(found[0], type(found[1]).__name__, line)
    return None


def _named(model: torch.nn.Module, path: str) -> Place:
    module = dict(model.named_modules(remove_duplicate=False)).get(path, model)
    return Place(path, getattr(module, "original_name", type(module).__name__))
