"""Task metrics of one artifact on one evaluation set."""

import math
from collections.abc import Iterator
from pathlib import Path

from ..data.labels import read_truth
from ..engine.stage import Job
from ..records.contract import Contract
from ..records.errors import InputError
from ..records.files import read_record, write_json
from ..records.samples import Labelling, SampleIndex
from ..records.verdict import Measurements
from .comparison import compare
from .own_functions import own_metrics
from .parts import Part, positions_of
from .predictions import Prediction, read_predictions


def score(job: Job, labelling: Labelling | None, part: Part | None, metrics: dict[str, str]) -> None:
    contract, index = Contract.read(job.inputs["contract"]), read_record(job.inputs["index"], SampleIndex)
    samples = [] if read_record(job.inputs["measurements"], Measurements).not_run else index.samples
    positions, notes = list(range(len(samples))), []
    if part and samples:
        if len(samples) < 2:
            raise InputError("One evaluation sample cannot be split into two parts. Name more with eval.path=.")
        positions = positions_of(part.name, [sample.name for sample in samples], part.held_back, part.seed)
        notes = [f"Task metrics are of tune.part={part.name}: {len(positions)} of {len(samples)} samples."]
    samples, truth = [samples[position] for position in positions], None
    names, sizes = [sample.name for sample in samples], [sample.size for sample in samples if sample.size] or None
    if labelling and samples:
        truth = read_truth(
            labelling.format,
            job.group("label"),
            task=contract.task,
            names=names,
            sizes=sizes,
            rows=[labelling.rows[p] for p in positions] if labelling.rows else [s.row or 0 for s in samples],
            class_names=contract.labels,
            sample_count=labelling.total or index.rows,
            class_count=width if (width := math.prod(contract.source_outputs[0].shape)) > 1 else None,
        )
    reference, candidate = (_at(set(positions), job.inputs[side]) for side in ("reference", "predictions"))
    result = compare(contract.task, reference, candidate, truth=truth, names=names, sizes=sizes)
    if metrics and samples:
        result["metrics"] |= dict(own_metrics(job, metrics, dict(zip(positions, names, strict=True)), truth))
    write_json(job.out / "scores.json", result | {"warnings": result["warnings"] + notes})


def _at(positions: set[int], path: Path) -> Iterator[Prediction]:
    return (prediction for position, prediction in enumerate(read_predictions(path)) if position in positions)
