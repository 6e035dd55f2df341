"""Tests integer models on the held-out calibration samples, and keeps the record."""

import math
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from ....config.sections import Limits, Tolerance
from ....evaluation import gates
from ....evaluation.examination import examine
from ....evaluation.excerpts import SampleOutputs
from ....evaluation.judging import what_counts
from ....records.contract import Contract, Task
from ....records.quantization import Attempt
from ....records.verdict import CheckResult, DoubtCause
from ...ir import ops
from ...ir.graph import Graph
from ..running import Arrays
from ..samples import CalibrationSet
from .objective import OutputError, is_padded, source_outputs

GAIN = 0.97  # of the error. A smaller one is chance
# What is ranked or thresholded forgives more than what is used as it is.
_FINE_DB, _FINE_PLAIN_DB = 26, 35
_CHEAP = 3e8  # the work of a run. Searching such a model takes seconds, so it is held to the higher figure
_COSTLY, _FINE_MARGINS_DB = 1e9, 20
_FEWEST_TO_JUDGE = 8
_USUAL_LIMITS = Limits(Tolerance(min_sqnr_db=gates.USUAL_SQNR_DB), "target.tflite_int8", is_float=False)


def decibels(error: float) -> float:
    """The SQNR that a ratio of noise to signal stands for."""
    return round(-20 * math.log10(min(max(error, 1e-10), 1e10)), 1)


class Trials:
    """Compares candidates with a float graph, and says at which SQNR the search can stop."""

    def __init__(self, graph: Graph, contract: Contract, samples: CalibrationSet, warnings: list[str]) -> None:
        self._graph, self._contract, self._samples, self._warnings = graph, contract, samples, warnings
        self.attempts: list[Attempt] = []
        work = sum(op.work() for op in graph.ops)
        self.is_cheap = work < _CHEAP
        self.good_db = _FINE_PLAIN_DB if contract.task in (Task.signal, Task.semantic) else _FINE_DB
        self.fine_db = _FINE_PLAIN_DB if self.is_cheap else self.good_db  # for what does not slow the file down
        # A search would take minutes to improve a large classifier without depthwise layers, and gain little.
        is_dense = not any(isinstance(op, ops.DepthwiseConv2D) for op in graph.ops)
        is_classifier = contract.task == Task.classify and len(contract.outputs) == 1
        self.goes_by_margins = is_classifier and is_dense and work > _COSTLY

    @cached_property
    def error_of(self) -> OutputError:
        """The objective. If no sample is held out, it uses fitted ones, and is only good for finding faults."""
        samples = self._samples.held_out or self._samples.fitted(_FEWEST_TO_JUDGE)
        return OutputError.against(self._graph, self._contract, samples)

    @contextmanager
    def optional(self, key: str) -> Iterator[None]:
        """Turns a transform's failure into a warning, so that it does not cost the user the file."""
        try:
            yield
        except (RuntimeError, ValueError, LookupError) as error:  # LiteRT and NumPy raise these
            traceback.print_exc()
            reason = " ".join(str(error).split())[:200]
            self._warnings.append(f"quant.{key} was left out, since it fails on this model: {reason}")

    def measure(self, name: str, candidate: Graph, least: float = math.inf, gain: float = GAIN) -> float | None:
        """The candidate's error, if that is clearly below `least`. One that LiteRT cannot run is never better."""
        error_of = self.error_of
        try:
            error = error_of(candidate)
            is_better = error < gain * least or least == math.inf
        except RuntimeError:
            traceback.print_exc()
            error, is_better = math.inf, False
        self.attempts.append(Attempt(name, decibels(error), is_better))
        return error if is_better else None

    def keeps_margins(self, candidate: Graph) -> bool:
        """Whether the classes that could win stay as far apart as they were. No other score is ever read."""
        results = self._results(candidate)
        found = decibels(self.error_of.of_margins(results) if results else math.inf)
        self.attempts.append(Attempt("plain, by its highest scores", found, found >= _FINE_MARGINS_DB))
        return self.attempts[-1].kept

    def _results(self, candidate: Graph) -> list[Arrays] | None:
        """The outputs for the held-out samples, or None if LiteRT cannot run the candidate."""
        samples = self.error_of.samples
        try:
            return source_outputs(candidate, self._contract, samples)
        except RuntimeError:
            traceback.print_exc()
            return None

    def fault(self, candidate: Graph, *, for_any_role: bool = False) -> str | None:
        """The default check that the candidate may fail. A recipe's limits stay out, so changing them costs nothing.

        With `for_any_role`, a check counts that it fails only if an output of unknown role is used as it is.
        """
        contract, error_of = self._contract, self.error_of
        if is_padded(contract):
            return None
        if (results := self._results(candidate)) is None:
            return "runs"
        pairs = zip(error_of.samples, error_of.expected, strict=True)
        expected = [SampleOutputs.of(sample, outputs, True) for sample, outputs in pairs]
        found = (SampleOutputs(outputs, True, expected[0].likeness) for outputs in results)
        judged = what_counts(examine(contract.source_outputs, lambda: expected, found), contract, _USUAL_LIMITS)
        scales = {v: op.x.quantized.scale for v, op in candidate.producers().items() if op.inputs and op.x.quantization}
        outputs = [replace(t, scale=scales.get(v)) for t, v in zip(contract.outputs, candidate.outputs, strict=True)]
        checks = [*gates.shared_scale(replace(contract, outputs=outputs)), *gates.noise_levels(judged, _USUAL_LIMITS)]
        doubts = (DoubtCause.undecided, *[DoubtCause.unknown] * for_any_role)
        faults = (check for check in checks if check.status == CheckResult.failed or check.doubt in doubts)
        return next((check.name for check in faults), None)
