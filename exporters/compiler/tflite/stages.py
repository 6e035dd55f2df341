"""The stage that edits a finished TFLite file for an older runtime."""

import shutil

from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TFLITE_FILES
from ...records.contract import Contract
from ...records.devices import Change
from ...records.errors import StageError
from ...records.files import read_record
from ...records.manifest import Details


@stage("artifact", TFLITE_FILES, tools=LITERT)
def downgrade(job: Job, oldest: str, is_required: bool) -> None:
    """Rewrites an artifact, with its front and tail, for the release `oldest`."""
    from ..passes import downgrading
    from .artifact import write_model
    from .reader import read

    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    details, graph = read_record(job.out / "details.json", Details), read(job.out / "model.tflite")
    if done := downgrade_pieces(job, oldest, is_required) + downgrading.downgrade(graph, oldest):
        details.rewrites = [*(details.rewrites or []), *done]
    report_too_new(job, downgrading.too_new(graph, oldest), is_required)
    write_model(graph, Contract.read(job.out / "contract.json"), job.out, details)


@stage("artifact", TFLITE_FILES, tools=LITERT)
def open_sizes(job: Job) -> None:
    """Rewrites an artifact, which was made at the example's sizes, so that its inputs can be resized."""
    from ...inference.runtimes.litert import prepare_with_plain_kernels
    from .artifact import write_model
    from .reader import read
    from .run_time_sizes import make_resizable

    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    make_resizable(graph := read(job.out / "model.tflite"))
    write_model(
        graph, Contract.read(job.out / "contract.json"), job.out, read_record(job.out / "details.json", Details)
    )
    prepare_with_plain_kernels(job.out / "model.tflite")


def carry_pieces(job: Job) -> None:
    """Copies the front and the tail, if any, from the stage's input `beside` to its output."""
    if job.inputs["beside"].is_dir():
        shutil.copytree(job.inputs["beside"], job.out / "beside", dirs_exist_ok=True)


def downgrade_pieces(job: Job, oldest: str, is_required: bool) -> list[Change]:
    """Rewrites the front and the tail in the stage's output for the release `oldest`, and returns the changes."""
    from ..passes import downgrading
    from .artifact import stamped
    from .reader import read

    changes = []
    for file in sorted(job.out.glob("beside/*.tflite")):
        graph = read(file)
        changes += downgrading.downgrade(graph, oldest)
        report_too_new(job, downgrading.too_new(graph, oldest), is_required)
        file.write_bytes(stamped(graph))
    return changes


def report_too_new(job: Job, problem: str | None, is_required: bool) -> None:
    """Raises with the problem, if any, where the recipe named the release. Otherwise it is a warning."""
    if problem and is_required:
        raise StageError(f"{problem} Raise tflite.oldest_runtime, or change that part of the model.")
    if problem:
        job.warnings.append(f"{problem} That release is common on devices with an NPU, so check which one yours has.")
