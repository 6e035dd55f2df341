"""A worker process: runs one stage after another, taking requests and giving replies as lines of JSON."""

import contextlib
import ctypes
import importlib
import json
import os
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import IO, Any

from edgebake.errors import EdgebakeError, InputError
from edgebake.job import Job

_PR_SET_PDEATHSIG = 1


def main() -> None:
    # Converters print from C++ too, so the conversation moves off the standard streams.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if sys.platform == "linux":  # ends even a converter that hangs while holding the interpreter lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    inbox: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    for module in sys.argv[1:]:
        with contextlib.suppress(Exception):  # the stage that needs it fails with the reason
            importlib.import_module(module)
    while True:
        print(json.dumps(execute(json.loads(inbox.get()))), file=replies)


def _listen(requests: IO[str], inbox: "queue.SimpleQueue[str]") -> None:
    for line in requests:
        inbox.put(line)
    os.killpg(0, signal.SIGKILL)  # the parent is gone


def execute(request: dict[str, Any]) -> dict[str, Any]:
    workspace = Path(request["workspace"])
    os.chdir(request["cwd"])
    with (workspace / "log.txt").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    job = Job({name: Path(path) for name, path in request["inputs"].items()}, request["params"], workspace / "files")
    module, _, function = request["function"].partition(":")
    try:
        getattr(importlib.import_module(module), function)(job)
    except (Exception, SystemExit) as error:  # converters call sys.exit
        with contextlib.suppress(OSError):
            traceback.print_exc()
        return {"error": _describe(error), "bad_input": isinstance(error, InputError)}
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
    return {"warnings": job.warnings, "shims": sorted(set(job.shims)), "discovered": sorted(set(job.discovered))}


def _describe(error: BaseException) -> str:
    if isinstance(error, EdgebakeError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"A tool exited with status {error.code}."
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


if __name__ == "__main__":
    main()
