"""Lets torchvision and timm be imported without PyTorch's compiler, whose import takes as long as PyTorch's own.

torchvision takes one function from the compiler, and calls it only on a GPU. timm marks a few methods of one model
with `torch.compiler.disable`. Both now reach the compiler when they are called. Delete this once they do so themselves.
"""

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any
from unittest import mock

from .probe import source_of

_HOME, _FUNCTION = "torch._dynamo.utils", "is_compile_supported"


def needed() -> bool:
    return f"\nfrom {_HOME} import {_FUNCTION}\n" in source_of("torchvision", "ops/roi_align.py")


class _StandIn(ModuleType):
    """Steps aside at its first use. It has that function, and fetches anything else from the real module."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # the import system asks for these
            raise AttributeError(name)
        self.withdraw()
        if name == _FUNCTION:
            return lambda *args, **kwargs: getattr(importlib.import_module(_HOME), name)(*args, **kwargs)
        return getattr(importlib.import_module(_HOME), name)

    def withdraw(self) -> None:
        if sys.modules.get(_HOME) is self:
            del sys.modules[_HOME]


def _deferred(decorator: Callable[..., Any]) -> Callable[..., Any]:
    """Returns the decorator in a form that applies it to a function only at that function's first call."""

    def decorate(function: Any = None, *args: Any, **options: Any) -> Any:
        if not inspect.isfunction(function):
            return decorator(function, *args, **options)
        decorated = functools.cache(lambda: decorator(function, *args, **options))
        return functools.wraps(function)(lambda *given, **named: decorated()(*given, **named))

    return decorate


@contextlib.contextmanager
def applied() -> Iterator[None]:
    """Only the import belongs in here."""
    import torch.compiler

    sys.modules.setdefault(_HOME, stand_in := _StandIn(_HOME))
    try:
        with mock.patch.object(torch.compiler, "disable", _deferred(torch.compiler.disable)):
            yield
    finally:
        stand_in.withdraw()
