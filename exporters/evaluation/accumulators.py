"""Running statistics whose shards merge to the result of a single pass. A NaN that goes in comes out."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, TypedDict

import numpy as np
from numpy.typing import ArrayLike


class State(TypedDict, total=False):
    """An accumulator as JSON. Each kind has some of these."""

    kind: str
    total: float | str
    weight: float
    value: float | str | None
    count: int
    higher_is_worse: bool
    samples: list[list[Any]]


def _encode(number: float) -> float | str:
    """JSON has no NaN or infinity, so they travel as the words that float() reads back."""
    return number if math.isfinite(number) else str(number)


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

    def to_json(self) -> State:
        return {"kind": "mean", "total": _encode(self.total), "weight": self.weight}

    @classmethod
    def from_json(cls, state: State) -> Self:
        return cls(float(state["total"]), state["weight"])


@dataclass
class _Reduction:
    kind: ClassVar[str]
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

    def to_json(self) -> State:
        return {"kind": self.kind, "value": None if self.value is None else _encode(self.value)}

    @classmethod
    def from_json(cls, state: State) -> Self:
        return cls(None if state["value"] is None else float(state["value"]))


class Sum(_Reduction):
    kind, operation = "sum", np.add


class Min(_Reduction):
    kind, operation = "min", np.minimum


class Max(_Reduction):
    kind, operation = "max", np.maximum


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

    def to_json(self) -> State:
        samples = [[name, _encode(score)] for name, score in self.value]
        return {"kind": "worst", "count": self.count, "higher_is_worse": self.higher_is_worse, "samples": samples}

    @classmethod
    def from_json(cls, state: State) -> Self:
        return cls(state["count"], state["higher_is_worse"], [(name, float(score)) for name, score in state["samples"]])


Accumulator = Mean | Sum | Min | Max | Worst


def from_json(state: State) -> Accumulator:
    kinds: dict[str, type[Accumulator]] = {"mean": Mean, "sum": Sum, "min": Min, "max": Max, "worst": Worst}
    return kinds[state["kind"]].from_json(state)
