"""Task metrics of one artifact on one evaluation set."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..data.labels import Truth, read_truth
from ..data.labels.given import given_truth
from ..data.saved import read_arrays
from ..engine.stage import Job
from ..records.contract import WITH_OBJECTNESS, Contract, Role, Task
from ..records.errors import InputError
from ..records.files import plain, read_record, write_json
from ..records.samples import GIVEN_LABELS, Labelling, Sample, SampleIndex
from ..records.verdict import AGREEMENT, F1, ClassResult, Draws, Measurements
from .comparison import Tally, compare, summarize, tally, unmeasured
from .evidence import left_out
from .neighbours import recall_at_1
from .own_functions import own_metrics
from .paired import by_class, class_metric, class_values
from .parts import Part, positions_of
from .predictions import Prediction, read_predictions

_TOO_MANY_FOR_CHANCE = 20


class Counted(NamedTuple):
    """The samples of a set that count towards its metrics, with their labels."""

    positions: list[int]
    samples: list[Sample]
    truth: Truth | None
    labels: Sequence[Any] | None  # as the user's own metrics get them
    notes: list[str]


def counted_samples(job: Job, labelling: Labelling | None, part: Part | None, has_own_metrics: bool) -> Counted:
    """Leaves out the samples that calibrated, those of another part, and noise on which the original is undefined."""
    contract, index = Contract.read(job.inputs["contract"]), read_record(job.inputs["index"], SampleIndex)
    was_run = "measurements" not in job.inputs or not read_record(job.inputs["measurements"], Measurements).not_run
    samples = index.samples if was_run else []
    positions, notes = list(range(len(samples))), []
    if part and samples:
        if len(samples) < 2:
            raise InputError(
                "There is only one evaluation sample, and tuning has to split them in two. "
                "Name more with eval.path=PATH."
            )
        positions = positions_of(part.name, [sample.name for sample in samples], part.held_back, part.seed)
        notes = [
            f"Because of tune.part={part.name}, task metrics use only {len(positions)} of the {len(samples)} samples."
        ]
    positions = sorted(set(positions) - left_out(index, job) - _undefined(index, job)) or positions
    samples, truth, given = [samples[position] for position in positions], None, None
    if labelling and labelling.format == GIVEN_LABELS:
        every = list(read_arrays(job.inputs["label/given"]))
        given = [every[position] for position in positions]
        truth, unused = given_truth(given, contract)
        notes += unused * (not has_own_metrics)
    elif labelling and samples:
        try:
            truth = _read_labels(job, labelling, contract, index, positions)
        except InputError as error:
            if index.origin != "calibration.path":  # labels that only came with those samples stop nothing
                raise
            notes.append(f"The labels of calibration.path are not used: {error}")
    labels = [label or None for label in given] if given and any(given) else truth
    return Counted(positions, samples, truth, labels, notes)


def score(job: Job, labelling: Labelling | None, part: Part | None, metrics: dict[str, str], each_class: bool) -> None:
    contract = Contract.read(job.inputs["contract"])
    positions, samples, truth, labels, notes = counted_samples(job, labelling, part, bool(metrics))
    names, sizes = [sample.name for sample in samples], [sample.size for sample in samples if sample.size] or None
    reference, candidate = (
        partial(predictions_at, set(positions), job.inputs[side]) for side in ("reference", "predictions")
    )
    sigmas = truth.keypoint_sigmas if truth else None
    counted = tally(
        contract.task, reference(), candidate(), truth=truth, names=names, sizes=sizes, keypoint_sigmas=sigmas
    )
    drawn: dict[str, Draws] = {}
    result = summarize(counted, drawn=drawn)
    found = result["metrics"]
    if contract.task == Task.embed and len(samples) > 2 and not result["defects"]:
        neighbours = plain(dict(recall_at_1(reference(), candidate(), names, truth or [])))
        found = {name: metric for name, metric in found.items() if name != "cosine" or metric["support"]} | neighbours
    if AGREEMENT + F1 in found and not decides_each_class(contract, truth):
        found = {name: metric for name, metric in found.items() if name.removeprefix(AGREEMENT) != F1}
    if contract.task_is_guess and not truth and samples:
        found = _without_trusting_the_guess(found, reference(), candidate(), names)
    if metrics and samples:
        found |= dict(own_metrics(job, metrics, dict(zip(positions, names, strict=True)), labels, drawn))
    measured = [name for name, metric in plain(found).items() if metric["value"] is not None]
    if values := class_values(contract.task, counted.rows, measured):
        result["class_values"] = values
    if each_class:
        result["classes"] = list(class_results(counted, measured, contract.labels or []))
    write_json(job.out / "draws.json", drawn)
    write_json(job.out / "scores.json", result | {"metrics": found, "warnings": result["warnings"] + notes})


def class_results(counted: Tally, measured: Sequence[str], labels: Sequence[str]) -> Iterator[ClassResult]:
    """Yields each class's figure for the original and for the file. `measured` are the metrics that have a value."""
    if not (found := class_metric(counted.task, measured)):
        return
    for number, (paired, change, _) in by_class(sorted(counted.rows[found[0]], key=lambda row: row[0])).items():
        name = labels[number] if 0 <= number < len(labels) else f"class {number}"
        kept = paired.new / paired.old if paired.old else None
        interval = [min(max(paired.old + end, 0), 1) / paired.old for end in change] if change and paired.old else None
        yield ClassResult(number, name, found[1], paired.old, paired.new, paired.support, kept, interval)


