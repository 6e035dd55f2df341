"""The stage that times an artifact."""

import statistics
import time

from edgebake.contract import Contract
from edgebake.data.samples import example_inputs
from edgebake.errors import NotRunnable
from edgebake.files import write_json
from edgebake.job import Job
from edgebake.runtimes.opening import open_runner
from edgebake.runtimes.runner import encode_inputs

_WARM_UP_RUNS, _FEWEST_RUNS = 2, 7


def time_artifact(job: Job) -> None:
    """The file alone: no preprocessing, and no decoding on the host."""
    contract, params = Contract.read(job.inputs["contract"]), job.params
    try:
        runner = open_runner(params["format"], job.inputs["model"], contract, params["threads"], **params["options"])
    except NotRunnable:
        write_json(job.out / "latency.json", {"median_ms": None})
        return
    inputs, seconds = encode_inputs(example_inputs(contract), contract), []
    for _ in range(_WARM_UP_RUNS + params["runs"]):
        start = time.perf_counter()
        runner.invoke(inputs)
        seconds.append(time.perf_counter() - start)
        if len(timed := seconds[_WARM_UP_RUNS:]) >= _FEWEST_RUNS and sum(timed) >= params["seconds"]:
            break
    write_json(job.out / "latency.json", {"median_ms": round(statistics.median(seconds[_WARM_UP_RUNS:]) * 1000, 4)})
