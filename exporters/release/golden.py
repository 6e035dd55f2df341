"""The stage that records an artifact's outputs on a few evaluation samples."""

import numpy as np

from edgebake.contract import Contract
from edgebake.data.samples import read_samples
from edgebake.data.selection import select
from edgebake.decoding.restore import restore
from edgebake.files import read_json, write_json
from edgebake.job import Job
from edgebake.runtimes.opening import open_runner


def record(job: Job) -> None:
    contract, samples = Contract.read(job.inputs["contract"]), list[dict[str, list[str]]]()
    chosen = select(len(read_json(job.inputs["index"])["samples"]), job.params["count"])
    # One thread, since the order of a float sum can depend on how many there are.
    runner = open_runner(job.params["format"], job.inputs["model"], contract, 1, **job.params["options"])
    for position, inputs in enumerate(read_samples(job.inputs["samples"], contract)):
        if position in chosen:
            folder, outputs = f"golden/{len(samples)}", restore(runner.run(inputs), contract)
            samples.append(
                {
                    "inputs": _save(job, f"{folder}/input", inputs),
                    "outputs": _save(job, f"{folder}/{job.params['label']}/output", outputs),
                }
            )
    write_json(job.out / "samples.json", samples)


def _save(job: Job, stem: str, arrays: list[np.ndarray]) -> list[str]:
    names = [f"{stem}_{index}.npy" for index in range(len(arrays))]
    (job.out / stem).parent.mkdir(parents=True, exist_ok=True)
    for name, array in zip(names, arrays, strict=True):
        np.save(job.out / name, np.asarray(array, order="C"))
    return names
