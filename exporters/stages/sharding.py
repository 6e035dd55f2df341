"""Stages that spread one evaluation over several machines. Its results are the very bytes of a single pass."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from edgebake.contract import Contract
from edgebake.data.selection import select
from edgebake.errors import NotRunnable
from edgebake.evaluation.predictions import PredictionWriter, read_predictions
from edgebake.files import read_json, write_json
from edgebake.job import Job
from edgebake.runtimes.opening import STAGE_THREADS, open_runner
from edgebake.verification.measuring import compare_outputs, record_not_run, require_running
from edgebake.verification.reference import read_reference, run_samples


def split(job: Job) -> None:
    """Into runs of consecutive samples, so that a node receives only those that it works on."""
    samples, shards = read_json(job.inputs["index"])["samples"], job.params["shards"]
    compared = set(select(len(samples), job.params["count"]))
    with job.inputs["samples"].open("rb") as source:
        for shard in range(shards):
            positions = range(shard * len(samples) // shards, (shard + 1) * len(samples) // shards)
            (folder := job.out / str(shard)).mkdir()
            with (folder / "samples.bin").open("wb") as part:
                for _ in positions:
                    part.write(marker := source.read(1))
                    for _ in range(marker[0] or 1):
                        np.save(part, np.load(source))
            write_json(
                folder / "index.json", {"samples": [samples[p] | {"compared": p in compared} for p in positions]}
            )


def run_shard(job: Job) -> None:
    contract, samples = Contract.read(job.inputs["contract"]), read_json(job.inputs["index"])["samples"]
    try:
        runner = open_runner(
            job.params["format"], job.inputs["model"], contract, STAGE_THREADS, **job.params["options"]
        )
        every = run_samples(runner, contract, replace(job, params=job.params | {"count": len(samples)}))
        with PredictionWriter(job.out / "outputs.bin") as writer:
            for outputs, sample in zip(every, samples, strict=True):
                if sample["compared"]:
                    writer.add({f"{position:04}": output for position, output in enumerate(outputs)})
        require_running(runner, contract, job)
    except NotRunnable as error:
        write_json(job.out / "shard.json", {"not_run": str(error)})
    else:
        write_json(job.out / "shard.json", {"runtime": runner.describe()})


def merge(job: Job) -> None:
    contract, shards = Contract.read(job.inputs["contract"]), job.group("shard").values()
    reports = [read_json(shard / "shard.json") for shard in shards]
    if reason := next((report["not_run"] for report in reports if "not_run" in report), None):
        record_not_run(reason, contract, job)
        return
    if any(report != reports[0] for report in reports):
        job.warnings.append(f"Not every shard ran on {reports[0]['runtime']}, since the nodes' devices differ.")
    with PredictionWriter(job.out / "predictions.bin") as writer:
        for prediction in chain.from_iterable(read_predictions(shard / "predictions.bin") for shard in shards):
            writer.add(prediction)
    outputs: Iterator[list[np.ndarray]] = chain.from_iterable(read_reference(s / "outputs.bin") for s in shards)
    write_json(job.out / "measurements.json", reports[0] | compare_outputs(outputs, contract, job))
    contract.write(job.out)
