"""Compares outputs at the grain at which they are used: by channel, and a detector's where it fires."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np

from ..records.contract import Role
from ..records.verdict import Finding, Measure
from .anatomy import FEW_CHANNELS, FIRING, Anatomy, Part, as_real, describe, typical, without_masks
from .boxes import BoxOverlap
from .numerics import decibels, storable
from .tables import Table

# As if this much more had been seen, and had agreed: one borderline score is no evidence.
_PRIOR_SCORE, _PRIOR_PER_CHANNEL, _PRIOR_SYMBOLS = 2.0, 5.0, 20
FEWEST_OBJECTS = 16
_STILL = 0.1
_NEGLIGIBLE = 1e-4  # of the typical channel
_GRADED = 0.15  # decisions keep near 0 and 1. The mean of p(1-p) is 1/6 for evenly spread values
_BY_ROLE: dict[Role | None, Measure] = {Role.image: Measure.picture, Role.boxes: Measure.objects}
_BY_ROLE |= dict.fromkeys((Role.values, Role.points), Measure.quantity)


class Moments:
    """Of each channel, on some rows."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self.total, self.squares, self.noise = np.zeros((3, width))

    def add(self, want: np.ndarray, have: np.ndarray) -> None:
        want = want.astype(np.float64)
        self.rows += len(want)
        self.total += want.sum(0)
        self.squares += np.square(want).sum(0)
        self.noise += np.square(have - want).sum(0)

    @property
    def variance(self) -> np.ndarray:
        return np.maximum(self.squares / self.rows - np.square(self.total / self.rows), 0)


class Overlap:
    """Of each channel's scores, where the original or the file fires."""

    def __init__(self, width: int) -> None:
        self.apart, self.either = np.zeros((2, width))

    def add(self, want: np.ndarray, have: np.ndarray, thresholds: np.ndarray) -> None:
        rows, channels = np.nonzero(np.maximum(want, have) > thresholds)
        want, have = want[rows, channels].clip(0), have[rows, channels].clip(0)
        self.apart += np.bincount(channels, np.abs(want - have), len(self.apart))
        self.either += np.bincount(channels, np.maximum(want, have), len(self.apart))

    def share(self, channels: np.ndarray, prior: float) -> float:
        return float(1 - self.apart[channels].sum() / (self.either[channels].sum() + prior))


