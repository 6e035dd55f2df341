"""Running statistics whose shards merge to the result of a single pass. A NaN that goes in comes out."""

import math
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike


@dataclass
class Mean:
    total: float = 0.0
    weight: float = 0.0

    def add(self, values: ArrayLike, weight: float | None = None) -> None:
        """Adds values that count once each, or a batch's mean with the batch size as its weight."""
        array = np.asarray(values, np.float64)
        if array.size:
            with np.errstate(invalid="ignore"):
                self.total += float(array.sum() if weight is None else array.mean() * weight)
            self.weight += array.size if weight is None else float(weight)

    def merge(self, other: Self) -> Self:
        return type(self)(self.total + other.total, self.weight + other.weight)

    @property
    def value(self) -> float | None:
        return self.total / self.weight if self.weight else None


@dataclass
class _Reduction:
    operation: ClassVar[np.ufunc]
    value: float | None = None

    def add(self, values: ArrayLike) -> None:
        array = np.asarray(values, np.float64)
        if array.size:
            with np.errstate(invalid="ignore"):
                batch = self.operation.reduce(array, axis=None)
                self.value = float(batch if self.value is None else self.operation(self.value, batch))

    def merge(self, other: Self) -> Self:
        merged = type(self)(self.value)
        merged.add([] if other.value is None else other.value)
        return merged


class Sum(_Reduction):
    operation = np.add


class Min(_Reduction):
    operation = np.minimum


class Max(_Reduction):
    operation = np.maximum


@dataclass
class Worst:
    """The `count` samples with the lowest scores, or the highest. NaN is worst of all; names break ties."""

    count: int = 5
    higher_is_worse: bool = False
    value: list[tuple[str, float]] = field(default_factory=list)

    def add(self, name: str, score: float) -> None:
        self.value = sorted([*self.value, (name, float(score))], key=self._rank)[: self.count]

    def _rank(self, sample: tuple[str, float]) -> tuple[bool, float, str]:
        name, score = sample
        return (False, 0.0, name) if math.isnan(score) else (True, -score if self.higher_is_worse else score, name)

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.count, self.higher_is_worse, sorted(self.value + other.value, key=self._rank)[: self.count]
        )
