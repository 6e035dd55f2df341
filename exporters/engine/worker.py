"""A worker process: runs one stage after another, and replies to each request with a line of JSON."""

import contextlib
import errno
import gc
import importlib
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from edgebake.errors import EdgebakeError, InputError
from edgebake.files import read_json
from edgebake.job import Job


def main() -> None:
    # Converters print from C++ too, so the conversation moves off the standard streams.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.set_threshold(200_000)  # imports and converters make millions of objects, and few of them are garbage
    for name in sys.argv[1:]:
        with contextlib.suppress(Exception):  # the stage that needs it fails with the reason
            getattr(importlib.import_module(name), "warm_up", lambda: None)()
    for line in requests:
        path = Path(json.loads(line))
        reply = execute(read_json(path))
        path.unlink(missing_ok=True)
        print(json.dumps(reply), file=replies)
        gc.collect(1)


def execute(request: dict[str, Any]) -> dict[str, Any]:
    workspace = Path(request["workspace"])
    job = Job({name: Path(path) for name, path in request["inputs"].items()}, request["params"], workspace / "files")
    module, _, function = request["function"].partition(":")
    try:
        os.chdir(request["cwd"])
        with (workspace / "log.txt").open("ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        getattr(importlib.import_module(module), function)(job)
    except (Exception, SystemExit) as error:  # converters call sys.exit
        with contextlib.suppress(OSError):
            traceback.print_exc()
        if _is_disk_full(error):
            return {"error": "The disk is full. Make room, such as with `edgebake cache prune`.", "bad_input": False}
        return {"error": _describe(error), "bad_input": isinstance(error, InputError)}
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
    return {"warnings": job.warnings, "shims": sorted(set(job.shims)), "discovered": sorted(set(job.discovered))}


def _is_disk_full(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
    return is_full or os.strerror(errno.ENOSPC) in str(error) or _is_disk_full(error.__cause__)


def _describe(error: BaseException) -> str:
    if isinstance(error, EdgebakeError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"A tool exited with status {error.code}."
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


if __name__ == "__main__":
    main()
