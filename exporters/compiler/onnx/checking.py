"""Checks ONNX passes on real samples. Later stages get only the names of those to leave out, so they stay cached."""

import functools
import itertools
from pathlib import Path

import onnx

from ...data.samples import example_inputs, read_samples
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...patches.shims.registry import GRAPHSURGEON, shimmed
from ...records.contract import Contract
from ...records.files import write_json
from ..passes.checking import Checked
from .passes import run_passes
from .preparing import preparations
from .reference import Reference

_SAMPLES = 4


def reference_on_samples(job: Job, model: onnx.ModelProto | Path, contract: Contract) -> Reference:
    """The model's results on the example and on the first few evaluation samples."""
    given = [example_inputs(contract), *itertools.islice(read_samples(job.inputs["samples"], contract), _SAMPLES)]
    example, *samples = (encode_inputs(inputs, contract) for inputs in given)
    return Reference(model, example, contract.outputs, samples)


def write_verdict(job: Job, checked: Checked[onnx.ModelProto] | None = None) -> None:
    """Writes the names of the passes and parts that were left out, and passes on the warnings about them."""
    job.warnings += checked.warnings if checked else []
    write_json(job.out / "left_out.json", checked.left_out if checked else [])


def check_rewrites(job: Job, skipped: list[str]) -> None:
    """Writes which of the passes that prepare a conversion have to be left out, if any."""
    file, contract = job.inputs["model"], Contract.read(job.inputs["contract"])
    reference = functools.cache(lambda: reference_on_samples(job, file, contract))  # most graphs need no rewrite
    with shimmed(GRAPHSURGEON) as job.shims:
        checked = run_passes(onnx.load(file), preparations(skipped), lambda other: reference().error_of_model(other))
    write_verdict(job, checked)
