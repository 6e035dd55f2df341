"""Warm worker processes."""

import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec

from ..records.files import plain
from ..records.machine import usable_cores
from ..records.stage import Request, StageResult
from .stage import WorkerKind

_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # converters iterate over sets, and their output must not vary
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_USE_LEGACY_KERAS": "1",
    "KERAS_BACKEND": "tensorflow",  # whichever the user trains with
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # or macOS aborts a fork that looks up its proxies
}
# Models are copied whole many times, and the first touch of each small page is slow, most of all in a virtual machine.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ORT_INTRA_OP_NUM_THREADS", "EDGEBAKE_STAGE_THREADS")
_TENSORFLOW_THREAD_COUNTS = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")  # it knows of affinity, not of quotas
# Leads a worker's process group, and ends all of it once our end of its input closes, as it does however we die.
_GUARD = ("/bin/sh", "-c", "read line; kill -KILL 0")
REQUEST = "request.json"


def thread_limits(*, is_alone: bool = False) -> dict[str, str]:
    """Stages run side by side, and libraries that each spin on every core slow one another down."""
    cores = usable_cores()
    counts = dict.fromkeys(_THREAD_COUNTS, cores if is_alone else max(1, cores // 2)) | dict.fromkeys(
        _TENSORFLOW_THREAD_COUNTS, cores
    )
    return {name: os.environ.get(name, str(count)) for name, count in counts.items()}


def worker_environment(*, is_alone: bool = False) -> dict[str, str]:
    return _HUGE_PAGES | os.environ | thread_limits(is_alone=is_alone) | _ENVIRONMENT


class Worker:
    def __init__(self, kind: WorkerKind, preload: Iterable[str] = (), *, is_alone: bool = False) -> None:
        self.kind = kind
        self.busy = False
        self.knows: set[str] = set()  # the stages whose imports it has been asked for
        quiet = subprocess.DEVNULL
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0)
        # -P keeps the user's folder, with whatever modules it holds, off the import path.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "edgebake.engine.worker", kind, *preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=quiet,
            env=worker_environment(is_alone=is_alone),
            process_group=self._guard.pid,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self.replies = self._process.stdin, self._process.stdout

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: Request) -> None:
        """The request goes by file: a pipe would block us on a worker that is still importing."""
        Path(request.workspace, REQUEST).write_text(json.dumps(plain(request)))
        self.busy = True
        self._tell(f"{request.workspace}/{REQUEST}")

    def prepare(self, function: str) -> None:
        """It imports what that stage needs, and does not reply."""
        self.knows.add(function)
        self._tell([function])

    def _tell(self, order: str | list[str]) -> None:
        with contextlib.suppress(BrokenPipeError):  # its death shows when a reply is read
            self._requests.write(json.dumps(order).encode() + b"\n")
            self._requests.flush()

    def receive(self) -> StageResult:
        self.busy = False
        if not self.alive:
            self._kill_group()  # a child of its own could hold the pipe open
        if (line := self.replies.readline()).endswith(b"\n"):
            result = msgspec.convert(json.loads(line), StageResult)
            if result.trace.ran_users_code and self.kind != "isolated":  # whatever it patched must reach no other stage
                self.stop()
            return result
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.stop()
        status = self._process.returncode
        names = {-member.value: member.name for member in signal.Signals}
        how = f"was killed by {names[status]}" if status in names else f"exited with status {status}"
        hint = " The machine may have run out of memory." if status == -signal.SIGKILL else ""
        return StageResult(f"Its worker process {how}.{hint}", lost=True)

    def stop(self) -> None:
        if self.replies.closed:
            return
        self._kill_group()
        self._process.kill()  # in case a stage took it out of the group
        self._process.wait()
        self._guard.communicate()
        for pipe in (self._requests, self.replies):
            with contextlib.suppress(OSError):
                pipe.close()
        self.busy = False

    def _kill_group(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._guard.pid, signal.SIGKILL)


class Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._workers: list[Worker] = []

    def warm(self, kind: WorkerKind, preload: Iterable[str]) -> None:
        """Starts a worker ahead of need, so that its imports overlap other work."""
        if not any(worker.kind == kind for worker in self._workers):
            self._workers.append(Worker(kind, preload))

    def prepare(self, kind: WorkerKind, functions: Iterable[str]) -> None:
        """While a core is free, the worker that is next in line imports for the stages to come."""
        idle = next((worker for worker in self._workers if worker.kind == kind and not worker.busy), None)
        if idle and idle.alive and sum(worker.busy for worker in self._workers) < self._size:
            for function in set(functions) - idle.knows:
                idle.prepare(function)

    def take(self, kind: WorkerKind) -> Worker | None:
        """None if the stage has to wait."""
        self._stop([worker for worker in self._workers if not worker.busy and not worker.alive])
        if sum(worker.busy for worker in self._workers) >= self._size:
            return None
        same = [worker for worker in self._workers if worker.kind == kind]
        if idle := next((worker for worker in same if not worker.busy), None):
            return idle
        # Another framework process costs seconds and a gigabyte, which only pays on a larger machine.
        if kind != "plain" and len(same) >= max(1, self._size // 4):
            return None
        self._workers.append(Worker(kind))
        return self._workers[-1]

    def take_alone(self, kind: WorkerKind) -> Worker:
        """A new one that has every core, once the others have given back their memory."""
        self._stop(list(self._workers))
        self._workers.append(Worker(kind, is_alone=True))
        return self._workers[-1]

    def finished(self, timeout: float) -> list[Worker]:
        with selectors.DefaultSelector() as selector:
            for worker in self._workers:
                if worker.busy:
                    selector.register(worker.replies, selectors.EVENT_READ, worker)
            replied = [key.data for key, _ in selector.select(timeout)]
        return [worker for worker in self._workers if worker in replied or (worker.busy and not worker.alive)]

    def keep_only(self, kinds: set[WorkerKind]) -> None:
        """Gives back the memory of frameworks that no remaining stage needs."""
        self._stop([worker for worker in self._workers if worker.kind not in kinds and not worker.busy])

    def close(self) -> None:
        self._stop(list(self._workers))

    def _stop(self, workers: list[Worker]) -> None:
        for worker in workers:
            worker.stop()
            self._workers.remove(worker)
