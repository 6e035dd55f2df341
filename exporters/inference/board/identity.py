"""What a board says about itself. This code runs on the board, and so has to run on Python 3.7."""

import contextlib
import hashlib
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_CPU_SETTINGS = "/sys/devices/system/cpu/cpu0/cpufreq/"
# What tells two boards apart, and what sets the speed of one.
_HARDWARE_FILES = (
    *("/etc/machine-id", "/proc/device-tree/model", "/proc/device-tree/serial-number"),
    *(_CPU_SETTINGS + "scaling_governor", _CPU_SETTINGS + "scaling_max_freq"),
)
_RUNTIME_VARIABLES = ("PYTHON", "LD_", "TF_", "TFLITE_", "LITERT_", "XNN", "OMP_")


def system_text(path: str) -> str:
    """Returns the text of one of Linux's files, or nothing where there is none."""
    with contextlib.suppress(OSError):
        return Path(path).read_text("utf-8", "replace").strip("\0\n ")
    return ""


def board_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def board_name() -> str:
    """Returns the kind of board, or else of its processor. It is published, so it is not the host name."""
    processors = re.findall(r"(?m)^(?:Model|model name|Hardware)\s*:\s*(.+)", system_text("/proc/cpuinfo"))
    kind = system_text("/proc/device-tree/model") or (processors[-1] if processors else platform.system())
    return f"{kind} ({platform.machine()}, {board_cores()} core{'s' * (board_cores() > 1)})"


def board_fingerprint() -> str:
    """Returns a digest that changes with the machine, and with any code that this process has loaded."""
    processor = re.sub(r"(?im)^(cpu MHz|bogomips).*", "", system_text("/proc/cpuinfo"))  # these two keep changing
    variables = sorted(item for item in os.environ.items() if item[0].startswith(_RUNTIME_VARIABLES))
    machine = platform.node(), platform.release(), processor, board_cores(), [*map(system_text, _HARDWARE_FILES)]
    return hashlib.sha256(ascii([machine, sys.version, variables, sorted(_loaded_files())]).encode()).hexdigest()


def _loaded_files() -> Iterator[tuple[str, int, int]]:
    """Yields each module and shared library with its size and time. Reading them all would be slow on a memory card."""
    modules = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    libraries = re.findall(r"(?m) (/.*\.so[.\d]*)$", system_text("/proc/self/maps"))
    for path in {path for path in modules + libraries if isinstance(path, str)}:
        with contextlib.suppress(OSError):
            status = Path(path).stat()
            yield path, status.st_size, status.st_mtime_ns
