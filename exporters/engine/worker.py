"""A worker process: runs one stage after another, and replies to each request with a line of JSON."""

import contextlib
import functools
import gc
import importlib
import inspect
import io
import json
import os
import sys
import traceback
import typing
from pathlib import Path
from typing import Any

import msgspec

from ..records.errors import EdgebakeError, InputError
from ..records.files import plain, read_record
from ..records.machine import give_back_memory
from ..records.stage import Request, StageResult
from .code import imports_in
from .failed_writes import FailedWrites
from .isolation import Forks
from .memo import NO_MEMO, Memo
from .stage import Job, Stage


def main() -> None:
    # Converters print from C++ too, so the conversation moves off the standard streams.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _print_to(os.devnull)
    for stream in (sys.stdout, sys.stderr):  # logs are UTF-8, whatever the system's own encoding can spell
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    gc.set_threshold(200_000)  # imports and converters make millions of objects, and few of them are garbage
    _, kind, *expected = sys.argv
    for function in expected:
        _warm_up(function)
    forks = Forks(_warm_up, execute) if kind == "fork" else None
    for line in requests:
        if isinstance(order := json.loads(line), list):
            _warm_up(*order)
            continue
        path = Path(order)
        reply = (forks.execute if forks else execute)(read_record(path, Request))
        path.unlink(missing_ok=True)
        if sys.platform == "win32":  # the workspace cannot be moved while any garbage has a file in it open
            gc.collect()
        print(json.dumps(plain(reply)), file=replies)
        give_back_memory()  # or a worker would stay as large as its largest stage made it
        gc.freeze()


def _print_to(file: str | Path) -> None:
    with Path(file).open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)


def _stage(function: str) -> Stage:
    module, _, name = function.partition(":")
    return getattr(importlib.import_module(module), name)


def _warm_up(function: str) -> None:
    with contextlib.suppress(Exception):  # the stage fails with the reason
        run = _stage(function).run
        for name in imports_in(inspect.getsource(run), str(sys.modules[run.__module__].__package__)):
            with contextlib.suppress(ModuleNotFoundError):  # it is a name inside a module
                getattr(importlib.import_module(name), "warm_up", lambda: None)()
    gc.freeze()  # modules stay, so no collection need look through them


@functools.lru_cache(1)
def _memo(name: str) -> Memo:
    """Only the latest is kept, so that memory does not grow with a sweep."""
    return Memo(keeps=True)


def execute(request: Request) -> StageResult:
    workspace = Path(request.workspace)
    job = Job({name: Path(path) for name, path in request.inputs.items()}, workspace / "files")
    job.memo = _memo(request.memo) if request.memo else NO_MEMO
    writes, log_file = FailedWrites(), workspace / "log.txt"
    try:
        os.chdir(request.cwd)
        _print_to(log_file)
        run = _stage(request.function).run
        kinds = typing.get_type_hints(run)
        run(job, **{name: msgspec.convert(value, kinds.get(name, Any)) for name, value in request.params.items()})
    except (Exception, SystemExit) as error:  # converters call sys.exit
        with contextlib.suppress(OSError):
            traceback.print_exc()
        if problem := writes.problem(*_causes(error)):
            return StageResult(problem, trace=job.trace)
        return StageResult(_describe(error), bad_input=isinstance(error, InputError), trace=job.trace)
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        _print_to(os.devnull)
    if problem := writes.problem(*job.warnings, log_file.read_text("utf-8", "replace")):
        return StageResult(problem, trace=job.trace)
    return StageResult(warnings=job.warnings, shims=sorted(set(job.shims)), trace=job.trace)


def _causes(error: BaseException | None) -> list[str]:
    return [str(error), *_causes(error.__cause__)] if error else []


def _describe(error: BaseException) -> str:
    if isinstance(error, EdgebakeError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"A tool exited with status {error.code}."
    return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


if __name__ == "__main__":
    main()
