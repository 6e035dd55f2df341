"""How much of this machine the job may use."""

import math
import os
from pathlib import Path

# A container's quota and its period, under cgroup v2 and v1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """`os.cpu_count` gives the host's, whatever taskset, a batch system or a container allows."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        try:
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in names).split())
        except (OSError, ValueError):  # "max" stands for no quota
            continue
        return min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores
