"""Compares outputs at the grain at which they are used: by channel, and a detector's where it fires."""

import math
from collections.abc import Iterator
from difflib import SequenceMatcher

import numpy as np

from ..records.verdict import Finding, Measure
from .anatomy import FEW_CHANNELS, FIRING, Anatomy, Part, describe, typical, without_masks
from .numerics import decibels, storable

# As if this much more had been seen, and had agreed: one borderline score is no evidence.
_PRIOR_SCORE, _PRIOR_PER_CHANNEL, _PRIOR_SYMBOLS = 2.0, 5.0, 20
_FEWEST_OBJECTS = 16
_FEWEST_ROWS = 32
_STILL = 0.1
_NEGLIGIBLE = 1e-4  # of the typical channel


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
    """One output. `is_ranked`: its rows come from a top-k, so that a small error changes their order."""

    def __init__(self, anatomy: Anatomy, *, is_ranked: bool, is_picture: bool) -> None:
        self.anatomy, self.is_ranked, self._is_picture = anatomy, is_ranked, is_picture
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

    def tables(self, want: np.ndarray, have: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        want, have = without_masks(want, have)
        return self.anatomy.table(want), self.anatomy.table(have)

    def add(self, want: np.ndarray, have: np.ndarray, objects: np.ndarray | None) -> None:
        """`objects` are the rows in which the original finds something."""
        error = np.abs(have - want)
        self._largest = np.maximum(self._largest, error.max(0))
        self._noise += np.einsum("rc,rc->c", error, error, dtype=np.float64)
        if self._first is None:
            self._first = have
        elif len(still := np.flatnonzero(~self._varies)):
            self._varies[still] = (have[:, still] != self._first[:, still]).any(0)
        if len(self.anatomy.scores):
            self._everywhere.add(want, have, self._thresholds)
        if objects is not None:
            self._objects.add(want[objects], have[objects])
            self._on_objects.add(want[objects], have[objects], self._thresholds)
        if self.anatomy.is_sequence:
            read = _read(want), _read(have)
            self._symbols += max(map(len, read))
            self._same_symbols += sum(run.size for run in SequenceMatcher(None, *read, False).get_matching_blocks())

    def findings(self, is_sparse: bool, objectness: int | None) -> Iterator[Finding]:
        """`is_sparse`: only its rows of objects are used. With `objectness`, all but that channel mean nothing else."""
        anatomy, shares = self.anatomy, self._largest / self.anatomy.ranges()
        for part in anatomy.parts:
            worst = part.channels[shares[part.channels].argmax()]
            yield self._finding(Measure.channel_error, self._name(worst), float(shares[worst]))
            if part.holds_scores:
                yield from self._score_findings(part, objectness)
            else:
                yield from self._value_findings(part, is_sparse)
        if anatomy.is_sequence:
            wrong = self._symbols - self._same_symbols
            yield self._finding(Measure.sequence, "", 1 - wrong / (self._symbols + _PRIOR_SYMBOLS))

    def _finding(self, measure: Measure, detail: str, value: float | None, reason: str | None = None) -> Finding:
        return Finding(measure, self.anatomy.name, detail, None if value is None else storable(value), reason)

    def _name(self, *channels: int) -> str:
        return "" if len(channels) == self.anatomy.width else describe(np.array(channels))

    def _dead(self, part: Part, should_vary: np.ndarray) -> Finding:
        channels = part.channels[should_vary & (self.anatomy.variation[part.channels] > 0)]
        if not len(channels):
            return self._finding(Measure.dead, part.name, None, "it barely varies from sample to sample")
        dead = channels[~self._varies[channels]]
        return self._finding(Measure.dead, self._name(*dead) if len(dead) else part.name, len(dead))

    def _score_findings(self, part: Part, objectness: int | None) -> Iterator[Finding]:
        anatomy, channels = self.anatomy, part.channels
        if math.isinf(threshold := anatomy.threshold(channels)):
            yield self._finding(Measure.scores, part.name, None, "the original finds nothing in the samples")
            return
        yield self._dead(part, anatomy.high[channels] - anatomy.low[channels] > threshold)
        judged = [(channels, self._everywhere)]
        if objectness is not None:
            is_it = channels == objectness
            judged = [(channels[is_it], self._everywhere), (channels[~is_it], self._on_objects)]
        for chosen, overlap in judged:
            if not overlap.either[chosen].any():
                continue
            yield self._finding(Measure.scores, self._name(*chosen), overlap.share(chosen, _PRIOR_SCORE))
            shares = 1 - overlap.apart[chosen] / (overlap.either[chosen] + _PRIOR_PER_CHANNEL)
            if len(chosen) > 1:
                measure = Measure.one_score if len(chosen) <= FEW_CHANNELS else Measure.one_of_many_scores
                yield self._finding(measure, self._name(chosen[shares.argmin()]), float(shares.min()))

    def _value_findings(self, part: Part, is_sparse: bool) -> Iterator[Finding]:
        anatomy, channels = self.anatomy, part.channels
        variation, noise = anatomy.variation[channels], self._noise[channels] / (anatomy.rows * anatomy.count)
        # Below this, what varies is the original's own rounding.
        is_varying = variation > 1e-10 * anatomy.power[channels]
        if not is_varying.any():
            yield self._finding(Measure.variation, part.name, None, "it is the same on every sample")
            return
        usual, levels = typical(variation[is_varying]), anatomy.mean[channels][is_varying]
        floor = usual * _NEGLIGIBLE**2 if part.is_own_scale else usual
        # If the samples move the channels far less than these differ, the pattern is the result, as in a fixed scene.
        pattern = (_STILL * np.median(np.abs(levels - np.median(levels)))) ** 2
        if variation.max() < pattern and len(levels) > 2:
            floor = pattern
        is_all_dead = not self._varies[channels].any()
        yield self._dead(part, is_varying & ((variation >= floor / 4) | is_all_dead))
        if self.is_ranked:
            yield self._finding(
                Measure.variation, part.name, None, "its rows are ranked, so a small error reorders them"
            )
            return
        signal = np.where(is_varying, np.maximum(variation, floor), np.maximum(anatomy.power[channels], usual))
        if is_sparse and self._objects.rows >= _FEWEST_OBJECTS:
            rows, objects = self._objects.rows, self._objects
            spread = np.maximum(objects.squares / rows - np.square(objects.total / rows), 0)[channels]
            yield self._ratio(Measure.objects, part, np.maximum(spread, signal), objects.noise[channels] / rows)
        measure = Measure.background if is_sparse else Measure.variation
        if self._is_picture or (anatomy.is_field and len(anatomy.parts) == 1):
            measure = Measure.picture if self._is_picture else Measure.field
        if anatomy.rows == 1:  # classes are weighed against each other, and so is their noise
            yield self._finding(measure, part.name, decibels(signal.sum(), noise.sum()))
        else:
            yield self._ratio(measure, part, signal, noise)
        if anatomy.rows == 1 or not part.is_own_scale:
            worst = (noise / signal).argmax()
            yield self._finding(Measure.one_of_many, self._name(channels[worst]), decibels(signal[worst], noise[worst]))

    def _ratio(self, measure: Measure, part: Part, signal: np.ndarray, noise: np.ndarray) -> Finding:
        """Every channel counts alike, however wide it is."""
        shares = noise / signal
        if part.is_own_scale:
            return self._finding(measure, self._name(part.channels[shares.argmax()]), decibels(1, shares.max()))
        return self._finding(measure, part.name, decibels(1, shares.mean()))


class Table:
    """Outputs with the same rows, as a detector's boxes and scores have, whether or not they are one tensor."""

    def __init__(self, outputs: list[ChannelErrors]) -> None:
        self.outputs = outputs
        scoring = [output for output in outputs if len(output.anatomy.scores)]
        is_table = outputs[0].anatomy.rows >= _FEWEST_ROWS and not any(o.anatomy.is_distribution for o in scoring)
        self._scoring = scoring if is_table else []
        self._rows = self._firing = self._first_fires = self._others_too = 0

    @property
    def needs_survey(self) -> bool:
        return sum(len(output.anatomy.scores) for output in self._scoring) > 1

    def survey(self, wanted: list[np.ndarray]) -> None:
        """Takes the original's tables of every sample, before any is compared."""
        if (scores := self._scores(wanted)) is not None:
            is_sure = scores[:, 0] > 2 * FIRING
            self._first_fires += int(is_sure.sum())
            self._others_too += int((scores[is_sure, 1:].max(1) > FIRING).sum())

    @property
    def has_objectness(self) -> bool:
        """Whenever the first score fires, another does: it says that there is an object, and the others which."""
        return self._others_too > 0.8 * self._first_fires

    def add(self, wanted: list[np.ndarray], found: list[np.ndarray]) -> None:
        objects = None
        if (scores := self._scores(wanted)) is not None:
            objects = np.flatnonzero((scores[:, 0] if self.has_objectness else scores.max(1)) > FIRING)
            self._rows, self._firing = self._rows + len(scores), self._firing + len(objects)
        for output, want, have in zip(self.outputs, wanted, found, strict=True):
            output.add(want, have, objects)

    def findings(self) -> Iterator[Finding]:
        is_sparse = self._firing < 0.1 * self._rows
        for output in self.outputs:
            objectness = None
            if is_sparse and self.has_objectness:
                objectness = int(output.anatomy.scores[0]) if output is self._scoring[0] else -1
            yield from output.findings(is_sparse, objectness)

    def _scores(self, tables: list[np.ndarray]) -> np.ndarray | None:
        columns = [t[:, o.anatomy.scores] for o, t in zip(self.outputs, tables, strict=True) if o in self._scoring]
        return np.concatenate(columns, 1) if columns else None


def _read(steps: np.ndarray) -> list[int]:
    best = steps.argmax(1)
    return best[(best != 0) & (np.diff(best, prepend=0) != 0)].tolist()
