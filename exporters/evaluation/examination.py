"""All that is measured on an artifact's outputs, sample by sample."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..records.contract import Tensor
from ..records.verdict import Finding, Measure, Measurements
from .anatomy import Anatomy, Survey, without_masks
from .channels import ChannelErrors, Table
from .excerpts import SampleOutputs, excerpt, stride
from .numerics import Comparison, decibels, match_rows, storable

_PICTURE_LIKENESS = 0.95
Reference = Callable[[], Iterable[SampleOutputs]]  # it is read more than once


def examine(tensors: list[Tensor], reference: Reference, found: Iterable[SampleOutputs]) -> Measurements:
    with np.errstate(over="ignore", invalid="ignore"):
        return _examine(tensors, reference, found)


def _examine(tensors: list[Tensor], reference: Reference, found: Iterable[SampleOutputs]) -> Measurements:
    whole, detections, errors = Comparison(tensors), Comparison(tensors[:3]), _survey(tensors, reference)
    by_rows = defaultdict(list)
    for position, output in errors.items():
        by_rows[output.anatomy.rows].append(position)
    tables = [(positions, Table([errors[p] for p in positions])) for positions in by_rows.values()]
    if surveyed := [(positions, table) for positions, table in tables if table.needs_survey]:
        for sample in (sample for sample in reference() if sample.is_whole):
            for positions, table in surveyed:
                table.survey([errors[p].anatomy.table(_real(sample.arrays[p])) for p in positions])
    each = {position: WorstSample(tensors[position], output) for position, output in errors.items()}
    problems: dict[str, None] = {}
    for number, (actual, expected) in enumerate(zip(found, reference(), strict=True), 1):
        if expected.is_whole:
            whole.add(expected.arrays, actual.arrays)
        elif not whole.is_malformed:
            problems |= dict.fromkeys(_non_finite(tensors, expected, actual))
            if tensors[0].varies and not problems:
                detections.add(expected.arrays[:3], actual.arrays[:3])
        if whole.is_malformed or problems:
            continue
        for position, worst in each.items():
            worst.add(number, expected.arrays[position], actual.arrays[position], expected.is_whole)
        for positions, table in tables if expected.is_whole else []:
            pairs = [errors[p].tables(_real(expected.arrays[p]), _real(actual.arrays[p])) for p in positions]
            table.add(*map(list, zip(*pairs, strict=True)))
    if named := list(dict.fromkeys([*whole.problems, *problems, *detections.problems])):
        return Measurements({}, named, whole.summary())
    findings = [finding for _, table in tables for finding in table.findings()]
    findings += [finding for worst in each.values() for finding in worst.findings()]
    return Measurements({}, [], whole.summary(), findings)


class WorstSample:
    """One output on every sample, with each channel in units of its own range."""

    def __init__(self, tensor: Tensor, errors: ChannelErrors) -> None:
        self._tensor, anatomy = tensor, errors.anatomy
        # A tie can go either way, and then changes a class number or a rank by a whole step.
        self._may_jump = errors.is_ranked or anatomy.is_whole_numbers
        ranges = anatomy.ranges()
        sides = [anatomy.width if axis == anatomy.axis else 1 for axis in range(len(anatomy.shape))]
        self._ranges = np.broadcast_to(ranges.reshape(sides), anatomy.shape)
        if excerpt(self._ranges).shape != anatomy.shape:
            self._ranges = np.append(self._ranges.flat[:: stride(anatomy.shape)], [ranges.max()] * 2)
        self._usual_power = float((anatomy.power / np.square(ranges)).mean())
        self._error, self._sqnr = (0.0, 1), (decibels(1, 0), 1)

    def add(self, number: int, want: np.ndarray, have: np.ndarray, is_whole: bool) -> None:
        want, have = (_real(excerpt(array) if is_whole else array) for array in (want, have))
        if not np.isfinite(want).all():
            return
        ranges = self._ranges
        if self._tensor.unordered_axis is not None and want.ndim == 3:
            want, have = match_rows(want, have, self._tensor)
            ranges = ranges.max(1, keepdims=True)
        elif self._tensor.unordered_axis is not None:
            want, have, ranges = want[-2:], have[-2:], ranges[-2:]
        want, have = without_masks(want, have)
        size = np.abs(want)
        # Rounding grows with a sample that is larger than any of those that set the ranges.
        ranges = np.maximum(ranges, np.minimum(ranges * (size / ranges).max(), size.max()))
        error = np.abs(have - want) / ranges
        signal = max(float(np.square(size / ranges).mean()), self._usual_power)
        self._error = max(self._error, (float(error.max()), number), key=lambda worst: worst[0])
        self._sqnr = min(self._sqnr, (decibels(signal or 1, np.square(error).mean()), number))

    def findings(self) -> Iterator[Finding]:
        for measure, (value, number) in ((Measure.sample_error, self._error), (Measure.sample_sqnr, self._sqnr)):
            if measure == Measure.sample_sqnr or not self._may_jump:
                yield Finding(measure, self._tensor.name, f"sample {number}", storable(value))


def _survey(tensors: list[Tensor], reference: Reference) -> dict[int, ChannelErrors]:
    """By position, each output that has values and keeps its shape."""
    surveys: dict[int, Survey] = {}
    steady, likeness = {p for p, tensor in enumerate(tensors) if not tensor.varies}, []
    for sample in (sample for sample in reference() if sample.is_whole):
        likeness.append(sample.likeness)
        for position in sorted(steady):
            values = _real(sample.arrays[position])
            if position not in surveys:
                surveys[position] = Survey(values)
            if values.size and values.shape == surveys[position].first.shape:
                surveys[position].add(values)
            else:
                steady.remove(position)
    surveys = {position: survey for position, survey in surveys.items() if position in steady}
    ranked = {length for survey in surveys.values() if survey.is_varying for length in survey.sorted_lengths}
    return {
        position: ChannelErrors(
            Anatomy(tensors[position], survey),
            is_ranked=tensors[position].unordered_axis is not None or bool(ranked & set(survey.first.shape[:2])),
            is_picture=bool(np.median(likeness, 0)[position] > _PICTURE_LIKENESS),
        )
        for position, survey in surveys.items()
    }


def _non_finite(tensors: list[Tensor], expected: SampleOutputs, actual: SampleOutputs) -> Iterator[str]:
    for tensor, want, have in zip(tensors, expected.arrays, actual.arrays, strict=False):
        if np.isfinite(want).all() and not np.isfinite(have).all():
            yield f"{tensor.name} holds NaN or infinity."
        elif not tensor.varies and want.shape != have.shape:
            yield f"On some samples, {tensor.name} has another shape than the original's."


def _real(array: np.ndarray) -> np.ndarray:
    return np.atleast_1d(array).astype(np.float32, copy=False)
