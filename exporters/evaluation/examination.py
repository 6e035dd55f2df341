"""All that is measured on an artifact's outputs, sample by sample."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..records.contract import Role, Tensor
from ..records.verdict import Bias, Finding, Measure, Measurements
from .anatomy import Anatomy, as_real, without_masks
from .channels import FEWEST_OBJECTS, TableErrors
from .excerpts import SampleOutputs, excerpt, stride
from .numerics import NEGLIGIBLE_SCORE, Comparison, decibels, storable
from .tables import survey

_PICTURE_LIKENESS = 0.95
_STILL = 1e-4  # of an output's size. What varies by less is the original's own rounding
Reference = Callable[[], Iterable[SampleOutputs]]  # it is read more than once


def examine(tensors: list[Tensor], reference: Reference, found: Iterable[SampleOutputs]) -> Measurements:
    with np.errstate(over="ignore", invalid="ignore"):
        return _examine(tensors, reference, found)


def _examine(tensors: list[Tensor], reference: Reference, found: Iterable[SampleOutputs]) -> Measurements:
    whole, detections = Comparison(tensors), Comparison(tensors[:3])
    likeness = [sample.likeness for sample in reference() if sample.is_whole]
    is_like_input: list[bool] = (np.median(likeness, 0) > _PICTURE_LIKENESS).tolist() if likeness else []
    surveyed = survey(tensors, lambda: (sample.arrays for sample in reference() if sample.is_whole))
    tables = [TableErrors(table, is_like_input) for table in surveyed]
    anatomies = {position: anatomy for table in surveyed for position, anatomy in table.outputs.items()}
    each = {position: EverySample(anatomy) for position, anatomy in sorted(anatomies.items())}
    sums = [BiasSums() for _ in tensors]
    problems: dict[str, None] = {}
    for number, (actual, expected) in enumerate(zip(found, reference(), strict=True), 1):
        want, have = expected.arrays, actual.arrays
        if expected.is_whole:
            want, have = whole.add(want, have)
        elif not whole.is_malformed:
            problems |= dict.fromkeys(_non_finite(tensors, expected, actual))
            if tensors[0].varies and not problems:
                detections.add(want[:3], have[:3])
        if whole.is_malformed or problems:
            continue
        for position, errors in each.items():
            errors.add(number, want[position], have[position], expected.is_whole)
        for table in tables if expected.is_whole else []:
            table.add(want, have)
        for position, own in enumerate(sums if expected.is_whole else []):
            own.add(want[position], have[position])
    if named := list(dict.fromkeys([*whole.problems, *problems, *detections.problems])):
        return Measurements({}, named, whole.summary())
    findings = [finding for table in tables for finding in table.findings()]
    findings += [finding for errors in each.values() for finding in errors.findings()]
    scoring = [anatomy for anatomy in anatomies.values() if len(anatomy.scores)]
    objects = [errors.objects for errors, table in zip(tables, surveyed, strict=True) if table.is_detector]
    return Measurements(
        {},
        [],
        whole.summary(),
        findings,
        responds=len(anatomies) < len(tensors) or any(anatomy.moves_by(_STILL) for anatomy in anatomies.values()),
        fires=sum(objects) >= FEWEST_OBJECTS if objects else not scoring or any(each.fires for each in scoring),
        with_objectness=[each.name for table in surveyed if table.has_objectness for each in table.outputs.values()],
        biases={tensor.name: own.bias() for tensor, own in zip(tensors, sums, strict=True)},
    )


class BiasSums:
    """Sums one output's signed errors over the samples."""

    def __init__(self) -> None:
        self._along = self._signal = 0.0
        self._errors, self._count = np.zeros(0, np.float32), 0  # of the samples that are as large as the first

    def add(self, want: np.ndarray, have: np.ndarray) -> None:
        want, have = (side.ravel() for side in without_masks(as_real(want), as_real(have)))
        error = have - want
        self._along += float(error @ want)
        self._signal += float(want @ want)
        if not self._count:
            self._errors, self._count = error, 1
        elif error.shape == self._errors.shape:
            self._errors += error
            self._count += 1

    def bias(self) -> Bias:
        offset = np.sqrt(self._errors @ self._errors / (self._errors.size or 1)) / (self._count or 1)
        return Bias(storable(self._along / (self._signal or 1)), storable(float(offset)))


