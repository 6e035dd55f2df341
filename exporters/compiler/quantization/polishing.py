"""From an adapted model to its best integer form. Each step is kept if it helps on the samples held aside."""

import math
from dataclasses import replace

from ...records.quantization import Adaptation, Quant, Quantization, RangeMethod
from ..tflite.accumulators import overflows
from ..tflite.flatbuffer import Graph
from . import correction, refinement
from .doubling import doubled, find_stretches
from .subject import Subject
from .subset import Calibration
from .trying import GAIN, Trials, decibels, output_error
from .writer import write

_METHODS = (RangeMethod.minmax, RangeMethod.percentile)
_EXTRA_WORK = (0.15, 0.35, 0.6)  # the shares that doubling may add
_WORTH_DOUBLING = 0.94  # of the error, since it costs time at every run. A step that did not pay raises the price


class Polisher:
    def __init__(
        self,
        subject: Subject,
        adaptation: Adaptation,
        calibration: Calibration,
        settings: Quant,
        per_channel_dense: bool,
        warnings: list[str],
    ) -> None:
        self._subject, self._adaptation, self._calibration = subject, adaptation, calibration
        self._settings, self._per_channel_dense = settings, per_channel_dense
        self._trials = Trials(subject.original or subject.observed_graph, subject.contract, calibration, warnings)
        is_settled = subject.is_quantized_already or adaptation.is_fine
        self._searches = settings.search and calibration.has_aside and not is_settled
        self._error = math.inf
        self.chosen = Quantization(
            settings.method or RangeMethod.mse,
            settings.granularity,
            settings.rounding,
            False,
            bool(settings.float_tail),
            settings.rules,
            equalize=adaptation.equalized,
            mixed=adaptation.mixed,
            cut=adaptation.cut,
        )
        self._best = self._written(self.chosen.method)

    def polished(self) -> Graph:
        """Its inputs and outputs are float, and its activations have the indices of the subject's."""
        settings = self._settings
        if self._searches:
            self._attempt(f"method {self.chosen.method}", self._best, None)
        steps = {
            "method": (None if settings.method is None else False, self._try_methods),
            "correct_bias": (settings.correct_bias, self._correct),
            "double_channels": (settings.double_channels, self._double),
            "refine": (settings.refine, self._refine),
        }
        for key, (setting, step) in steps.items():
            if self._wants(setting):
                with self._trials.optional(key):
                    step()
        self.chosen.attempts = self._adaptation.attempts + self._trials.attempts
        return self._best

    def _try_methods(self) -> None:
        for method in _METHODS:
            if self._attempt(f"method {method}", self._written(method), None):
                self.chosen.method = method

    def _correct(self) -> None:
        samples = self._subject.fed(self._calibration.fitted(correction.SAMPLES))
        model = correction.corrected(self._subject.graph, self._best, samples)
        self.chosen.correct_bias = self._attempt("correct biases", model, self._settings.correct_bias)

    def _refine(self) -> None:
        subject, samples = self._subject, self._calibration.fitted(refinement.sample_count(self._best))
        error_of = output_error(subject.original or subject.observed_graph, subject.contract, samples)
        model = Graph(refinement.refine(self._best.to_bytes(), error_of))
        self.chosen.refine = self._attempt("refine", model, self._settings.refine)

    def _wants(self, setting: bool | None) -> bool:
        if setting is None:
            return self._searches and decibels(self._error) < self._trials.fine_db
        return setting and not self._subject.is_quantized_already

    @property
    def _is_poor(self) -> bool:
        return self._searches and decibels(self._error) < self._trials.good_db

    def _written(self, method: RangeMethod) -> Graph:
        settings, precisions = replace(self._settings, method=method), dict(self._adaptation.precisions)
        return write(self._subject.design(precisions, settings, self._per_channel_dense, holds_aside=self._searches))

    def _attempt(self, name: str, model: Graph, setting: bool | None, gain: float = GAIN) -> bool:
        """What the recipe asks for is kept whatever it does to the error, but not if it could overflow."""
        if model is not self._best and any(overflows(model, op) for op in model.ops):
            return False
        error = (
            self._trials.measure(name, model, math.inf if setting else self._error, gain)
            if self._searches
            else math.inf
        )
        if error is not None:
            self._best, self._error = model, error
        return error is not None

    def _double(self) -> None:
        """The first stretches that fit into the work allowed."""
        single, tried, gain = self._best, set[int](), _WORTH_DOUBLING
        stretches = find_stretches(single)
        for allowed in _EXTRA_WORK:
            tensors, spent = set[int](), 0.0
            for stretch in stretches:
                if spent + stretch.cost <= allowed:
                    tensors, spent = tensors | stretch.tensors, spent + stretch.cost
            setting = None if tried else self._settings.double_channels
            if tensors - tried and (setting or self._is_poor):
                name = f"double channels, for {spent:.0%} more work"
                if self._attempt(name, doubled(single, tried := tensors), setting, gain):
                    self.chosen.doubled_tensors, gain = len(tensors), _WORTH_DOUBLING
                else:
                    gain *= GAIN
