"""Scores the baseline's predictions and the new ones on the same samples. The limits are applied elsewhere."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from ....engine.stage import Job
from ....evaluation.comparison import Tally, tally
from ....evaluation.neighbours import neighbour_rows
from ....evaluation.own_functions import own_rows
from ....evaluation.paired import Paired, Row, by_class, class_metric, pair
from ....evaluation.parts import Part
from ....evaluation.predictions import Prediction
from ....evaluation.sample_scores import Score
from ....evaluation.scoring import counted_samples, decides_each_class, predictions_at
from ....records.baseline import ClassDifference, Difference, Method, SetComparison
from ....records.contract import Contract, Task
from ....records.figures import is_share
from ....records.files import write_json
from ....records.samples import Labelling, Sample
from ....records.verdict import AGREEMENT, F1, METRICS, is_error
from .gates import INAUDIBLE_DB
from .stages import Translation
from .translating import class_numbers, shared_outputs, with_classes, with_outputs

_FEWEST_SEQUENCES, _STRETCHES = 10, 20
_ROUNDING = 1e-6
Rows = dict[str, list[Row]]


def compare_samples(
    job: Job, labelling: Labelling | None, part: Part | None, metrics: dict[str, str], translation: Translation
) -> None:
    """Writes the differences against labels, or else in each artifact's agreement with its float model."""
    sides = _Sides(job, labelling, part, translation, bool(metrics))
    task, groups = sides.contract.task, _groups(sides.counted.samples)
    direct = sides.tally("old", "new", with_labels=True)
    rows = {name: own for name, own in direct.rows.items() if not name.startswith(AGREEMENT)}
    result, has_labels = SetComparison(method=Method.paired, samples=len(sides.names)), bool(rows)
    if not has_labels:
        main = AGREEMENT + METRICS[task][0]
        result.likeness = {main: alike.new} if (alike := pair(_capped(main, direct.rows.get(main, [])))) else {}
        if "old_reference" in job.inputs:
            rows = _joined(sides.tally("old_reference", "old").rows, sides.tally("reference", "new").rows)
    if any(name.removeprefix(AGREEMENT) == F1 for name in rows) and not decides_each_class(sides.contract, sides.truth):
        rows = {name: own for name, own in rows.items() if name.removeprefix(AGREEMENT) != F1}
    order = [*METRICS[task], F1, *METRICS[Task.signal]]
    rows = dict(sorted(rows.items(), key=lambda item: order.index(item[0].removeprefix(AGREEMENT))))
    for name, own in (rows | (sides.own_metrics(metrics) if metrics else {})).items():
        if paired := pair(own := _capped(name, own), groups):
            result.metrics[name] = _difference(name, paired, paired.interval(), own)
    # Two float models that differ put a sample into different classes.
    if (has_labels or not translation.has_own_reference) and (found := class_metric(task, list(result.metrics))):
        result.class_metric, labels = found[1], sides.contract.labels or []
        for number, figure in by_class(rows[found[0]], groups).items():
            own_difference = _difference(found[0], *figure)
            name = labels[number] if number < len(labels) else f"class {number}"
            fields = {key: getattr(own_difference, key) for key in Difference.__struct_fields__}
            result.classes.append(ClassDifference(number=number, name=name, **fields))
    if direct.defects and result.metrics and task != Task.embed:
        problem = min(direct.defects)[1].replace("the reference model's", "the baseline's")
        result.notes.append(f"{len(direct.defects)} samples are left out, such as one on which {problem}.")
    write_json(job.out / "comparison.json", result)


