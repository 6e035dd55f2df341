"""A model on its way through the search, and what all its forms share."""

import math
from collections.abc import Collection, Container, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from ....engine.memo import NO_MEMO, Memo
from ....records.contract import Contract
from ....records.errors import InputError, suggest
from ....records.quantization import Granularity, Precision, Quant, Step, WeightRounding
from ...ir.graph import Graph
from ...ir.values import Value
from ..calibration import observe_and_round
from ..costs import conversion_time, latency
from ..integer_graph import quantize
from ..model import CalibratedModel, Scheme
from ..precisions import Precisions, choose_precisions
from ..range_methods import RangeChooser
from ..ranking import (
    Copies,
    Importance,
    Sensitivities,
    measure_importance,
    measure_sensitivities,
    probe_count,
    rank_tensors,
)
from ..regions import Region
from ..running import Arrays, Sessions
from ..samples import FIRST, CalibrationSet
from ..weights import RoundedWeights, WeightRounder
from .paired_test import PairedTest

# The default budget, in runs of the float model, and at least so much time by the table of costs.
_RUNS, _LEAST_TIME = 900, 6e9
RUNS_PER_PROBE = 10
_FEWEST_TO_JUDGE = 8
_PRICE = 0.01  # the error, as a share of the signal, that is worth as much as the float file's latency
_SIZE_WEIGHT = 2  # a plain 8-bit file's bytes are worth so many times as much
_SURCHARGE = 24  # on the price of latency beyond the float file's


@dataclass
class Budget:
    """Counts the search's work, in runs of the float model. Seconds would make a build depend on the machine."""

    left: float

    @classmethod
    def for_model(cls, graph: Graph, multiple: float) -> "Budget":
        """The default budget for this float graph, so many times."""
        return cls(multiple * max(_RUNS, _LEAST_TIME / latency(graph)))

    def spend(self, runs: float) -> None:
        """Notes work that has been done."""
        self.left -= runs


@dataclass(frozen=True)
class Context:
    """What stays the same throughout a search."""

    settings: Quant
    samples: CalibrationSet
    reference: Graph  # the float model that errors are measured against
    contract: Contract
    budget: Budget
    float_latency: float
    float_bytes: int
    memo: Memo = NO_MEMO  # a search is charged for what it finds there, so that its result is the same without
    expected: list[Arrays] | None = None  # the reference's outputs on the held-out samples, if they are known
    per_channel_dense: bool = True
    may_fall_back: bool = False  # to float, for ops that would fail the file
    is_bound_by_products: bool = False  # multiply-adds set the latency, as on a microcontroller

    @cached_property
    def test(self) -> PairedTest:
        """The test. If no sample is held out, it uses fitted ones, and is only good for finding faults."""
        samples = self.samples.held_out or self.samples.fitted(_FEWEST_TO_JUDGE)
        return PairedTest(self.reference, self.contract, samples, self.memo, self.expected)

    @property
    def can_test(self) -> bool:
        """Whether candidates may be tried, and there are samples to try them on."""
        return self.settings.search and self.samples.has_held_out

    def round_weights(self, graph: Graph, weights: Container[Value] | None = None) -> RoundedWeights:
        """Rounds these weights of a float graph, or all, adaptively, unless the recipe rounds to the nearest step."""
        if self.settings.rounding != WeightRounding.adaptive:
            return {}
        rounder = WeightRounder(graph, len(samples := self.samples.fitted(FIRST)), weights)
        Sessions(graph, rounder.inputs).map_values(rounder.add, samples)
        return rounder.finish(self.settings.granularity == Granularity.channel)

    def as_time(self, size: float) -> float:
        """The latency that is as bad as so many bytes."""
        return _SIZE_WEIGHT * 4 * size / max(self.float_bytes, 1) * self.float_latency

    def price(self, time: float, size: float = 0) -> float:
        """The error that is as bad as so much latency and so many bytes.

        `quant.mixed` makes those cheaper. They are dearer on a microcontroller, which is short of both.
        """
        share = time / self.float_latency
        cost = share + _SURCHARGE * max(share - 1, 0) + self.as_time(size) / self.float_latency
        return _PRICE * cost * (2 if self.is_bound_by_products else 1) / (8 if self.settings.mixed else 1)


class LazySensitivities:
    """Measures a model's sensitivities when they are first needed."""

    def __init__(self, model: CalibratedModel, context: Context, known: Sensitivities | None = None) -> None:
        self._model, self._context, self.known = model, context, known

    def __call__(self) -> Sensitivities:
        if self.known is not None:
            return self.known
        model, samples = self._model, self._context.samples.fitted(FIRST)
        return self.adopt(measure_sensitivities(model.graph, model.contract, samples))

    def adopt(self, measured: Sensitivities) -> Sensitivities:
        """Takes sensitivities that have been measured for this search, and charges their work to its budget."""
        samples = max((len(found.lows) for found in measured.values()), default=0)
        self._context.budget.spend(2 * samples + RUNS_PER_PROBE * probe_count(self._model.graph))
        self.known = measured
        return measured

    @property
    def knows_importance(self) -> bool:
        """Whether `importance` has been measured, and so costs nothing more."""
        return "importance" in vars(self)

    @cached_property
    def importance(self) -> list[Importance]:
        """Which places matter in each of the samples that weights are fitted on."""
        self._context.budget.spend(RUNS_PER_PROBE * len(samples := self._context.samples.fitted(FIRST)))
        graph, contract = self._model.graph, self._model.contract
        return self._context.memo.once(("importance", graph), lambda: measure_importance(graph, contract, samples))


