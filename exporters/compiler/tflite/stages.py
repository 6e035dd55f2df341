"""The stage that edits a finished TFLite file for an older runtime."""

import shutil

from ...engine.stage import Job, stage
from ...inference.formats import LITERT, TFLITE_FILES
from ...records.contract import Contract
from ...records.errors import StageError
from ...records.files import read_record
from ...records.manifest import Details


@stage("artifact", TFLITE_FILES, tools=LITERT)
def downgrade(job: Job, oldest: str, is_required: bool) -> None:
    """The float files that ship beside the model are rewritten too."""
    from . import downgrading, finishing, flatbuffer, requirements

    shutil.copytree(job.inputs["artifact"], job.out, dirs_exist_ok=True)
    details = read_record(job.out / "details.json", Details)
    for file in [*sorted(job.out.glob("beside/*.tflite")), job.out / "model.tflite"]:
        graph = flatbuffer.Graph.read(file)
        if done := downgrading.downgrade(graph, oldest):
            details.rewrites = [*(details.rewrites or []), *done]
        report_too_new(job, downgrading.too_new(graph, oldest), is_required)
        if file.parent == job.out:
            finishing.write_model(graph, Contract.read(job.out / "contract.json"), job.out, details)
        elif done:
            graph.drop_unused()
            requirements.guard(graph)
            file.write_bytes(graph.to_bytes())


def report_too_new(job: Job, problem: str | None, is_required: bool) -> None:
    if problem and is_required:
        raise StageError(f"{problem} Raise tflite.oldest_runtime, or change that part of the model.")
    if problem:
        job.warnings.append(f"{problem} NPU users often have that release.")
