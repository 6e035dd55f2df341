"""Runs one artifact on one evaluation set."""

from edgebake.contract import Contract
from edgebake.job import Job
from edgebake.runtimes.opening import STAGE_THREADS, open_runner
from edgebake.verification.measuring import record_measurements


def measure(job: Job) -> None:
    contract, runtime, options = Contract.read(job.inputs["contract"]), job.params["format"], job.params["options"]
    record_measurements(
        lambda: open_runner(runtime, job.inputs["model"], contract, STAGE_THREADS, **options), contract, job
    )
