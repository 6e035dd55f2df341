"""Keeps importing torchvision, as timm does too, from importing PyTorch's compiler, which takes as long as PyTorch.

torchvision takes one function from the compiler, and calls it only on a GPU. Delete this once it imports that late.
"""

import contextlib
import importlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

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


@contextlib.contextmanager
def applied() -> Iterator[None]:
    """Only the import belongs in here."""
    sys.modules.setdefault(_HOME, stand_in := _StandIn(_HOME))
    try:
        yield
    finally:
        stand_in.withdraw()
