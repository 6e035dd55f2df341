"""How far an artifact's outputs are from the original model's, per output and per channel group."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgebake.contract import Group, Tensor
from edgebake.evaluation.accumulators import Max, Mean, Min, Sum

_EXACT_DB = 200.0  # stands in for infinity, which JSON lacks


@dataclass
class Errors:
    low: Min = field(default_factory=lambda: Min(0.0))
    high: Max = field(default_factory=lambda: Max(0.0))
    largest: Max = field(default_factory=Max)
    mean: Mean = field(default_factory=Mean)
    signal: Sum = field(default_factory=Sum)
    power: Sum = field(default_factory=Sum)
    noise: Sum = field(default_factory=Sum)

    def add(self, expected: np.ndarray, found: np.ndarray) -> None:
        expected, found = expected.astype(np.float64), found.astype(np.float64)
        error = np.abs(found - expected)
        self.low.add(expected)
        self.high.add(expected)
        self.largest.add(error)
        self.mean.add(error)
        for total, values in ((self.signal, expected), (self.power, found), (self.noise, error)):
            total.add(np.square(values))

    def summary(self) -> dict[str, Any]:
        """The range is that of the original's values, with zero included."""
        span, largest = (self.high.value or 0.0) - (self.low.value or 0.0), self.largest.value or 0.0
        signal, power, noise = (total.value or 0.0 for total in (self.signal, self.power, self.noise))
        sqnr = _EXACT_DB if not noise else 10 * math.log10(signal / noise) if signal else -_EXACT_DB
        cosine = (signal + power - noise) / (2 * math.sqrt(signal * power)) if signal and power else float(not noise)
        return {
            "values": int(self.mean.weight),
            "range": span,
            "max_error": largest,
            "mean_error": self.mean.value or 0.0,
            "relative_error": largest / (span or 1.0),
            "cosine": min(cosine, 1.0),
            "sqnr_db": min(sqnr, _EXACT_DB),
        }


class Comparison:
    def __init__(self, outputs: list[Tensor]) -> None:
        self._outputs = outputs
        self._whole = [Errors() for _ in outputs]
        self._groups = [[Errors() for _ in tensor.groups] for tensor in outputs]
        self.problems: dict[str, None] = {}

    def add(self, expected: list[np.ndarray], found: list[np.ndarray]) -> None:
        if len(found) != len(expected):
            self.problems[f"It gives {len(found)} outputs, and the original {len(expected)}."] = None
            return
        for tensor, whole, groups, want, have in zip(
            self._outputs, self._whole, self._groups, expected, found, strict=True
        ):
            if have.shape != want.shape:
                self.problems[f"{tensor.name} has the shape {list(have.shape)}, not {list(want.shape)}."] = None
            elif not np.isfinite(have).all():
                self.problems[f"{tensor.name} holds NaN or infinity."] = None
            else:
                if tensor.unordered_axis is not None:
                    want, have = match_rows(want, have, tensor)
                whole.add(want, have)
                for group, errors in zip(tensor.groups, groups, strict=True):
                    errors.add(_channels(want, group), _channels(have, group))

    def summary(self) -> list[dict[str, Any]]:
        return [
            {
                "name": tensor.name,
                **whole.summary(),
                "groups": [
                    {"name": g.name, "kind": g.kind, **e.summary()} for g, e in zip(tensor.groups, groups, strict=True)
                ],
            }
            for tensor, whole, groups in zip(self._outputs, self._whole, self._groups, strict=True)
        ]


def match_rows(expected: np.ndarray, found: np.ndarray, tensor: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Pairs the better half of each [1, rows, channels] table with rows of the other, one to one.

    Which rows just make the cut is decided by differences too small to matter, so the worse half is only searched.
    """
    from scipy.optimize import linear_sum_assignment

    want, have = expected[0].astype(np.float64), found[0].astype(np.float64)
    cost = np.zeros((len(want), len(have)))
    for group in tensor.groups or [Group("", "value", 2, [[0, want.shape[1], 1]])]:
        channels = group.channels[:8]  # enough to tell rows apart
        distance = np.abs(want[:, None, channels] - have[None, :, channels]).mean(2)
        cost += distance > 0.5 if group.kind == "index" else distance / (np.abs(want[:, channels]).max() or 1)
    half = (len(want) + 1) // 2
    ours, theirs = linear_sum_assignment(cost[:half]), linear_sum_assignment(cost[:, :half])
    return expected[:, np.concatenate([ours[0], theirs[0]])], found[:, np.concatenate([ours[1], theirs[1]])]


def _channels(values: np.ndarray, group: Group) -> np.ndarray:
    return values.take(group.channels, group.axis)
