"""Tries integer models on the calibration samples that were held aside, and keeps the record."""

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...config.sections import Limits, Tolerance
from ...evaluation import gates
from ...evaluation.examination import examine
from ...evaluation.excerpts import SampleOutputs
from ...evaluation.judging import what_counts
from ...records.contract import Contract, Task
from ...records.quantization import Attempt
from ...records.verdict import CheckResult, DoubtCause
from ..tflite.flatbuffer import Graph
from ..tflite.precision import work
from .output_error import OutputError, Outputs, is_padded, run_in_lanes
from .subset import Calibration, Sample

GAIN = 0.97  # a smaller one is chance
# What is ranked or thresholded forgives more than what is used as it is.
_FINE_DB, _FINE_PLAIN_DB = 26, 35
_CHEAP = 3e8  # the work of a run. Searching such a model takes seconds, so it is held to the higher figure
_COSTLY, _FINE_LEADS_DB = 1e9, 20
_FEWEST_TO_JUDGE = 8
_USUAL_LIMITS = Limits(Tolerance(min_sqnr_db=gates.USUAL_SQNR_DB), "target.tflite_int8", is_float=False)


def decibels(error: float) -> float:
    return round(-20 * math.log10(min(max(error, 1e-10), 1e10)), 1)


def output_error(graph: Graph, contract: Contract, samples: list[Sample]) -> OutputError:
    return OutputError(contract, samples, run_in_lanes(graph, contract, samples))


class Trials:
    def __init__(self, graph: Graph, contract: Contract, calibration: Calibration, warnings: list[str]) -> None:
        self._warnings = warnings
        self._graph, self._contract, self._calibration = graph, contract, calibration
        self.attempts: list[Attempt] = []
        self._work = sum(work(graph, op) for op in graph.ops)
        self.is_cheap = self._work < _CHEAP
        self.good_db = _FINE_PLAIN_DB if contract.task in (Task.signal, Task.semantic) else _FINE_DB
        self.fine_db = _FINE_PLAIN_DB if self.is_cheap else self.good_db  # for what does not slow the file down

    @cached_property
    def error_of(self) -> OutputError:
        """With too few samples to spare any, it is of those that there are, and only good for judging."""
        samples = self._calibration.aside or self._calibration.fitted(_FEWEST_TO_JUDGE)
        return output_error(self._graph, self._contract, samples)

    @contextmanager
    def optional(self, key: str) -> Iterator[None]:
        """A method that cannot cope with some graph must not cost the user the file."""
        try:
            yield
        except (RuntimeError, ValueError, LookupError) as error:  # LiteRT and NumPy raise these
            traceback.print_exc()
            reason = " ".join(str(error).split())[:200]
            self._warnings.append(f"quant.{key} was left out, since it fails on this model: {reason}")

    def measure(self, name: str, model: Graph, least: float = math.inf, gain: float = GAIN) -> float | None:
        """The error, if it is clearly below `least`. A model that LiteRT cannot run is never better."""
        error_of = self.error_of
        try:
            error = error_of(model.to_bytes())
            is_better = error < gain * least or least == math.inf
        except RuntimeError:
            traceback.print_exc()
            error, is_better = math.inf, False
        self.attempts.append(Attempt(name, decibels(error), is_better))
        return error if is_better else None

    @property
    def goes_by_leads(self) -> bool:
        """A large classifier without depthwise layers, which a search would take minutes to improve by little."""
        graph, contract = self._graph, self._contract
        is_dense = all(graph.op_name(op) != "DEPTHWISE_CONV_2D" for op in graph.ops)
        return contract.task == Task.classify and len(contract.outputs) == 1 and is_dense and self._work > _COSTLY

    def keeps_leads(self, model: Graph) -> bool:
        """Whether the classes that could win stay as far apart as they were. No other score is ever read."""
        results = self._results(model)
        found = decibels(self.error_of.of_leads(results) if results else math.inf)
        self.attempts.append(Attempt("plain, by its highest scores", found, found >= _FINE_LEADS_DB))
        return self.attempts[-1].kept

    def _results(self, model: Graph) -> list[Outputs] | None:
        """Its outputs for the samples held aside, or None if LiteRT cannot run it."""
        samples = self.error_of.samples
        try:
            return run_in_lanes(model, self._contract, samples)
        except RuntimeError:
            traceback.print_exc()
            return None

    def fault(self, model: Graph, *, for_any_role: bool = False) -> str | None:
        """The default check that it may fail. A recipe's limits stay out, so that changing them costs nothing.

        With `for_any_role`, a check counts that it fails only if an output of unknown role is used as it is.
        """
        contract, measure = self._contract, self.error_of
        if is_padded(contract):
            return None
        if (results := self._results(model)) is None:
            return "runs"
        pairs = zip(measure.samples, measure.expected, strict=True)
        expected = [SampleOutputs.of(sample, outputs, True) for sample, outputs in pairs]
        found = (SampleOutputs(o, True, expected[0].likeness) for o in results)
        measured, producers = examine(contract.source_outputs, lambda: expected, found), model.producers()
        steps = [model.scales(producers[t].inputs[0]) if t in producers else np.zeros(0) for t in model.main.outputs]
        outputs = [
            replace(t, scale=float(s[0]) if len(s) else None) for t, s in zip(contract.outputs, steps, strict=True)
        ]
        judged = what_counts(measured, contract, _USUAL_LIMITS)
        checks = [*gates.shared_scale(replace(contract, outputs=outputs)), *gates.noise_levels(judged, _USUAL_LIMITS)]
        doubts = (DoubtCause.undecided, *[DoubtCause.unknown] * for_any_role)
        faults = (check for check in checks if check.status == CheckResult.failed or check.doubt in doubts)
        return next((check.name for check in faults), None)
