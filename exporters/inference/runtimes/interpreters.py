"""The three packages that hold a TFLite interpreter."""

import contextlib
import sys
from importlib import import_module
from types import ModuleType

from ...records.errors import InputError

PACKAGES = {"ai_edge_litert": "interpreter", "tflite_runtime": "interpreter", "tensorflow": "lite.python.interpreter"}


def find_interpreter(for_edgetpu: bool = False) -> ModuleType:
    """Returns the first that is installed. Each has `Interpreter` and `load_delegate`.

    libedgetpu works only with the release that it was built against, and that is tflite_runtime where it is installed.
    """
    for package in ("tflite_runtime", *PACKAGES) if for_edgetpu else PACKAGES:
        with contextlib.suppress(ImportError):
            return import_module(f"{package}.{PACKAGES[package]}")
    raise InputError("There is no TFLite interpreter. Install ai-edge-litert, tflite-runtime or tensorflow.")


def describe_interpreter(for_edgetpu: bool = False) -> dict[str, str]:
    """Returns the name and the version of the package that `find_interpreter` takes."""
    package = find_interpreter(for_edgetpu).__name__.partition(".")[0]
    return {"name": package.replace("_", "-"), "version": sys.modules[package].__version__}
