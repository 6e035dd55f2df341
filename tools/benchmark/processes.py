"""Runs the benchmark's commands, and measures each as a whole."""

import contextlib
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_bytes: int  # resident, summed over the process tree and sampled five times a second


@dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    repeats: int

    @property
    def round(self) -> Path:
        return self.work / "round"

    def rounds(self) -> Iterator[int]:
        """Each starts with nothing in `round`."""
        for number in range(self.repeats):
            shutil.rmtree(self.round, ignore_errors=True)
            yield number

    @property
    def pose_weights(self) -> Path:
        return self.data / "models/yolo11n-pose.pt"

    def pose_job(self, size: int) -> list[str]:
        data = f"calibration.path={self.data / 'coco/calibration'}"
        return ["model=ultralytics", f"model.weights={self.pose_weights}", f"input.size=[{size},{size}]", data]


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(statistics.median(c.seconds for c in costs), int(statistics.median(c.peak_bytes for c in costs)))


def build(words: Sequence[str], folder: Path, allowed: Sequence[int] = (0,)) -> Cost:
    command = [sys.executable, "-m", "edgebake", "build", *words, "targets=[tflite_int8]", "cache=cache"]
    return measure(command, folder, allowed)


def measure(command: Sequence[object], folder: Path, allowed: Sequence[int] = (0,)) -> Cost:
    folder.mkdir(parents=True, exist_ok=True)
    log, peak = folder / "output.log", 0
    with log.open("ab") as output:
        started = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), cwd=folder, stdout=output, stderr=subprocess.STDOUT)
        while True:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
            with contextlib.suppress(psutil.TimeoutExpired):
                status = process.wait(0.2)
                break
        seconds = time.perf_counter() - started
    if status not in allowed:
        raise SystemExit(f"{command[0]} exited with status {status}. See {log}.")
    return Cost(seconds, peak)
