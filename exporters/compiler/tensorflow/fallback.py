"""Lets the convert stage fall back to onnx2tf. Its own worker never imports TensorFlow, so it starts one that does."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NoReturn

from ...config.sections import ConvertMethod
from ...engine.extras import how_to_install, missing
from ...engine.pool import Worker
from ...engine.stage import Job, Stage
from ...records.errors import InputError, StageError
from ...records.stage import Request
from .stages import ONNX2TF, convert_with_onnx2tf, saved_model_to_graph


class _Needed(BaseException):
    """Ends the conversion without onnx2tf. The lowering would take an Exception for the fault of a node."""


@contextlib.contextmanager
def if_needed(
    job: Job, method: ConvertMethod, skipped: list[str]
) -> Iterator[tuple[Callable[..., NoReturn] | None, str]]:
    """Gives a function that ends the block and converts the model anew, or else a sentence on what to install."""

    def ask(*_: object) -> NoReturn:
        raise _Needed

    if absent := missing(ONNX2TF):
        yield None, f" The fallback to onnx2tf needs edgebake[onnx]. {how_to_install(absent)}"
        return
    with contextlib.suppress(_Needed):
        yield ask, ""
        return
    worker = Worker("tensorflow")
    try:
        _run(worker, convert_with_onnx2tf(method, skipped, None), job.inputs, job)
        _run(worker, saved_model_to_graph(), {"converted": job.out}, job)
    finally:
        worker.stop()


def _run(worker: Worker, stage: Stage, inputs: Mapping[str, Path], job: Job) -> None:
    """Runs another stage, whose files, log, warnings and error become this job's."""
    with tempfile.TemporaryDirectory(dir=job.out.parent) as workspace:
        Path(workspace, "files").mkdir()
        Path(workspace, "log.txt").touch()
        paths = {name: str(path) for name, path in inputs.items()}
        worker.send(Request(stage.function, paths, stage.params, workspace, str(Path.cwd())))
        reply = worker.receive()
        print(Path(workspace, "log.txt").read_text("utf-8", "replace"))
        shutil.copytree(Path(workspace, "files"), job.out, copy_function=shutil.move, dirs_exist_ok=True)
    if reply.error is not None:
        raise (InputError if reply.bad_input else StageError)(reply.error)
    job.warnings, job.shims = list(dict.fromkeys(job.warnings + reply.warnings)), job.shims + reply.shims
