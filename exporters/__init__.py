"""make for edge models: cached, verified ONNX, SavedModel, frozen PB and TFLite from one recipe."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from edgebake.api import build, plan, sweep, tune
    from edgebake.building import BuildResult
    from edgebake.errors import EdgebakeError, InputError, StageError
    from edgebake.explaining import explain
    from edgebake.model import Model, load
    from edgebake.patches.heads.registry import HeadRequest, Replacement, register_head
    from edgebake.release.releasing import make_release
    from edgebake.release.verifying import verify

__all__ = [
    "BuildResult",
    "EdgebakeError",
    "HeadRequest",
    "InputError",
    "Model",
    "Replacement",
    "StageError",
    "build",
    "explain",
    "load",
    "make_release",
    "plan",
    "register_head",
    "sweep",
    "tune",
    "verify",
]

# Imported on first use: running a model needs no Hydra, and a build with nothing to do needs no NumPy.
_HOMES = {
    "api": ("build", "plan", "sweep", "tune"),
    "building": ("BuildResult",),
    "errors": ("EdgebakeError", "InputError", "StageError"),
    "explaining": ("explain",),
    "model": ("Model", "load"),
    "patches.heads.registry": ("HeadRequest", "Replacement", "register_head"),
    "release.releasing": ("make_release",),
    "release.verifying": ("verify",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"edgebake.{module}"), name)
    raise AttributeError(f"module 'edgebake' has no attribute '{name}'")
