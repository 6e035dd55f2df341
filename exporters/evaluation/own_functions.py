"""Runs the user's decoder and metrics over the outputs that were kept of every sample."""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from ..engine.stage import Job
from ..engine.user_code import UserCode
from ..inference.decoding.predict import predict_from_own
from ..records.contract import Contract, Task
from ..records.errors import InputError
from ..records.files import read_record
from ..records.samples import SampleIndex
from ..records.verdict import Draws, Metric
from .comparison import measure_rows, unmeasured
from .predictions import PredictionWriter
from .reference import MIN_SCORE, most_results, read_kept
from .sample_scores import MAX_DECIBELS, Score

Outputs = list[np.ndarray]


def decode(job: Job, reference: str) -> None:
    contract, samples = Contract.read(job.inputs["contract"]), read_record(job.inputs["index"], SampleIndex).samples
    task, how = contract.task, contract.preprocessing
    with UserCode(job) as code, PredictionWriter(job.out / "predictions.bin") as writer:
        function = code.function(reference, "decoder")
        for sample, outputs in zip(samples, read_kept(job.inputs["kept"]), strict=False):
            if task == Task.signal:  # no metric knows its keys, so the outputs themselves are scored
                writer.add({f"output_{number}": output for number, output in enumerate(outputs)})
            elif not _are_finite(outputs):  # the artifact's fault, which its verdict names, and not the decoder's
                writer.add({})
            else:
                with code.running(f"model.decoder, on {sample.name},"):
                    found = predict_from_own(function(outputs), task, how, sample.size, MIN_SCORE, most_results(task))
                writer.add({key: values for key, values in found.items() if values.dtype.kind in "biuf"})


def own_metrics(
    job: Job, references: dict[str, str], names: dict[int, str], truth: Iterable[Any] | None, drawn: dict[str, Draws]
) -> Iterator[tuple[str, Metric]]:
    """`names` are those of the samples that count, by position. The original is scored against itself."""
    for metric, rows, fault in own_rows(job, references, names, truth, ("reference", "found")):
        has_value = rows and not fault
        yield metric, measure_rows(metric, rows, drawn) if has_value else unmeasured(fault or "it scored nothing")


def own_rows(
    job: Job, references: dict[str, str], names: dict[int, str], truth: Iterable[Any] | None, kept: tuple[str, str]
) -> Iterator[tuple[str, list[tuple[str, Score, Score]], str | None]]:
    """Yields each metric's scores by sample, and why it has no value if it has none.

    `kept` names the inputs that hold the original's outputs and the artifact's.
    """
    with UserCode(job) as code:
        for metric, reference in references.items():
            key = f"eval.metrics.{metric}"
            function, rows, fault = code.function(reference, f"metric/{metric}"), [], None
            wants_label = "label" in inspect.signature(function).parameters
            if wants_label and truth is None:
                yield metric, [], "it takes a label, and these samples have none"
                continue
            sides = zip(*(read_kept(job.inputs[f"kept/{side}"]) for side in kept), strict=False)
            pairs = (pair for position, pair in enumerate(sides) if position in names)
            labels = truth if wants_label and truth else [None] * len(names)
            for name, (original, found), label in zip(names.values(), pairs, labels, strict=True):
                if not _are_finite(found):
                    fault = f"{name}: the outputs hold NaN or infinity"
                elif not wants_label or label is not None:
                    extra = {"label": _as_given(label)} if wants_label else {}
                    with code.running(f"{key}, on {name},"), np.errstate(divide="ignore", invalid="ignore"):
                        value = _call(function, found, original, extra, key)
                        own = _against_itself(function, original, extra, key)
                    if value is not None and math.isnan(value):
                        fault = f"{name}: it gives NaN"
                    elif value is not None:
                        rows.append((name, Score(own), Score(_finite(value))))
            yield metric, rows, fault


def _call(function: Callable[..., Any], found: Outputs, original: Outputs, extra: Any, key: str) -> float | None:
    """On copies, since a function may work in place."""
    value = function([array.copy() for array in found], [array.copy() for array in original], **extra)
    if value is None:
        return None
    if (array := np.asarray(value)).size != 1 or array.dtype.kind not in "biuf":
        raise InputError(f"{key} returned {value!r:.60}. Return one number for the sample, or None to leave it out.")
    return float(array.item())


def _against_itself(function: Callable[..., Any], original: Outputs, extra: Any, key: str) -> float:
    """NaN where it has no score: a ratio to the error has none without an error."""
    try:
        value = _call(function, original, original, extra, key)
    except (ArithmeticError, ValueError):
        return math.nan
    return value if value is not None and math.isfinite(value) else math.nan


def _finite(value: float) -> float:
    return value if math.isfinite(value) else math.copysign(MAX_DECIBELS, value)


def _as_given(label: Any) -> Any:
    return label["output_0"] if isinstance(label, dict) and list(label) == ["output_0"] else label


def _are_finite(outputs: Outputs) -> bool:
    return all(np.isfinite(output).all() for output in outputs)
