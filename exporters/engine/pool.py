"""Warm worker processes."""

import contextlib
import itertools
import json
import os
import queue
import subprocess
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from ..records.files import plain
from ..records.machine import usable_cores
from ..records.processes import ProcessTree, signal_name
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
}
# Models are copied whole many times, and the first touch of each small page is slow, most of all in a virtual machine.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "ORT_INTRA_OP_NUM_THREADS", "EDGEBAKE_STAGE_THREADS")
_TENSORFLOW_THREAD_COUNTS = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")  # it knows of affinity, not of quotas
# Windows has no fork, and the system libraries of macOS may crash in one. There an isolated worker serves one stage.
CAN_FORK = sys.platform == "linux"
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
    def __init__(
        self,
        kind: WorkerKind,
        preload: Iterable[str] = (),
        *,
        is_alone: bool = False,
        on_reply: Callable[[], None] = lambda: None,
    ) -> None:
        """`on_reply` is called, in another thread, whenever a reply arrives or the process ends."""
        self.kind = kind
        self.busy = False
        self.knows: set[str] = set()  # the stages that it has run, or has been asked to import for
        self._forks = kind == "isolated" and CAN_FORK
        # -P keeps the user's folder, with whatever modules it holds, off the import path.
        self._tree = ProcessTree(
            [sys.executable, "-P", "-u", "-m", "edgebake.engine.worker", "fork" if self._forks else kind, *preload],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=worker_environment(is_alone=is_alone),
        )
        self._process, self._replies = self._tree.process, queue.SimpleQueue[bytes]()
        assert self._process.stdin
        self._requests = self._process.stdin
        threading.Thread(target=self._listen, args=[on_reply], daemon=True).start()

    def _listen(self, on_reply: Callable[[], None]) -> None:
        """Queues each reply, and an empty one at the end. It takes a thread, since Windows cannot select on pipes."""
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in itertools.chain(lines, [b""]):
                self._replies.put(line)
                on_reply()

    @property
    def has_finished(self) -> bool:
        return self.busy and not (self._replies.empty() and self.alive)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, request: Request) -> None:
        """The request goes by file: a pipe would block us on a worker that is still importing."""
        Path(request.workspace, REQUEST).write_text(json.dumps(plain(request)))
        self.busy = True
        self.knows.add(request.function)
        self._tell(f"{request.workspace}/{REQUEST}")

    def prepare(self, function: str) -> None:
        """It imports what that stage needs, and does not reply."""
        self.knows.add(function)
        self._tell([function])

    def _tell(self, order: str | list[str]) -> None:
        with contextlib.suppress(OSError):  # its death shows when a reply is read
            self._requests.write(json.dumps(order).encode() + b"\n")
            self._requests.flush()

    def receive(self) -> StageResult:
        self.busy = False
        if not self.alive:
            self._tree.kill()  # a child of its own could hold the pipe open
        if (line := self._replies.get()).endswith(b"\n"):
            result = msgspec.convert(json.loads(line), StageResult)
            # Whatever the user's code patched must reach no other stage.
            if (result.trace.ran_users_code or self.kind == "isolated") and not self._forks:
                self.stop()
            return result
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.stop()
        status = self._process.returncode
        how = f"was killed by {killer}" if (killer := signal_name(status)) else f"exited with status {status}"
        hint = " The machine may have run out of memory. Try workers=1." if killer == "SIGKILL" else ""
        return StageResult(f"Its worker process {how}.{hint}", lost=True)

    def stop(self) -> None:
        self._tree.kill()
        with contextlib.suppress(OSError):
            self._requests.close()
        self.busy = False


class Pool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._workers: list[Worker] = []
        self._has_news = threading.Event()

    def _add(self, kind: WorkerKind, preload: Iterable[str] = (), *, is_alone: bool = False) -> Worker:
        self._workers.append(Worker(kind, preload, is_alone=is_alone, on_reply=self._has_news.set))
        return self._workers[-1]

    def warm(self, kind: WorkerKind, preload: Iterable[str]) -> None:
        """Starts a worker ahead of need, so that its imports overlap other work."""
        if not any(worker.kind == kind for worker in self._workers):
            self._add(kind, preload)

    def prepare(self, kind: WorkerKind, functions: Iterable[str]) -> None:
        """While a core is free, an idle worker imports for these stages to come. One is started if there is none.

        A stage that is named twice will run in two workers, so both import for it.
        """
        same = [worker for worker in self._workers if worker.kind == kind and worker.alive]
        wanted = Counter(functions).items()
        unknown = [name for name, count in wanted if sum(name in w.knows for w in same) < min(count, self._size)]
        if unknown and sum(worker.busy for worker in self._workers) < self._size:
            idle = next((worker for worker in same if not worker.busy), None) or self._add(kind)
            for function in (name for name in unknown if name not in idle.knows):
                idle.prepare(function)

    def take(self, kind: WorkerKind, function: str = "") -> Worker | None:
        """Returns a worker, if possible one that has imported for this stage, or None if the stage has to wait."""
        self._stop([worker for worker in self._workers if not worker.busy and not worker.alive])
        if sum(worker.busy for worker in self._workers) >= self._size:
            return None
        same = [worker for worker in self._workers if worker.kind == kind]
        if idle := [worker for worker in same if not worker.busy]:
            return max(idle, key=lambda worker: function in worker.knows)
        # Another framework process costs seconds and a gigabyte, which only pays on a larger machine.
        if kind != "plain" and len(same) >= max(1, self._size // 4):
            return None
        return self._add(kind, filter(None, [function]))

    def take_alone(self, kind: WorkerKind) -> Worker:
        """A new one that has every core, once the others have given back their memory."""
        self._stop(list(self._workers))
        return self._add(kind, is_alone=True)

    def finished(self, timeout: float) -> list[Worker]:
        self._has_news.clear()
        if not any(worker.has_finished for worker in self._workers):
            self._has_news.wait(timeout)
        return [worker for worker in self._workers if worker.has_finished]

    def keep_only(self, kinds: set[WorkerKind]) -> None:
        """Gives back the memory of frameworks that no remaining stage needs."""
        self._stop([worker for worker in self._workers if worker.kind not in kinds and not worker.busy])

    def retire(self, functions: set[str]) -> None:
        """Stops the idle workers that hold the libraries of these stages. The busy ones count for no other stage."""
        holding = [worker for worker in self._workers if worker.knows & functions]
        for worker in holding:
            worker.knows &= functions
        self._stop([worker for worker in holding if not worker.busy])

    def close(self) -> None:
        self._stop(list(self._workers))

    def _stop(self, workers: list[Worker]) -> None:
        for worker in workers:
            worker.stop()
            self._workers.remove(worker)