class ChannelErrors:
    """One output. `is_like_input`: it resembles the picture that the model takes."""

    def __init__(self, anatomy: Anatomy, *, is_like_input: bool) -> None:
        self.anatomy, self._is_like_input = anatomy, is_like_input
        self._rows = 0
        self._largest, self._noise = np.zeros((2, anatomy.width))
        self._first: np.ndarray | None = None
        self._varies = np.zeros(anatomy.width, bool)
        self._thresholds = np.full(anatomy.width, np.inf, np.float32)
        for part in anatomy.parts:
            if part.holds_scores:
                self._thresholds[part.channels] = anatomy.threshold(part.channels)
        self._everywhere, self._on_objects = Overlap(anatomy.width), Overlap(anatomy.width)
        self._objects = Moments(anatomy.width)
        self._symbols = self._same_symbols = 0

    def add(self, want: np.ndarray, have: np.ndarray, objects: np.ndarray | None) -> None:
        """Takes one sample's tables. `objects` are the rows in which the original finds something."""
        error = np.abs(have - want)
        self._rows += len(want)
        self._largest = np.maximum(self._largest, error.max(0))
        self._noise += np.einsum("rc,rc->c", error, error, dtype=np.float64)
        if self._first is None or self._first.shape != have.shape:
            self._first = have
        elif len(still := np.flatnonzero(~self._varies)):
            self._varies[still] = (have[:, still] != self._first[:, still]).any(0)
        if len(self.anatomy.scores):
            self._everywhere.add(want, have, self._thresholds)
        if objects is not None:
            self._objects.add(want[objects], have[objects])
            self._on_objects.add(want[objects], have[objects], self._thresholds)
        elif self.anatomy.is_ranked:  # these are its best rows, which vary more than the rest
            self._objects.add(want, have)
        if self.anatomy.is_sequence:
            read = _read(want), _read(have)
            self._symbols += max(map(len, read))
            self._same_symbols += sum(run.size for run in SequenceMatcher(None, *read, False).get_matching_blocks())
        elif self.anatomy.tensor.role == Role.classes:
            counts = (want != 0) | (have != 0) | (not self.anatomy.is_map)  # in a map, class 0 is the background
            self._symbols += int(counts.sum())
            self._same_symbols += int((counts & (error < 0.5)).sum())

    def findings(self, is_detector: bool, objectness: np.ndarray | None) -> Iterator[Finding]:
        """`is_detector`: only its rows of objects are used. With `objectness`, other scores mean nothing elsewhere."""
        anatomy, shares = self.anatomy, self._largest / self.anatomy.ranges()
        for part in anatomy.parts:
            worst = part.channels[shares[part.channels].argmax()]
            yield self._finding(Measure.channel_error, self._name(worst), float(shares[worst]))
            if part.holds_scores:
                yield from self._score_findings(part, objectness)
            else:
                yield from self._value_findings(part, is_detector)
        wrong = self._symbols - self._same_symbols
        if anatomy.is_sequence:
            yield self._finding(Measure.sequence, "", 1 - wrong / (self._symbols + _PRIOR_SYMBOLS))
        elif anatomy.tensor.role == Role.classes:
            share = 1 - wrong / (count := self._symbols + _PRIOR_SCORE)
            # A top-k's indices may be positions, of which the next one is nearly as good.
            is_sure = anatomy.tensor.role_is_stated or not anatomy.is_ranked
            yield Finding(
                Measure.classes if is_sure else Measure.perhaps_classes,
                anatomy.name,
                "",
                share,
                1.96 * (share * (1 - share) / count) ** 0.5,
            )

    def _finding(self, measure: Measure, detail: str, value: float) -> Finding:
        return Finding(measure, self.anatomy.name, detail, storable(value))

    def _name(self, *channels: int) -> str:
        return "" if len(channels) == self.anatomy.width else describe(np.array(channels))

    def _dead(self, part: Part, should_vary: np.ndarray) -> Iterator[Finding]:
        if len(channels := part.channels[should_vary & (self.anatomy.variation[part.channels] > 0)]):
            dead = channels[~self._varies[channels]]
            yield self._finding(Measure.dead, self._name(*dead) if len(dead) else part.name, len(dead))

    def _score_findings(self, part: Part, objectness: np.ndarray | None) -> Iterator[Finding]:
        anatomy, channels = self.anatomy, part.channels
        yield from self._dead(part, anatomy.high[channels] - anatomy.low[channels] > anatomy.threshold(channels))
        judged = [(channels, self._everywhere)]
        if objectness is not None:
            is_it = np.isin(channels, objectness)
            judged = [(channels[is_it], self._everywhere), (channels[~is_it], self._on_objects)]
        for chosen, overlap in judged:
            if not overlap.either[chosen].any():
                continue
            yield self._finding(Measure.scores, self._name(*chosen), overlap.share(chosen, _PRIOR_SCORE))
            shares = 1 - overlap.apart[chosen] / (overlap.either[chosen] + _PRIOR_PER_CHANNEL)
            if len(chosen) > 1:
                measure = Measure.one_score if len(chosen) <= FEW_CHANNELS else Measure.one_of_many_scores
                yield self._finding(measure, self._name(chosen[shares.argmin()]), float(shares.min()))
        # A sigmoid may also bound a picture or a coordinate, which is used as it is.
        is_graded = (anatomy.mean[channels] - anatomy.power[channels]).mean() > _GRADED
        may_be_values = self._is_like_input or (is_graded and not anatomy.is_distribution)
        if may_be_values and objectness is None and not anatomy.tensor.role_is_stated:
            yield from (found for found in self._value_findings(part, False) if found.measure != Measure.dead)

    def _value_findings(self, part: Part, is_detector: bool) -> Iterator[Finding]:
        anatomy, channels, role = self.anatomy, part.channels, self.anatomy.tensor.role
        variation, noise = anatomy.variation[channels], self._noise[channels] / self._rows
        # Below this, what varies is the original's own rounding.
        is_varying = variation > 1e-10 * anatomy.power[channels]
        if not is_varying.any():
            return
        usual, levels = typical(variation[is_varying]), anatomy.mean[channels][is_varying]
        floor = usual * _NEGLIGIBLE**2 if part.is_own_scale else usual
        # If the samples move the channels far less than these differ, the pattern is the result, as in a fixed scene.
        pattern = (_STILL * np.median(np.abs(levels - np.median(levels)))) ** 2
        if variation.max() < pattern and len(levels) > 2:
            floor = pattern
        if is_detector and not self._objects.rows:  # none of its rows is ever read
            return
        yield from self._dead(part, is_varying & ((variation >= floor / 4) | (not self._varies[channels].any())))
        signal = np.where(is_varying, np.maximum(variation, floor), np.maximum(anatomy.power[channels], usual))
        if anatomy.is_ranked:
            signal = np.maximum(self._objects.variance[channels], signal)
        elif is_detector and self._objects.rows >= FEWEST_OBJECTS:
            spread, objects = np.maximum(self._objects.variance[channels], signal), self._objects
            yield self._finding(Measure.objects, *self._ratio(part, spread, objects.noise[channels] / objects.rows))
        ratio = self._ratio(part, signal, noise)
        # What resembles the input is no logit, whatever else it is.
        measure = _BY_ROLE.get(role, Measure.quantity if self._is_like_input and role is None else Measure.variation)
        yield self._finding(Measure.background if is_detector else measure, *ratio)
        if not is_detector and role in (None, Role.probabilities):
            yield self._finding(Measure.perhaps_picture if self._is_like_input else Measure.perhaps_quantity, *ratio)
        if anatomy.rows == 1 or not part.is_own_scale:
            worst = (noise / signal).argmax()
            yield self._finding(Measure.one_of_many, self._name(channels[worst]), decibels(signal[worst], noise[worst]))

    def _ratio(self, part: Part, signal: np.ndarray, noise: np.ndarray) -> tuple[str, float]:
        """Which channels the figure is of, and how many dB their error lies below their signal."""
        if self.anatomy.rows == 1:  # classes are weighed against each other, and so is their noise
            return part.name, decibels(signal.sum(), noise.sum())
        shares = noise / signal  # every channel counts alike, however wide it is
        if part.is_own_scale:
            return self._name(part.channels[shares.argmax()]), decibels(1, shares.max())
        return part.name, decibels(1, shares.mean())


