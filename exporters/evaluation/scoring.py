"""Task metrics of one artifact on one evaluation set."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..data.labels import read_truth
from ..data.labels.given import given_truth
from ..data.saved import read_arrays
from ..engine.stage import Job
from ..records.contract import Contract
from ..records.errors import InputError
from ..records.files import read_record, write_json
from ..records.samples import GIVEN_LABELS, Labelling, SampleIndex
from ..records.verdict import Measurements
from .comparison import compare, unmeasured
from .own_functions import own_metrics
from .parts import Part, positions_of
from .predictions import Prediction, read_predictions

_TOO_MANY_FOR_CHANCE = 20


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
    given = None
    if labelling and labelling.format == GIVEN_LABELS:
        every = list(read_arrays(job.inputs["label/given"]))
        given = [every[position] for position in positions]
        truth, unused = given_truth(given, contract)
        notes += unused * (not metrics)
    elif labelling and samples:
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
    result = compare(
        contract.task,
        reference,
        candidate,
        truth=truth,
        names=names,
        sizes=sizes,
        keypoint_sigmas=truth.keypoint_sigmas if truth else None,
    )
    if contract.task_is_guess and not truth and samples:
        result["metrics"] = _without_trusting_the_guess(result["metrics"], job, set(positions), names)
    if metrics and samples:
        labels = [label or None for label in given] if given and any(given) else truth
        result["metrics"] |= dict(own_metrics(job, metrics, dict(zip(positions, names, strict=True)), labels))
    write_json(job.out / "scores.json", result | {"warnings": result["warnings"] + notes})


def _without_trusting_the_guess(
    metrics: dict[str, Any], job: Job, positions: set[int], names: list[str]
) -> dict[str, Any]:
    """Which of an embedding's or a regression's values is the largest says little, and nothing if it never changes."""
    sides = (
        [{"output_0": p["values"]} for p in _at(positions, job.inputs[side])] for side in ("reference", "predictions")
    )
    original, found = sides
    if len(names) >= _TOO_MANY_FOR_CHANCE and len({int(p["output_0"].argmax()) for p in original}) == 1:
        reason = "the same output is the largest on every sample. If they are classes, set model.task=classify"
        metrics = dict.fromkeys(metrics, unmeasured(reason))
    return metrics | compare("signal", original, found, names=names)["metrics"]


def _at(positions: set[int], path: Path) -> Iterator[Prediction]:
    return (prediction for position, prediction in enumerate(read_predictions(path)) if position in positions)
