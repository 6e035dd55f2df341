"""make for edge models: cached, verified ONNX, SavedModel, frozen PB and TFLite from one recipe."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# ONNX Runtime starts its telemetry as it is imported, which is before its own call could turn that off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from .inference.model import Model, load
    from .patches.heads.registry import HeadRequest, Replacement, register_head
    from .records.errors import EdgebakeError, InputError, StageError
    from .workflows.api import build, plan, score, sweep, tune
    from .workflows.building import BuildResult
    from .workflows.explaining import explain
    from .workflows.release.diffing import diff
    from .workflows.release.releasing import make_release
    from .workflows.release.verifying import verify

__all__ = [
    "BuildResult",
    "EdgebakeError",
    "HeadRequest",
    "InputError",
    "Model",
    "Replacement",
    "StageError",
    "build",
    "diff",
    "explain",
    "load",
    "make_release",
    "plan",
    "register_head",
    "score",
    "sweep",
    "tune",
    "verify",
]

# Imported on first use: running a model needs no Hydra, and a build with nothing to do needs no NumPy.
_HOMES = {
    "workflows.api": ("build", "plan", "score", "sweep", "tune"),
    "workflows.building": ("BuildResult",),
    "records.errors": ("EdgebakeError", "InputError", "StageError"),
    "workflows.explaining": ("explain",),
    "inference.model": ("Model", "load"),
    "patches.heads.registry": ("HeadRequest", "Replacement", "register_head"),
    "workflows.release.diffing": ("diff",),
    "workflows.release.releasing": ("make_release",),
    "workflows.release.verifying": ("verify",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"edgebake.{module}"), name)
    raise AttributeError(f"module 'edgebake' has no attribute '{name}'")