class TableErrors:
    """The outputs of one table. `is_like_input` says of each of the model's outputs whether it resembles its input."""

    def __init__(self, table: Table, is_like_input: Sequence[bool]) -> None:
        self._table, self.objects = table, 0
        self._outputs = {p: ChannelErrors(a, is_like_input=is_like_input[p]) for p, a in table.outputs.items()}
        self._boxes = {p: boxes for p, a in table.outputs.items() if table.scoring and (boxes := BoxOverlap.of(a))}

    def add(self, expected: list[np.ndarray], found: list[np.ndarray]) -> None:
        tables = {
            position: [*map(anatomy.table, without_masks(as_real(expected[position]), as_real(found[position])))]
            for position, anatomy in self._table.outputs.items()
        }
        objects = None
        if (strength := self._table.strength({position: pair[0] for position, pair in tables.items()})) is not None:
            objects = np.flatnonzero(strength > FIRING)
            objects = objects[np.argsort(-strength[objects], kind="stable")]
            self.objects += len(objects)
        for position, (want, have) in tables.items():
            self._outputs[position].add(want, have, objects if self._table.is_detector else None)
            if position in self._boxes:
                self._boxes[position].add(want[objects], have[objects])

    def findings(self) -> Iterator[Finding]:
        for position, errors in self._outputs.items():
            yield from errors.findings(self._table.is_detector, self._table.objectness(position))
            if (boxes := self._boxes.get(position)) and len(boxes.ious) >= FEWEST_OBJECTS:
                yield Finding(Measure.boxes, errors.anatomy.name, "", *boxes.average_precision())


def _read(steps: np.ndarray) -> list[int]:
    best = steps.argmax(1)
    return best[(best != 0) & (np.diff(best, prepend=0) != 0)].tolist()
