"""Task metrics of one artifact on one evaluation set."""

from edgebake.contract import Contract
from edgebake.data.labels import read_truth
from edgebake.evaluation.comparison import compare
from edgebake.evaluation.predictions import read_predictions
from edgebake.files import read_json, write_json
from edgebake.job import Job


def score(job: Job) -> None:
    contract, index = Contract.read(job.inputs["contract"]), read_json(job.inputs["index"])
    samples = [] if "not_run" in read_json(job.inputs["measurements"]) else index["samples"]
    result = {}
    if samples:
        names = [sample["name"] for sample in samples]
        sizes = [sample["size"] for sample in samples] if "size" in samples[0] else None
        truth = None
        if label_format := job.params["label_format"]:
            rows = job.params["rows"] or [sample["row"] for sample in samples]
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
        reference, candidate = read_predictions(job.inputs["reference"]), read_predictions(job.inputs["predictions"])
        result = compare(contract.task, reference, candidate, truth=truth, names=names, sizes=sizes)
    write_json(job.out / "scores.json", result)
