"""Whole-process cost of a command."""

import contextlib
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int  # resident, summed over the process tree and sampled five times a second


def measure(command: Sequence[object], folder: Path, environment: Mapping[str, str] | None = None) -> Cost:
    folder.mkdir(parents=True, exist_ok=True)
    log, peak = folder / "output.log", 0
    with log.open("ab") as output:
        started = time.perf_counter()
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT
        )
        while True:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
            with contextlib.suppress(psutil.TimeoutExpired):
                status = process.wait(0.2)
                break
        seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"{command[0]} exited with status {status}. See {log}.")
    return Cost(seconds, peak)
