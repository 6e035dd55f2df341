"""Runs the benchmark's commands, and measures each as a whole."""

import contextlib
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import astuple, dataclass
from pathlib import Path

import psutil

import edgebake

GATE_FAILED = 3
_NO_TELEMETRY = {"CI": "true", "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}  # OpenVINO's heeds the first


class Failed(Exception):
    """A command did."""


UNUSABLE = Failed, RuntimeError, ValueError  # LiteRT raises the last two for a file that it cannot run


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    peak_bytes: int  # resident, summed over the process tree and sampled five times a second

    def then(self, other: "Cost") -> "Cost":
        peak = max(self.peak_bytes, other.peak_bytes)
        return Cost(self.seconds + other.seconds, self.cpu_seconds + other.cpu_seconds, peak)


@dataclass(frozen=True)
class Entrant:
    name: str
    file: Path
    run: Callable[[], Cost]  # makes that file
    open: Callable[[], edgebake.Model]
    is_peer: bool = False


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
    seconds, cpu_seconds, peak = map(statistics.median, zip(*map(astuple, costs), strict=True))
    return Cost(seconds, cpu_seconds, int(peak))


def build(words: Sequence[str], folder: Path, allowed: Sequence[int] = (0,)) -> Cost:
    command = [sys.executable, "-m", "edgebake", "build", *words, "targets=[tflite_int8]", "cache=cache"]
    return measure(command, folder, allowed)


def environment_of(program: object) -> dict[str, str]:
    """As if its Python's environment were activated."""
    return os.environ | _NO_TELEMETRY | {"PATH": f"{Path(str(program)).parent}{os.pathsep}{os.environ['PATH']}"}


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: Sequence[object], folder: Path, allowed: Sequence[int] = (0,)) -> Cost:
    folder.mkdir(parents=True, exist_ok=True)
    log, peak = folder / "output.log", 0
    with log.open("ab") as output:
        words, variables = list(map(str, command)), environment_of(command[0])
        started, used = time.perf_counter(), _cpu_of_children()
        process = psutil.Popen(words, cwd=folder, env=variables, stdout=output, stderr=subprocess.STDOUT)
        with ThreadPoolExecutor(1) as thread:  # a wait with a timeout polls, which would show in a short run
            ended = thread.submit(lambda: (process.wait(), time.perf_counter() - started))
            while not wait([ended], 0.2).done:
                with contextlib.suppress(psutil.NoSuchProcess):
                    peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(recursive=True))))
        status, seconds = ended.result()
    if status not in allowed:
        *_, last = ["", *log.read_text(errors="replace").strip().splitlines()]
        raise Failed(f"Exit status {status}: {last[:250]} (see {log})")
    return Cost(seconds, _cpu_of_children() - used, peak)