def _undefined(index: SampleIndex, job: Job) -> set[int]:
    """The positions of the noise on which the original gives NaN or infinity."""
    predictions = read_predictions(job.inputs["reference"]) if index.origin == "noise" else []
    return {at for at, own in enumerate(predictions) if not all(np.isfinite(array).all() for array in own.values())}


def _read_labels(
    job: Job, labelling: Labelling, contract: Contract, index: SampleIndex, positions: list[int]
) -> Truth | None:
    samples = [index.samples[position] for position in positions]
    return read_truth(
        labelling.format,
        job.group("label"),
        task=contract.task,
        names=[sample.name for sample in samples],
        sizes=[sample.size for sample in samples if sample.size] or None,
        rows=[labelling.rows[p] for p in positions] if labelling.rows else [sample.row or 0 for sample in samples],
        class_names=contract.labels or [],
        sample_count=labelling.total or index.rows,
        class_count=_class_count(contract),
        batch=contract.class_rows,
    )


def _class_count(contract: Contract) -> int | None:
    """How many classes the outputs tell apart, where the contract shows it. A single score counts as 1."""
    first, decoder = contract.source_outputs[contract.results[0]], (contract.decoder or {}).get("name")
    if decoder in ("yolov5", "yolov8", "yolox"):
        return len(first.groups[1].channels) - (first.groups[1].name == WITH_OBJECTNESS)
    if decoder not in (Task.classify, Task.semantic) or first.role == Role.classes:
        return None
    return 1 if first.channel_axis is None else first.class_count


def decides_each_class(contract: Contract, truth: Truth | None) -> bool:
    """Sigmoids do. Logits are taken to, once a sample has several true classes or none."""
    is_sigmoid = contract.source_outputs[contract.results[0]].role == Role.probabilities
    is_sigmoid |= bool((contract.decoder or {}).get("sigmoid"))
    return is_sigmoid or any(np.asarray(label).dtype == bool for label in truth or [])


def _without_trusting_the_guess(
    metrics: dict[str, Any], reference: Iterator[Prediction], candidate: Iterator[Prediction], names: list[str]
) -> dict[str, Any]:
    """Which of an embedding's or a regression's values is the largest says little, and nothing if it never changes."""
    original, found = ([{"output_0": p["values"]} for p in side] for side in (reference, candidate))
    if len(names) >= _TOO_MANY_FOR_CHANCE and len({int(p["output_0"].argmax()) for p in original}) == 1:
        reason = "the same output is the largest on every sample. Say what the outputs are with model.task"
        metrics = dict.fromkeys(metrics, unmeasured(reason))
    as_values = compare(Task.regress, original, found, names=names)["metrics"][name := AGREEMENT + "r2"]
    return metrics | compare(Task.signal, original, found, names=names)["metrics"] | {name: as_values}


def predictions_at(positions: set[int], path: Path) -> Iterator[Prediction]:
    return (prediction for position, prediction in enumerate(read_predictions(path)) if position in positions)
