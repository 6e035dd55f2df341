"""Times an artifact on this machine."""

from ..config.sections import Latency
from ..data.samples import example_inputs
from ..engine.stage import Job
from ..inference.formats import open_in_stage
from ..inference.runtimes.costs import time_runs
from ..inference.runtimes.runner import encode_inputs
from ..records.contract import Contract
from ..records.errors import NotRunnable
from ..records.files import write_json
from ..records.manifest import RuntimeOptions
from ..records.verdict import SIMULATOR, RunTimes


def time_artifact(job: Job, runtime: str, options: RuntimeOptions, settings: Latency) -> None:
    """Times the file alone: no preprocessing, and no decoding on the host."""
    contract = Contract.read(job.inputs["contract"])
    try:
        runner = open_in_stage(runtime, job.inputs, settings.threads, options)
    except NotRunnable:
        runner = None
    if runner is None or SIMULATOR in runner.describe():
        write_json(job.out / "latency.json", RunTimes(None, None))
        return
    inputs = encode_inputs(example_inputs(contract), contract)
    times = time_runs(lambda: runner.invoke(inputs), settings.runs, settings.seconds)
    write_json(job.out / "latency.json", RunTimes(times["latency_ms"], times["latency_range_ms"]))
