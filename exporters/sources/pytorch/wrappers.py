"""Removes the wrappers that training puts around a module: DataParallel, DDP, AveragedModel and torch.compile."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim.swa_utils import AveragedModel

_HOLDERS = torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel, AveragedModel


class PassThrough(torch.nn.Module):
    """Takes the place of a wrapper inside a model, whose code may still reach for `.module`."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """Returns the module inside the outer wrappers. Nothing is changed."""
    inner = module.module if _only_holds(module) else dict(module.named_children()).get("_orig_mod")
    return module if inner is None else unwrapped(inner)


def unwrap_parts(module: torch.nn.Module) -> None:
    """Removes the wrappers around the module's parts, in place."""
    if isinstance(module, torch.jit.ScriptModule):
        return
    if hasattr(forward := vars(module).get("forward"), "get_compiler_config"):  # model.forward = torch.compile(…)
        module.forward = forward.__wrapped__
    for name, part in named_parts(module):
        if (inner := unwrapped(part)) is not part:
            setattr(module, name, PassThrough(inner) if _only_holds(part) else inner)
        unwrap_parts(inner)


def named_parts(module: torch.nn.Module) -> list[tuple[str, torch.nn.Module]]:
    """The module's children. Unlike `named_children`, it lists a shared one under each of its names."""
    return [(name, part) for name, part in module.named_modules(remove_duplicate=False) if name and "." not in name]


def key_in(module: torch.nn.Module, key: str) -> str:
    """Spells a checkpoint's key as this module does, whichever of the two had wrappers."""
    words: list[str] = []
    part: object = module
    for word in key.split("."):
        if isinstance(part, PassThrough) and word != "module":
            words, part = [*words, "module"], part.module
        if word != "module" or part is None or hasattr(part, word):
            words, part = [*words, word], getattr(part, word, None)
    return ".".join(words)


@contextlib.contextmanager
def compilation(stance: str) -> Iterator[None]:
    """With "force_eager", compiled functions run as plain Python, which needs neither time nor a C++ compiler."""
    # If the compiler was never imported, then nothing is compiled, and importing it would take seconds.
    with torch.compiler.set_stance(stance) if "torch._dynamo" in sys.modules else contextlib.nullcontext():
        yield


def _only_holds(module: torch.nn.Module) -> bool:
    """A subclass with a `forward` of its own may compute something else than the module inside it."""
    return any(type(module).forward is kind.forward for kind in _HOLDERS if isinstance(module, kind))