class EverySample:
    """One output on every sample, whole or as an excerpt, with each channel in units of its own range."""

    def __init__(self, anatomy: Anatomy) -> None:
        self._anatomy, ranges = anatomy, anatomy.ranges()
        sides = [anatomy.width if axis == anatomy.axis else 1 for axis in range(len(anatomy.shape))]
        self._by_channel, self._widest = ranges.reshape(sides), ranges.max()
        self._excerpted = np.broadcast_to(self._by_channel, anatomy.shape)
        if excerpt(self._excerpted).shape != anatomy.shape:
            self._excerpted = np.append(self._excerpted.flat[:: stride(anatomy.shape)], [self._widest] * 2)
        self._usual_power = float((anatomy.power / np.square(ranges)).mean())
        self._error, self._sqnr = (0.0, 1), (decibels(1, 0), 1)
        self._signal = self._noise = self._largest = 0.0  # of the samples of which there are only excerpts

    def add(self, number: int, want: np.ndarray, have: np.ndarray, is_whole: bool) -> None:
        ranges = self._excerpted
        if self._anatomy.is_ranked and is_whole:  # its rows were paired, and may be fewer
            ranges = self._by_channel
        elif self._anatomy.is_ranked:
            want, have, ranges = *(np.array([side.min(), side.max()]) for side in (want, have)), self._widest
        elif is_whole:
            want, have = excerpt(want), excerpt(have)
        want, have = as_real(want), as_real(have)
        if not np.isfinite(want).all():
            return
        want, have = without_masks(want, have)
        size, difference = np.abs(want), np.abs(have - want)
        if not is_whole:
            self._signal += float(np.square(size, dtype=np.float64).sum())
            self._noise += float(np.square(difference, dtype=np.float64).sum())
            self._largest = max(self._largest, float(difference.max()))
        # Rounding grows with a sample that is larger than any of those that set the ranges.
        ranges = np.maximum(ranges, np.minimum(ranges * (size / ranges).max(), size.max()))
        error = difference / ranges
        signal = max(float(np.square(size / ranges).mean()), self._usual_power)
        self._error = max(self._error, (float(error.max()), number), key=lambda worst: worst[0])
        self._sqnr = min(self._sqnr, (decibels(signal or 1, np.square(error).mean()), number))

    def findings(self) -> Iterator[Finding]:
        anatomy, name = self._anatomy, self._anatomy.name
        # A tie can go either way, and then changes a class number or a rank by a whole step.
        may_jump = anatomy.is_ranked or anatomy.is_whole_numbers
        for measure, (value, number) in ((Measure.sample_error, self._error), (Measure.sample_sqnr, self._sqnr)):
            if measure == Measure.sample_sqnr or not may_jump:
                yield Finding(measure, name, f"sample {number}", storable(value))
        is_negligible = len(anatomy.scores) and self._largest < NEGLIGIBLE_SCORE
        if self._noise and not is_negligible and anatomy.tensor.role != Role.classes:
            yield Finding(Measure.excerpts, name, "the other samples", storable(decibels(self._signal, self._noise)))


def _non_finite(tensors: list[Tensor], expected: SampleOutputs, actual: SampleOutputs) -> Iterator[str]:
    for tensor, want, have in zip(tensors, expected.arrays, actual.arrays, strict=False):
        if np.isfinite(want).all() and not np.isfinite(have).all():
            yield f"{tensor.name} holds NaN or infinity."
        elif not tensor.varies and want.shape != have.shape:
            yield f"On some samples, {tensor.name} has another shape than the original's."