@dataclass(frozen=True, eq=False)
class State:
    """A float model with the choices that have been made for it. A transform takes one state to another."""

    context: Context
    model: CalibratedModel
    sensitivities: LazySensitivities
    front: Region = Region()
    tail: Region = Region()
    in_float: Region = Region()  # inside the file
    choose_range: RangeChooser | None = None  # without one, the recipe's method chooses
    edited: Graph | None = field(default=None, repr=False)  # once a transform has edited the integers
    copies: Copies = field(default_factory=dict, repr=False)  # of channels, in `edited`
    steps: tuple[Step, ...] = ()

    @cached_property
    def precisions(self) -> Precisions:
        """The type that each op computes in."""
        chosen = choose_precisions(self.model.graph, self.context.settings.rules, self.in_float)
        return chosen | dict.fromkeys(self.front | self.tail, Precision.float32)

    def rounded_model(self) -> CalibratedModel:
        """Its model, whose weights are rounded adaptively now if that has been put off."""
        if self.model.awaits_rounding:
            self.model.rounded = self.context.round_weights(self.model.observed_graph)
            self.model.awaits_rounding = False
        return self.model

    @cached_property
    def plainly_rounded(self) -> "State":
        """The same state with each weight rounded to the nearest step, which takes no runs. Its scales are the same."""
        return replace(self, model=replace(self.model, rounded={}, awaits_rounding=False))

    @property
    def draft(self) -> "State":
        """The state itself if its weights have been rounded, and until then `plainly_rounded`."""
        return self.plainly_rounded if self.model.awaits_rounding else self

    @property
    def scheme(self) -> Scheme:
        """Its precisions and ranges."""
        context = self.context
        return self.rounded_model().scheme(
            self.precisions, context.settings, context.per_channel_dense, self.choose_range, holds_out=context.can_test
        )

    @cached_property
    def graph(self) -> Graph:
        """The integer graph, whose inputs and outputs are still float."""
        return self.edited or quantize(self.scheme)

    @cached_property
    def ranking(self) -> dict[Value, float]:
        """The error's power that each tensor is predicted to cause, the largest first."""
        is_adaptive = self.model.awaits_rounding or bool(self.model.rounded)
        return rank_tensors(self.model.graph, self.draft.graph, self.sensitivities(), is_adaptive, self.copies)

    @cached_property
    def latency(self) -> float:
        """The integer graph's time by the table of costs, with the time that it takes to feed and to read."""
        return latency(self.draft.graph) + conversion_time(self.model.graph)

    @cached_property
    def price(self) -> float:
        """The error that its latency and its size are as bad as."""
        size = sum(value.constant.nbytes for value in self.draft.graph.values().values() if value.is_constant)
        return self.context.price(self.latency, size)

    def worth_buying(self, offers: Iterable[tuple[float, float]], power: float | None = None) -> list[int]:
        """The positions of the offers that pay, the best first. Each saves a power of the error, and adds a latency."""
        left, time = sum(self.ranking.values()) if power is None else power, self.latency
        taken, price = list[int](), self.context.price
        for position, (saved, added) in sorted(enumerate(offers), key=lambda item: -item[1][0] / max(item[1][1], 1)):
            after = max(left - saved, 0)
            if math.sqrt(left) - math.sqrt(after) > price(time + added) - price(time):
                taken, left, time = [*taken, position], after, time + added
        return taken

    def named(self, names: Collection[str], among: Collection[Value] | None = None) -> list[Value]:
        """The activations that a step names. Raises InputError if one is missing, or not `among` those it can use."""
        values = {value.name: value for value in self.model.graph.producers()}
        if missing := [name for name in names if name not in values]:
            raise InputError(
                f"quant.plan names the tensor '{missing[0]}', which this model does not have. A plan fits only the "
                f"architecture and the target that it was made for. {suggest(missing[0], values)[:200]}"
            )
        allowed = set(among or ())
        if among is not None and (unfit := [name for name in names if values[name] not in allowed]):
            hint = suggest(unfit[0], [value.name for value in among])[:200] if among else "Drop that step."
            raise InputError(f"quant.plan names the tensor '{unfit[0]}' in a step that cannot be applied to it. {hint}")
        return [values[name] for name in names]

    def recalibrated(self) -> "State":
        """The same state after its float graph has been observed again, and its weights rounded again."""
        graph, samples, settings = self.model.observed_graph, self.context.samples, self.context.settings
        granularity = settings.granularity if settings.rounding == WeightRounding.adaptive else None
        statistics, rounded = observe_and_round(graph, samples.searched(), granularity)
        return replace(self, model=replace(self.model, statistics=statistics, rounded=rounded, awaits_rounding=False))
