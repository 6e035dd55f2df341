"""The stage that records an artifact's outputs on a few evaluation samples."""

from pathlib import Path
from typing import Any

from ...data.selection import select
from ...engine.stage import Job, stage
from ...inference.formats import open_in_stage
from ...records.contract import Contract
from ...records.files import read_record, write_json
from ...records.manifest import Golden, GoldenSample, RuntimeOptions
from ...records.samples import SampleIndex


@stage("model contract samples index", "samples.json")
def record_golden(job: Job, runtime: str, options: RuntimeOptions, label: str, count: int) -> None:
    from ...data.samples import read_samples
    from ...inference.decoding.restore import restore

    contract, samples = Contract.read(job.inputs["contract"]), list[GoldenSample]()
    chosen = select(len(read_record(job.inputs["index"], SampleIndex).samples), count)
    # One thread, since the order of a float sum can depend on how many there are.
    runner = open_in_stage(runtime, job.inputs, 1, options)
    for position, inputs in enumerate(read_samples(job.inputs["samples"], contract)):
        if position in chosen:
            samples.append(save_sample(job.out, len(samples), label, inputs, restore(runner.run(inputs), contract)))
    write_json(job.out / "samples.json", Golden(samples))


def save_sample(out: Path, number: int, label: str, inputs: list[Any], outputs: list[Any]) -> GoldenSample:
    folder = f"golden/{number}"
    return GoldenSample(_save(out, f"{folder}/input", inputs), _save(out, f"{folder}/{label}/output", outputs))


def _save(out: Path, stem: str, arrays: list[Any]) -> list[str]:
    import numpy as np

    names = [f"{stem}_{index}.npy" for index in range(len(arrays))]
    (out / stem).parent.mkdir(parents=True, exist_ok=True)
    for name, array in zip(names, arrays, strict=True):
        np.save(out / name, np.asarray(array, order="C"))
    return names
