"""Measures the time and the memory that a file takes. A build, a board and `infer.py --bench` all use this code."""

import contextlib
import mmap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

WARM_UP_RUNS = 2
FEWEST_TIMED_RUNS = 7


def time_runs(run: Callable[[], object], most_runs: int, enough_seconds: float) -> dict[str, Any]:
    """Returns the median time of a run, and the range in which eight of ten runs lay."""
    for _ in range(WARM_UP_RUNS):
        run()
    seconds: list[float] = []
    while len(seconds) < most_runs and (len(seconds) < FEWEST_TIMED_RUNS or sum(seconds) < enough_seconds):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    low, median, high = np.percentile(np.array(seconds) * 1000, [10, 50, 90]).round(4).tolist()
    return {"latency_ms": median, "latency_range_ms": [low, high], "runs": len(seconds)}


def resident_bytes() -> int | None:
    """Returns how much RAM this process holds now. Only Linux tells."""
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return None


def memory_growth(before: int | None) -> int | None:
    """Returns how much RAM this process has taken since `resident_bytes` gave `before`."""
    now = resident_bytes()
    return max(now - before, 0) if now and before else None
