"""Task metrics of one artifact on one evaluation set."""

from collections.abc import Iterator
from pathlib import Path

from edgebake.contract import Contract
from edgebake.data.labels import read_truth
from edgebake.errors import InputError
from edgebake.evaluation.comparison import compare
from edgebake.evaluation.parts import positions_of
from edgebake.evaluation.predictions import Prediction, read_predictions
from edgebake.files import read_json, write_json
from edgebake.job import Job


def score(job: Job) -> None:
    contract, index = Contract.read(job.inputs["contract"]), read_json(job.inputs["index"])
    samples = [] if "not_run" in read_json(job.inputs["measurements"]) else index["samples"]
    positions, notes = list(range(len(samples))), []
    if (part := job.params["part"]) and samples:
        if len(samples) < 2:
            raise InputError("One evaluation sample cannot be split into two parts. Name more with eval.path=.")
        positions = positions_of(names=[sample["name"] for sample in samples], **part)
        notes = [f"Task metrics are of tune.part={part['part']}: {len(positions)} of {len(samples)} samples."]
    samples, result = [samples[position] for position in positions], {}
    if samples:
        names = [sample["name"] for sample in samples]
        sizes = [sample["size"] for sample in samples] if "size" in samples[0] else None
        truth = None
        if label_format := job.params["label_format"]:
            rows = [job.params["rows"][p] for p in positions] if job.params["rows"] else [s["row"] for s in samples]
            truth = read_truth(
                label_format,
                job.group("label"),
                task=contract.task,
                names=names,
                sizes=sizes,
                rows=rows,
                class_names=contract.labels,
                sample_count=job.params["total"] or index["rows"],
            )
        reference, candidate = (_at(set(positions), job.inputs[side]) for side in ("reference", "predictions"))
        result = compare(contract.task, reference, candidate, truth=truth, names=names, sizes=sizes)
        result["warnings"] += notes
    write_json(job.out / "scores.json", result)


def _at(positions: set[int], path: Path) -> Iterator[Prediction]:
    return (prediction for position, prediction in enumerate(read_predictions(path)) if position in positions)
