"""How much of this machine the job may use."""

import contextlib
import gc
import math
import os
import platform
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

# Under cgroup v2 and v1: the controller, and the files that hold a quota and its period.
_QUOTA_FILES = {"": ("cpu.max",), "cpu": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """`os.cpu_count` gives the host's, whatever taskset, a batch system or a container allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cores, *_quotas(cgroup, membership)])


def give_back_memory() -> None:
    """Collects garbage, and returns freed memory to the system. Linux's C library would keep much of it."""
    gc.collect()
    if sys.platform == "linux":
        import ctypes

        with contextlib.suppress(AttributeError):  # only glibc has it
            ctypes.CDLL(None).malloc_trim(0)


def describe_system() -> str:
    """Returns a name such as "macOS on arm64", for a message about a tool that it lacks."""
    return f"{platform.system().replace('Darwin', 'macOS')} on {platform.machine()}"


@cache
def describe_host() -> str:
    """Returns the processor's name and the number of cores, which a latency holds for."""
    name = platform.machine()
    with contextlib.suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return f"{name}, {usable_cores()} cores"


def _quotas(cgroup: Path, membership: Path) -> Iterator[int]:
    """Of our group and of each above it. A container sees its own as the root; a batch job does not."""
    groups = dict.fromkeys(_QUOTA_FILES, "")
    with contextlib.suppress(OSError, ValueError):
        for _, controllers, group in (line.split(":", 2) for line in membership.read_text().splitlines()):
            groups |= dict.fromkeys(controllers.split(","), group.lstrip("/"))
    for controller, names in _QUOTA_FILES.items():
        for folder in (own := PurePosixPath(groups[controller]), *own.parents):
            with contextlib.suppress(OSError, ValueError):  # "max" stands for no quota
                text = " ".join((cgroup / controller / folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
