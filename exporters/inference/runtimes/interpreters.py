"""The three packages that hold a TFLite interpreter."""

import contextlib
from importlib import import_module
from types import ModuleType

from ...records.errors import InputError

PACKAGES = {"ai_edge_litert": "interpreter", "tflite_runtime": "interpreter", "tensorflow": "lite.python.interpreter"}


def find_interpreter() -> ModuleType:
    """The first that is installed. Each has `Interpreter` and `load_delegate`."""
    for package, module in PACKAGES.items():
        with contextlib.suppress(ImportError):
            return import_module(f"{package}.{module}")
    raise InputError("There is no TFLite interpreter. Install ai-edge-litert, tflite-runtime or tensorflow.")
