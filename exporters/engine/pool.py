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
from typing import Any

from edgebake.engine.graph import WorkerKind

_ENVIRONMENT = {
    "PYTHONHASHSEED": "0",  # converters iterate over sets, and their output must not vary
    "TF_CPP_MIN_LOG_LEVEL": "2",
    "TF_USE_LEGACY_KERAS": "1",
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}


class Worker:
    def __init__(self, kind: WorkerKind, preload: Iterable[str] = ()) -> None:
        self.kind = kind
        self.busy = False
        # -P keeps the user's folder, with whatever modules it holds, off the import path.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "edgebake.engine.worker", *preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | _ENVIRONMENT,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._requests, self.replies = self._process.stdin, self._process.stdout

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: dict[str, Any]) -> None:
        self.busy = True
        with contextlib.suppress(BrokenPipeError):  # its death shows when the reply is read
            self._requests.write(json.dumps(request | {"cwd": str(Path.cwd())}).encode() + b"\n")
            self._requests.flush()

    def receive(self) -> dict[str, Any]:
        self.busy = False
        if line := self.replies.readline():
            return json.loads(line)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.stop()
        status = self._process.returncode
        how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        hint = " The machine may have run out of memory." if status == -signal.SIGKILL else ""
        return {"error": f"Its worker process {how}.{hint}", "bad_input": False}

    def stop(self) -> None:
        if self.replies.closed:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        for pipe in (self._requests, self.replies):
            with contextlib.suppress(OSError):
                pipe.close()
        self.busy = False


class Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._workers: list[Worker] = []

    def warm(self, kind: WorkerKind, preload: Iterable[str]) -> None:
        """Starts a worker ahead of need, so that its imports overlap other work."""
        if not any(worker.kind == kind for worker in self._workers):
            self._workers.append(Worker(kind, preload))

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

    def finished(self, timeout: float) -> list[Worker]:
        with selectors.DefaultSelector() as selector:
            for worker in self._workers:
                if worker.busy:
                    selector.register(worker.replies, selectors.EVENT_READ, worker)
            return [key.data for key, _ in selector.select(timeout)]

    def keep_only(self, kinds: set[WorkerKind]) -> None:
        """Gives back the memory of frameworks that no remaining stage needs."""
        self._stop([worker for worker in self._workers if worker.kind not in kinds and not worker.busy])

    def close(self) -> None:
        self._stop(list(self._workers))

    def _stop(self, workers: list[Worker]) -> None:
        for worker in workers:
            worker.stop()
            self._workers.remove(worker)
