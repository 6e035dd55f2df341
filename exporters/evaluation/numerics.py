"""How far an artifact's outputs are from the original model's, per output and per channel group."""

import math
from dataclasses import dataclass, field

import numpy as np

from ..records.contract import WITH_OBJECTNESS, Group, Tensor
from ..records.verdict import Deviation
from .accumulators import Max, Mean, Min, Sum
from .pairing import match_detections, with_rows_paired

_EXACT_DB = 200.0  # stands in for infinity, which JSON lacks
NEGLIGIBLE_SCORE = 0.02
TOLERATED_STRAYS = 0.02  # rounding can tip a suppression either way, so this share of detections may lack a partner


def storable(figure: float) -> float:
    """JSON has no infinity, and the difference of two float32 values can overflow."""
    return float(np.nan_to_num(figure))


def decibels(signal: float, noise: float) -> float:
    ratio = signal / noise if noise else math.inf
    return min(10 * math.log10(ratio), _EXACT_DB) if ratio > 0 else -_EXACT_DB


@dataclass
class Errors:
    low: Min = field(default_factory=lambda: Min(0.0))
    high: Max = field(default_factory=lambda: Max(0.0))
    largest: Max = field(default_factory=Max)
    mean: Mean = field(default_factory=Mean)
    signal: Sum = field(default_factory=Sum)
    power: Sum = field(default_factory=Sum)
    noise: Sum = field(default_factory=Sum)

    def add(self, expected: np.ndarray, found: np.ndarray, as_used: list[np.ndarray] | None = None) -> None:
        """With `as_used`, the ratio of signal to noise is that of these two."""
        expected, found = expected.astype(np.float64, "C").ravel(), found.astype(np.float64, "C").ravel()
        error = np.abs(found - expected)
        self.low.add(expected)
        self.high.add(expected)
        self.largest.add(error)
        self.mean.add(error)
        if as_used:
            expected, found = (side.astype(np.float64, "C").ravel() for side in as_used)
            error = found - expected
        for total, values in ((self.signal, expected), (self.power, found), (self.noise, error)):
            total.add(np.einsum("i,i->", values, values))

    def summary(self, name: str, kind: str | None = None, groups: list[Deviation] | None = None) -> Deviation:
        span, largest = (self.high.value or 0.0) - (self.low.value or 0.0), self.largest.value or 0.0
        signal, power, noise = (total.value or 0.0 for total in (self.signal, self.power, self.noise))
        sqnr = decibels(signal, noise)
        cosine = (signal + power - noise) / (2 * math.sqrt(signal * power)) if signal and power else float(not noise)
        figures = span, largest, self.mean.value or 0.0, largest / (span or 1.0), min(cosine, 1.0), sqnr
        return Deviation(name, int(self.mean.weight), *figures, kind, groups)


class Comparison:
    def __init__(self, outputs: list[Tensor]) -> None:
        self._outputs = outputs
        self._whole = [Errors() for _ in outputs]
        self._groups = [[Errors() for _ in tensor.groups] for tensor in outputs]
        self._problems: dict[str, None] = {}
        self._detections = self._strays = 0

    @property
    def is_malformed(self) -> bool:
        return bool(self._problems)

    @property
    def problems(self) -> list[str]:
        strays = f"{self._strays} of {self._detections} detections differ from the original's in class, score or box."
        return [*self._problems, *[strays] * (self._strays > TOLERATED_STRAYS * self._detections)]

    def add(self, expected: list[np.ndarray], found: list[np.ndarray]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Adds one sample's outputs, and returns them as they were compared: ranked rows are paired first."""
        if len(found) != len(expected):
            self._problems[f"It gives {len(found)} outputs, and the original gives {len(expected)}."] = None
            return expected, found
        if self._outputs[0].varies:
            ours, theirs, strays = match_detections(expected, found)
            self._detections += len(expected[0]) + len(found[0])
            self._strays += strays
            expected, found = [array[ours] for array in expected], [array[theirs] for array in found]
        else:
            expected, found = with_rows_paired(self._outputs, expected, found)
        for tensor, whole, groups, want, have in zip(
            self._outputs, self._whole, self._groups, expected, found, strict=True
        ):
            if have.shape != want.shape:
                self._problems[f"{tensor.name} has the shape {list(have.shape)}, not {list(want.shape)}."] = None
            elif not np.isfinite(have).all():
                self._problems[f"{tensor.name} holds NaN or infinity."] = None
            else:
                whole.add(want, have)
                for group, errors in zip(tensor.groups, groups, strict=True):
                    sides = _channels(want, group), _channels(have, group)
                    errors.add(*sides, [_class_scores(side, group) for side in sides if group.name == WITH_OBJECTNESS])
        return expected, found

    def summary(self) -> list[Deviation]:
        return [
            whole.summary(
                tensor.name,
                tensor.kind if tensor.kind != "value" else None,
                [e.summary(g.name, g.kind) for g, e in zip(tensor.groups, groups, strict=True)],
            )
            for tensor, whole, groups in zip(self._outputs, self._whole, self._groups, strict=True)
        ]


def _channels(values: np.ndarray, group: Group) -> np.ndarray:
    return values.take(group.channels, group.axis)


def _class_scores(values: np.ndarray, group: Group) -> np.ndarray:
    """Where there is no object, the class channels were never trained, and nothing reads them."""
    objectness, classes = np.split(values, [1], group.axis)
    return objectness * classes
