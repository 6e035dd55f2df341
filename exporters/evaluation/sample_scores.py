"""What one sample contributes to a metric. Any weighting of the samples can be scored from these records alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

MAX_DECIBELS = 150.0  # beyond float32's precision; it stands for "identical", since JSON has no infinity


class Record(Protocol):
    @property
    def support(self) -> int:
        """The number of objects or samples that it stands for."""

    @property
    def score(self) -> float:
        """How well this sample went, to find the worst ones."""

    @classmethod
    def estimate(cls, records: Sequence[Any], weights: np.ndarray) -> np.ndarray:
        """The metric for each column of `weights` [samples, draws]; NaN where it is undefined."""


def divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(numerator, denominator, out=np.full(numerator.shape, np.nan), where=denominator > 0)


@dataclass(frozen=True, slots=True)
class Score:
    """A number that is averaged over samples."""

    score: float
    support: int = 1

    @classmethod
    def estimate(cls, records: Sequence[Self], weights: np.ndarray) -> np.ndarray:
        scores = np.array([record.score for record in records])
        weights = weights * np.array([record.support for record in records])[:, None]
        # Not a matrix product, whose rounding would depend on the machine's BLAS.
        return divide((scores[:, None] * weights).sum(axis=0), weights.sum(axis=0))


@dataclass(frozen=True, slots=True)
class Hits(Score):
    """The share of a sample's rows that a classifier got right."""

    classes: tuple[int, ...] = ()  # the true ones
    hits: tuple[bool, ...] = ()  # whether the row of each was right


@dataclass(frozen=True, slots=True)
class PixelCounts:
    """The intersection and union of each class that is labelled or predicted in one image."""

    classes: np.ndarray
    intersections: np.ndarray
    unions: np.ndarray

    @classmethod
    def count(cls, truth: np.ndarray, predicted: np.ndarray) -> Self:
        # Class maps are mostly flat, so counting runs is several times quicker than counting pixels.
        truth, predicted = truth.ravel(), predicted.ravel()
        is_start = np.ones(truth.size, bool)
        is_start[1:] = (truth[1:] != truth[:-1]) | (predicted[1:] != predicted[:-1])
        starts = np.flatnonzero(is_start)
        scored = truth[starts] >= 0
        pixels = np.diff(starts, append=truth.size)[scored]
        truth, predicted = (values[starts[scored]].astype(np.intp) for values in (truth, predicted))
        length = max(truth.max(initial=0), predicted.max(initial=0)) + 1
        intersections = np.bincount(truth, pixels * (truth == predicted), length).astype(np.int64)
        areas = np.bincount(truth, pixels, length) + np.bincount(predicted, pixels, length)
        unions = areas.astype(np.int64) - intersections
        classes = np.flatnonzero(unions)
        return cls(classes, intersections[classes], unions[classes])

    @property
    def support(self) -> int:
        return int(len(self.classes) > 0)

    @property
    def score(self) -> float:
        return float((self.intersections / self.unions).mean()) if len(self.classes) else 1.0

    @classmethod
    def estimate(cls, records: Sequence[Self], weights: np.ndarray) -> np.ndarray:
        classes = np.unique(np.concatenate([record.classes for record in records]))
        intersections, unions = np.zeros((2, len(classes), weights.shape[1]), np.int64)
        for record, weight in zip(records, weights, strict=True):
            rows = np.searchsorted(classes, record.classes)
            intersections[rows] += record.intersections[:, None] * weight
            unions[rows] += record.unions[:, None] * weight
        return divide(np.nansum(divide(intersections, unions), axis=0), (unions > 0).sum(axis=0))


@dataclass(frozen=True, slots=True)
class Decisions:
    """A classifier's yes or no on each class by itself. Over all samples, they give the micro-averaged F1."""

    shared: int  # the classes that are both true and predicted
    total: int  # those that are true, plus those that are predicted
    support: int
    classes: tuple[int, ...] = ()  # the true ones
    hits: tuple[bool, ...] = ()  # whether each was predicted

    @classmethod
    def count(cls, truth: np.ndarray, predicted: np.ndarray) -> Self:
        both = truth & predicted
        rows, classes = np.broadcast_to(truth, both.shape).nonzero()
        each = tuple(classes.tolist()), tuple(both[rows, classes].tolist())
        return cls(int(both.sum()), int(truth.sum() + predicted.sum()), int(truth.sum()), *each)

    @property
    def score(self) -> float:
        return 2 * self.shared / self.total if self.total else 1.0

    @classmethod
    def estimate(cls, records: Sequence[Self], weights: np.ndarray) -> np.ndarray:
        shared, total = np.array([[record.shared, record.total] for record in records]).T @ weights.astype(np.int64)
        return divide(2 * shared, total)


class RootMeanSquare(Score):
    """Its score is one sample's root mean square error."""

    @classmethod
    def estimate(cls, records: Sequence[Self], weights: np.ndarray) -> np.ndarray:
        return np.sqrt(Score.estimate([Score(record.score**2) for record in records], weights))


@dataclass(frozen=True, slots=True)
class Residuals:
    """For each quantity of a regression: its true mean, mean square and mean squared error in one sample."""

    moments: np.ndarray
    support: int = 1

    @classmethod
    def of(cls, target: np.ndarray, estimate: np.ndarray) -> Self:
        """Both have a row for each time that the quantities occur."""
        return cls(np.array([target, np.square(target), np.square(estimate - target)]).mean(1))

    @property
    def score(self) -> float:
        return -float(np.sqrt(self.moments[2].mean()))

    @classmethod
    def estimate(cls, records: Sequence[Self], weights: np.ndarray) -> np.ndarray:
        """R², as the mean over the quantities that vary."""
        moments = np.stack([record.moments for record in records])
        mean, square, error = np.einsum("smq,sd->mqd", moments, weights.astype(np.float64)) / weights.sum(0)
        varies = (variance := square - np.square(mean)) > 1e-12 * square
        return 1 - divide(np.nansum(divide(error, variance * varies), 0), varies.sum(0))


def signal_to_distortion(target: np.ndarray, estimate: np.ndarray) -> float | None:
    """In dB; None for a silent target, against which no ratio exists."""
    target = target.astype(np.float64).ravel()
    signal, distortion = np.square(target).sum(), np.square(target - estimate.ravel()).sum()
    if signal == 0:
        return None
    with np.errstate(divide="ignore", over="ignore"):
        return float(np.clip(10 * np.log10(signal / distortion), -MAX_DECIBELS, MAX_DECIBELS))
