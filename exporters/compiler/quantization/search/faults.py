"""Tells from the held-out samples whether an integer model would fail its verification."""

from collections.abc import Container
from dataclasses import replace

from ....config.sections import Limits, Tolerance
from ....evaluation import gates
from ....evaluation.examination import examine
from ....evaluation.excerpts import SampleOutputs
from ....evaluation.judging import what_counts
from ....records.verdict import CheckResult, DoubtCause
from ...ir.graph import Graph
from .objective import is_padded
from .paired_test import PairedTest

_USUAL_LIMITS = Limits(Tolerance(min_sqnr_db=gates.USUAL_SQNR_DB), "target.tflite_int8", is_float=False)


def find_fault(
    candidate: Graph, test: PairedTest, *, doubts: Container[DoubtCause] = (DoubtCause.undecided,)
) -> str | None:
    """The default check that the candidate may fail. A recipe's limits stay out, so changing them costs nothing.

    A check counts if it fails, or if it leaves one of these `doubts`.
    """
    if is_padded(contract := test.objective.contract):
        return None
    try:
        results = test.outputs(candidate)
    except RuntimeError:
        return "runs"
    pairs = zip(test.samples, test.objective.expected, strict=True)
    expected = [SampleOutputs.of(sample, outputs, True) for sample, outputs in pairs]
    found = (SampleOutputs(outputs, True, expected[0].likeness) for outputs in results)
    judged = what_counts(examine(contract.source_outputs, lambda: expected, found), contract, _USUAL_LIMITS)
    scales = {v: op.x.quantized.scale for v, op in candidate.producers().items() if op.inputs and op.x.quantization}
    outputs = [replace(t, scale=scales.get(v)) for t, v in zip(contract.outputs, candidate.outputs, strict=True)]
    checks = [*gates.shared_scale(replace(contract, outputs=outputs)), *gates.noise_levels(judged, _USUAL_LIMITS)]
    faults = (check for check in checks if check.status == CheckResult.failed or check.doubt in doubts)
    return next((check.name for check in faults), None)
