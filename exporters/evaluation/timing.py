"""Times an artifact on this machine."""

import time

import numpy as np

from ..config.sections import Latency
from ..data.samples import example_inputs
from ..engine.stage import Job
from ..inference.formats import open_in_stage
from ..inference.runtimes.runner import encode_inputs
from ..records.contract import Contract
from ..records.errors import NotRunnable
from ..records.files import write_json
from ..records.manifest import RuntimeOptions
from ..records.verdict import RunTimes

_WARM_UP_RUNS, _FEWEST_RUNS = 2, 7


def time_artifact(job: Job, runtime: str, options: RuntimeOptions, settings: Latency) -> None:
    """Times the file alone: no preprocessing, and no decoding on the host."""
    contract = Contract.read(job.inputs["contract"])
    try:
        runner = open_in_stage(runtime, job.inputs, settings.threads, options)
    except NotRunnable:
        write_json(job.out / "latency.json", RunTimes(None, None))
        return
    inputs, seconds = encode_inputs(example_inputs(contract), contract), []
    for _ in range(_WARM_UP_RUNS + settings.runs):
        start = time.perf_counter()
        runner.invoke(inputs)
        seconds.append(time.perf_counter() - start)
        if len(timed := seconds[_WARM_UP_RUNS:]) >= _FEWEST_RUNS and sum(timed) >= settings.seconds:
            break
    low, median, high = np.percentile(np.array(seconds[_WARM_UP_RUNS:]) * 1000, [10, 50, 90]).round(4).tolist()
    write_json(job.out / "latency.json", RunTimes(median, [low, high]))
