"""Whether a compiled model can run here."""

import ctypes
import sys
from typing import Any

from .interpreters import find_interpreter

LIBRARY = {"darwin": "libedgetpu.1.dylib", "win32": "edgetpu.dll"}.get(sys.platform, "libedgetpu.so.1")


def open_device(device: str | None = None, library: str = LIBRARY) -> tuple[Any, None] | tuple[None, str]:
    """Returns the delegate to give the interpreter, or else why there is none. `device` is such as "usb" or ":1".

    A library built for another LiteRT release can crash the process, so call this in a worker.
    """
    try:
        # LiteRT's own loader reports a missing library with a second error, from its destructor.
        ctypes.CDLL(library).tflite_plugin_create_delegate  # noqa: B018
    except OSError:
        return None, f"The Edge TPU runtime ({library}) cannot be loaded. Install libedgetpu to run on a device."
    except AttributeError:
        return None, f"{library} is not a LiteRT delegate. Install libedgetpu to run on a device."
    try:
        return find_interpreter(True).load_delegate(library, {"device": device} if device else {}), None
    except ValueError:
        return None, "No Edge TPU answered. Connect one, and check that this user may open it."
