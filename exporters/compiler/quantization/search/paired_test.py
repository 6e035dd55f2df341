"""Decides whether one integer model is better than another, sample by sample, on samples that neither was fitted on."""

import math
from collections.abc import Iterator
from enum import Enum, auto
from weakref import WeakKeyDictionary

import numpy as np

from ....engine.memo import NO_MEMO, Memo
from ....records.contract import Contract
from ...ir.graph import Graph
from ..augmentation import can_vary, varied
from ..running import Arrays
from .objective import OutputError, source_outputs

LEAST_GAIN = 0.04  # of the error. Any change of scales redraws the errors of flat areas, which moves it by about that
_DECISIVE, _AT_THE_END = 2.5, 1.28  # standard errors. The test looks several times, so only the last look is at 10%
_MOST_ROUNDS = 16
_MOST_KEPT = 2**20  # values in one sample's outputs. Larger ones are computed again, to save memory


class Outcome(Enum):
    """What a test has shown of a candidate."""

    better = auto()
    worse = auto()
    undecided = auto()


class PairedTest:
    """Compares graphs with a float one. While it is undecided, it takes more rounds of samples.

    Later rounds are the same samples, slightly shifted or faded. That redraws every rounding error.
    """

    def __init__(
        self,
        reference: Graph,
        contract: Contract,
        samples: list[Arrays],
        memo: Memo = NO_MEMO,
        expected: list[Arrays] | None = None,
    ) -> None:
        """`expected` has the reference's outputs on the samples, if those are known already."""
        self._reference, self._contract, self.samples = reference, contract, samples
        self._memo = memo
        self._rounds = [self._round(0, expected)]
        self._keeps_outputs = sum(array.size for array in self.objective.expected[0]) <= _MOST_KEPT
        self._outputs = WeakKeyDictionary[Graph, dict[int, Arrays]]()
        self._errors = WeakKeyDictionary[Graph, list[np.ndarray]]()
        self._can_vary = can_vary(samples[0])
        self.runs = len(samples)  # so far, of any graph

    @property
    def objective(self) -> OutputError:
        """The objective on the samples as they are."""
        return self._rounds[0]

    def error(self, graph: Graph) -> float:
        """The graph's error on the samples as they are."""
        return float(self.errors(graph, 1).mean())

    def errors(self, graph: Graph, rounds: int) -> np.ndarray:
        """The graph's error on each sample of so many rounds."""
        while len(self._rounds) < rounds:
            self._rounds.append(self._round(len(self._rounds)))
            self.runs += len(self.samples)
        known = self._errors.setdefault(graph, [])
        if missing := self._rounds[len(known) : rounds]:
            outputs = dict[int, Arrays]()
            is_kept = self._keeps_outputs and not known
            known += OutputError.each_sample(missing, graph, outputs.__setitem__ if is_kept else lambda *_: None)
            self._outputs.setdefault(graph, outputs)
            self.runs += len(missing) * len(self.samples)
        return np.concatenate(known[:rounds])

    def outputs(self, graph: Graph) -> list[Arrays]:
        """The graph's outputs on the samples as they are, as the source model has them."""
        if kept := self._outputs.get(graph):
            return [kept[position] for position in sorted(kept)]
        return source_outputs(graph, self._contract, self.samples)

    def _round(self, number: int, expected: list[Arrays] | None = None) -> OutputError:
        def measure() -> OutputError:
            if expected:
                return OutputError(self._contract, self.samples, expected)
            random = np.random.default_rng(number)
            samples = [varied(own, random) for own in self.samples] if number else self.samples
            return OutputError.against(self._reference, self._contract, samples)

        return self._memo.once(("round", self._reference, number), measure)

    def compare(self, candidate: Graph, incumbent: Graph, price: float, least_gain: float, runs: float) -> Outcome:
        """Whether the candidate's error is lower by `price` and by the share `least_gain`, in about so many runs."""
        most = int(np.clip(runs / (3 * len(self.samples)), 1, _MOST_ROUNDS)) if self._can_vary else 1
        pairs = ((self.errors(candidate, count), self.errors(incumbent, count)) for count in looks(most))
        return decide(pairs, most * len(self.samples), price, least_gain)

    def shows_harm(self, candidate: Graph, incumbent: Graph, price: float) -> bool:
        """Whether the candidate, with its price, is worse beyond chance in the rounds that both have run.

        A sample and its copies count as one here, since a few unlucky samples would otherwise outvote the rest.
        """
        rounds = min(len(self._errors[graph]) for graph in (candidate, incumbent))
        new, old = (self.errors(graph, rounds).reshape(rounds, -1).mean(0) for graph in (candidate, incumbent))
        return decide(iter([(new, old)]), len(new), price, 0) == Outcome.worse


def looks(most: int) -> list[int]:
    """The numbers of rounds after which the test looks at the errors."""
    return sorted({min(2**doublings, most) for doublings in range(most.bit_length() + 1)})


def decide(pairs: Iterator[tuple[np.ndarray, np.ndarray]], most: int, price: float, least_gain: float) -> Outcome:
    """A sequential t-test. Each pair has the candidate's and the incumbent's errors on more samples, up to `most`."""
    for new, old in pairs:
        if not np.isfinite(new).all() or not np.isfinite(old).all():
            return Outcome.better if np.isfinite(new).all() else Outcome.worse
        gains = old * (1 - least_gain) - new - price
        doubt = gains.std(ddof=1) / math.sqrt(len(gains)) * (_AT_THE_END if len(gains) >= most else _DECISIVE)
        if abs(gains.mean()) >= doubt:
            return Outcome.better if gains.mean() > 0 else Outcome.worse
    return Outcome.undecided
