"""Stages that spread one evaluation over several machines. Its results are the very bytes of a single pass."""

from itertools import chain

import numpy as np
from msgspec.structs import replace

from ..engine.stage import Job
from ..inference.formats import STAGE_THREADS, open_in_stage
from ..records.contract import Contract
from ..records.errors import NotRunnable
from ..records.files import read_record, write_json
from ..records.manifest import RuntimeOptions
from ..records.samples import SampleIndex
from ..records.verdict import Measurements
from .excerpts import read_outputs
from .measuring import compare_outputs, record_not_run, require_running
from .predictions import PredictionWriter, read_predictions
from .reference import compared_positions, run_samples


def split(job: Job, count: int, shards: int) -> None:
    """Into runs of consecutive samples, so that a node receives only those that it works on."""
    index = read_record(job.inputs["index"], SampleIndex)
    samples, compared = index.samples, compared_positions(job, count)
    with job.inputs["samples"].open("rb") as source:
        for shard in range(shards):
            positions = range(shard * len(samples) // shards, (shard + 1) * len(samples) // shards)
            (folder := job.out / str(shard)).mkdir()
            with (folder / "samples.bin").open("wb") as part:
                for _ in positions:
                    part.write(marker := source.read(1))
                    for _ in range(marker[0] or 1):
                        np.save(part, np.load(source))
            write_json(folder / "index.json", replace(index, samples=[samples[p] for p in positions]))
            write_json(folder / "compared.json", [position in compared for position in positions])


def run_shard(job: Job, runtime: str, options: RuntimeOptions) -> None:
    contract, compared = Contract.read(job.inputs["contract"]), read_record(job.inputs["compared"], list[bool])
    try:
        runner = open_in_stage(runtime, job.inputs, STAGE_THREADS, options)
        with PredictionWriter(job.out / "outputs.bin") as writer:
            for sample in run_samples(runner, contract, job, set(np.flatnonzero(compared))):
                sample.write(writer)
        require_running(runner, contract, job)
    except NotRunnable as error:
        record_not_run(str(error), contract, job)
    else:
        write_json(job.out / "measurements.json", Measurements(runner.describe(), [], []))


def merge(job: Job) -> None:
    contract, shards = Contract.read(job.inputs["contract"]), job.group("shard").values()
    reports = [read_record(shard / "measurements.json", Measurements) for shard in shards]
    if reason := next((report.not_run for report in reports if report.not_run), None):
        record_not_run(reason, contract, job)
        return
    if any(report != reports[0] for report in reports):
        job.warnings.append(
            f"Only some of the samples ran on {reports[0].runtime}, since the cluster's nodes have different devices."
        )
    for name in ("predictions.bin", "kept.bin"):
        with PredictionWriter(job.out / name) as writer:
            for prediction in chain.from_iterable(read_predictions(shard / name) for shard in shards):
                writer.add(prediction)
    outputs = chain.from_iterable(read_outputs(shard / "outputs.bin") for shard in shards)
    write_json(job.out / "measurements.json", compare_outputs(outputs, contract, job, reports[0].runtime))
    contract.write(job.out)