class _Sides:
    """The predictions of both artifacts and of their float models, in today's classes and outputs."""

    def __init__(
        self, job: Job, labelling: Labelling | None, part: Part | None, translation: Translation, has_metrics: bool
    ) -> None:
        self._job, self.contract = job, Contract.read(job.inputs["contract"])
        self.counted, contract = counted_samples(job, labelling, part, has_metrics), self.contract
        self.truth, self.names = self.counted.truth, [sample.name for sample in self.counted.samples]
        self._old = {"old", *["old_reference"] * translation.has_own_reference}
        self._numbers = class_numbers(translation.labels, contract.labels)
        results = [contract.source_outputs[position] for position in contract.results]
        self._keys = shared_outputs(translation.outputs, [tensor.name for tensor in results])
        has_scores = (contract.decoder or {}).get("name") == Task.classify and results[0].channel_axis is not None
        self._class_count = max(results[0].class_count, 2) if has_scores else None
        self._has_classes = contract.task not in (Task.signal, Task.regress, Task.embed)

    def _read(self, side: str) -> Iterator[Prediction]:
        is_old = side in self._old
        for prediction in predictions_at(set(self.counted.positions), self._job.inputs[side]):
            if not self._has_classes:
                yield with_outputs(prediction, self._keys[not is_old])
            elif is_old:
                yield with_classes(prediction, self.contract.task, self._numbers, self._class_count)
            else:
                yield prediction

    def tally(self, first: str, second: str, with_labels: bool = False) -> Tally:
        """Returns every metric's rows, with the first side as the truth for agreement."""
        task, truth = self.contract.task, self.truth if with_labels else None
        labels: Iterable[object] | None = truth
        if truth and not self._has_classes:
            labels = (with_outputs(own, self._keys[1]) if isinstance(own, dict) else own for own in truth)
        sizes = [sample.size for sample in self.counted.samples if sample.size] or None
        sigmas = truth.keypoint_sigmas if truth else None
        sides = self._read(first), self._read(second)
        found = tally(task, *sides, truth=labels, names=self.names, sizes=sizes, keypoint_sigmas=sigmas)
        if task == Task.embed and len(self.names) > 2:
            neighbours = neighbour_rows(self._read(first), self._read(second), self.names, truth or [])
            found.rows |= {name: list(own) for name, own in neighbours}
        if self.contract.task_is_guess and not with_labels:  # the outputs may be no class scores
            values = [({"output_0": own["values"]} for own in self._read(side)) for side in (first, second)]
            found.rows |= tally(Task.signal, values[0], values[1], names=self.names).rows
        return found

    def own_metrics(self, functions: dict[str, str]) -> Rows:
        """Returns the rows of the user's `eval.metrics`."""
        names = dict(zip(self.counted.positions, self.names, strict=True))
        before, now = (
            {
                m: rows
                for m, rows, fault in own_rows(self._job, functions, names, self.counted.labels, kept)
                if not fault
            }
            for kept in (("old_reference", "old"), ("reference", "new"))
        )
        return _joined(before, now)


def _joined(old: Mapping[str, Sequence[Row]], new: Mapping[str, Sequence[Row]]) -> Rows:
    """Pairs each artifact's records against its own reference, on the samples that both have."""
    joined = {}
    for metric in (metric for metric in new if metric in old):
        before = {name: record for name, _, record in old[metric]}
        joined[metric] = [(name, before[name], record) for name, _, record in new[metric] if name in before]
    return joined


def _capped(metric: str, rows: list[Row]) -> list[Row]:
    if not metric.endswith("_db"):
        return rows
    return [(name, Score(min(old.score, INAUDIBLE_DB)), Score(min(new.score, INAUDIBLE_DB))) for name, old, new in rows]


def _groups(samples: list[Sample]) -> dict[str, Hashable]:
    """Repeats are one sample. So is a sequence, or a stretch of one where there are few."""
    if all(sample.step is None for sample in samples):
        return {sample.name: sample.digest or sample.name for sample in samples}
    sequences = list(accumulate(int(not sample.step) for sample in samples))
    stretches = [position * _STRETCHES // len(samples) for position in range(len(samples))]
    numbers = sequences if sequences[-1] >= _FEWEST_SEQUENCES else stretches
    return {sample.name: number for sample, number in zip(samples, numbers, strict=True)}


def _difference(metric: str, paired: Paired, interval: list[float] | None, rows: list[Row]) -> Difference:
    sign = -1 if is_error(metric) else 1
    gains = sorted((sign * (new.score - old.score), name) for name, old, new in rows)
    lost = [name for gain, name in gains if gain < -_ROUNDING]
    gained = [name for gain, name in sorted(gains, key=lambda own: -own[0]) if gain > _ROUNDING]
    if interval and is_share(metric) and metric.removeprefix(AGREEMENT) not in ("r2", "cosine"):
        interval = np.clip(interval, -1, 1).tolist()
    return Difference(
        old=paired.old,
        new=paired.new,
        interval=interval,
        support=paired.support,
        lost=len(lost),
        gained=len(gained),
        lost_samples=lost,
        gained_samples=gained,
    )
