"""Tries passes on real samples. Only their verdict goes on, so other samples convert nothing unless it changes."""

import functools
import itertools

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


def reference_on_samples(job: Job, model: onnx.ModelProto, contract: Contract) -> Reference:
    given = [example_inputs(contract), *itertools.islice(read_samples(job.inputs["samples"], contract), _SAMPLES)]
    example, *samples = (encode_inputs(inputs, contract) for inputs in given)
    return Reference(model, example, contract.outputs, samples)


def write_verdict(job: Job, passed: Checked[onnx.ModelProto]) -> None:
    job.warnings += passed.warnings
    write_json(job.out / "left_out.json", passed.left_out)


def check_rewrites(job: Job, skipped: list[str]) -> None:
    model, contract = onnx.load(job.inputs["model"]), Contract.read(job.inputs["contract"])
    reference = functools.cache(lambda: reference_on_samples(job, model, contract))  # most graphs need no rewrite
    with shimmed(GRAPHSURGEON) as job.shims:
        write_verdict(job, run_passes(model, preparations(skipped), lambda other: reference().error_of_model(other)))
