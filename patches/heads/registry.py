"""Which patch applies to which head."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class HeadRequest:
    form: str  # "normalized" or "raw"
    size: tuple[int, int] | None  # the input's height and width
    per_stride: bool = False
    avoid_classes: tuple[int, ...] = ()  # add a class that never fires if there are this many


@dataclass
class Replacement:
    module: Any  # takes the head's inputs
    output_names: list[str] | None = None  # None: the original's
    # How the model's outputs turn back into the original's. None: they already are the same.
    restore: dict[str, Any] | None = None
    coordinates: str | None = None
    # What each new output holds, where quantization can use it: "logit" goes through a sigmoid on the host.
    kinds: dict[str, str] = field(default_factory=dict)


HeadPatch = Callable[[Any, HeadRequest], Any]
_patches: list[tuple[str, str, HeadPatch]] = []


def register_head(head: type | str, form: str = "normalized") -> Callable[[HeadPatch], HeadPatch]:
    """Registers `patch(head, request) -> Replacement | Module` for modules of this class, or of this class name.

    The head is a copy, and may be changed. The latest registration wins.
    """

    def register(patch: HeadPatch) -> HeadPatch:
        _patches.append((head if isinstance(head, str) else head.__name__, form, patch))
        return patch

    return register


@contextlib.contextmanager
def temporary_registrations() -> Iterator[None]:
    before = list(_patches)
    try:
        yield
    finally:
        _patches[:] = before


def patch_head(model: Any, request: HeadRequest) -> tuple[Any, Replacement | None]:
    """Replaces, in place, the last module that has a patch. Returns the model, which may itself be that module."""
    for path, module in reversed(list(model.named_modules())):
        matching = [patch for name, form, patch in _patches if (name, form) == (type(module).__name__, request.form)]
        if not matching:
            continue
        result = matching[-1](module, request)
        replacement = result if isinstance(result, Replacement) else Replacement(result)
        # A parent may keep routing information on its children.
        for name, value in vars(module).items():
            if not name.startswith("_") and not hasattr(replacement.module, name):
                setattr(replacement.module, name, value)
        if not path:
            return replacement.module, replacement
        parent, _, name = path.rpartition(".")
        setattr(model.get_submodule(parent), name, replacement.module)
        return model, replacement
    return model, None
