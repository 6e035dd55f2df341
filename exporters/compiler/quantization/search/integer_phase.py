"""The search's second phase: the range method, and then the transforms that edit an integer model."""

import math
from dataclasses import replace

from ....engine.stage import Job
from ....records.quantization import Adaptation, Quant, Quantization, RangeMethod
from ...ir.graph import Graph
from ...ir.values import Value
from ...passes.accumulators import overflows
from ..integer_graph import quantize
from ..model import CalibratedModel
from ..samples import CalibrationSet
from ..transforms import bias_correction, channel_doubling, range_refinement
from .objective import OutputError
from .trials import GAIN, Trials, decibels

_METHODS = (RangeMethod.minmax, RangeMethod.percentile)
_EXTRA_WORK = (0.15, 0.35, 0.6)  # the shares that doubling may add
_WORTH_DOUBLING = 0.94  # of the error, since it costs time at every run. A step that did not pay raises the price


class IntegerSearch:
    """Applies the transforms that the recipe asks for, and those others that help on the held-out samples."""

    def __init__(
        self, job: Job, model: CalibratedModel, adaptation: Adaptation, settings: Quant, per_channel_dense: bool
    ) -> None:
        self._model, self._settings, self._per_channel_dense = model, settings, per_channel_dense
        self._samples, self._precisions = CalibrationSet(job, model.contract), model.precisions(adaptation)
        self._trials = Trials(model.reference, model.contract, self._samples, job.warnings)
        is_settled = model.is_quantized_already or adaptation.is_fine
        self._searches = settings.search and self._samples.has_held_out and not is_settled
        self._chosen = Quantization(
            settings.method or RangeMethod.mse,
            settings.granularity,
            settings.rounding,
            refine=False,
            float_tail=bool(settings.float_tail),
            rules=settings.rules,
            equalize=adaptation.equalized,
            mixed=adaptation.mixed,
            cut=adaptation.cut,
            attempts=list(adaptation.attempts),
        )
        self._best, self._error = self._quantized(self._chosen.method), math.inf

    def run(self) -> tuple[Graph, Quantization]:
        """The best integer graph, whose inputs and outputs are still float, and the record of what was chosen."""
        settings = self._settings
        if self._searches:
            self._attempt(f"method {self._chosen.method}", self._best, None)
        steps = {
            "method": (None if settings.method is None else False, self._try_methods),
            "correct_bias": (settings.correct_bias, self._correct_biases),
            "double_channels": (settings.double_channels, self._double_channels),
            "refine": (settings.refine, self._refine_ranges),
        }
        for key, (setting, step) in steps.items():
            is_asked_for = setting and not self._model.is_quantized_already
            if is_asked_for or (setting is None and self._is_below(self._trials.fine_db)):
                with self._trials.optional(key):
                    step()
        self._chosen.attempts += self._trials.attempts
        return self._best, self._chosen

    def _try_methods(self) -> None:
        for method in _METHODS:
            if self._attempt(f"method {method}", self._quantized(method), None):
                self._chosen.method = method

    def _correct_biases(self) -> None:
        samples = self._samples.fitted(bias_correction.SAMPLES)
        candidate = bias_correction.correct_biases(self._model.graph, self._best, samples)
        self._chosen.correct_bias = self._attempt("correct biases", candidate, self._settings.correct_bias)

    def _double_channels(self) -> None:
        """Doubles the first subgraphs that fit into each allowance of extra work."""
        single, tried, gain = self._best, set[Value](), _WORTH_DOUBLING
        subgraphs = channel_doubling.find_subgraphs(single)
        for allowed in _EXTRA_WORK:
            values, spent = set[Value](), 0.0
            for subgraph in subgraphs:
                if spent + subgraph.cost <= allowed:
                    values, spent = values | subgraph.values, spent + subgraph.cost
            setting = None if tried else self._settings.double_channels
            if values - tried and (setting or self._is_below(self._trials.good_db)):
                candidate = channel_doubling.double_channels(single, tried := values)
                if self._attempt(f"double channels, for {spent:.0%} more work", candidate, setting, gain):
                    self._chosen.doubled_tensors, gain = len(values), _WORTH_DOUBLING
                else:
                    gain *= GAIN

    def _refine_ranges(self) -> None:
        samples = self._samples.fitted(range_refinement.sample_count(self._best))
        error_of = OutputError.against(self._model.reference, self._model.contract, samples)
        candidate = range_refinement.refine_ranges(self._best, error_of)
        self._chosen.refine = self._attempt("refine", candidate, self._settings.refine)

    def _is_below(self, sqnr_db: float) -> bool:
        return self._searches and decibels(self._error) < sqnr_db

    def _quantized(self, method: RangeMethod) -> Graph:
        settings, dense = replace(self._settings, method=method), self._per_channel_dense
        return quantize(self._model.scheme(self._precisions, settings, dense, holds_out=self._searches))

    def _attempt(self, name: str, candidate: Graph, setting: bool | None, gain: float = GAIN) -> bool:
        """Keeps a candidate that is better, or that the recipe's `setting` asks for, unless it could overflow."""
        if candidate is not self._best and any(map(overflows, candidate.ops)):
            return False
        least = math.inf if setting else self._error
        error = self._trials.measure(name, candidate, least, gain) if self._searches else math.inf
        if error is not None:
            self._best, self._error = candidate, error
        return error is not None
