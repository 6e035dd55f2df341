"""Observes the float model's activations, once, for every range method that follows."""

import math
from collections.abc import Iterable

import numpy as np

from ...engine.stage import Job
from ...records.errors import InputError
from ..tflite.flatbuffer import Graph
from . import weights
from .activations import channel_bounds
from .observer import Observer
from .preparing import read_float_model
from .ranges import observed_tensors
from .statistics import Observed, TensorStatistics, load, save
from .subset import Calibration, Numbered


def calibrate(job: Job, shard: int, shards: int) -> None:
    graph, contract = read_float_model(job)
    save(observe(graph, Calibration(job, contract).rest(shard, shards)), job.out / "statistics.bin")


def calibrate_first(job: Job, per_channel: bool | None) -> None:
    """Unless `per_channel` is None, weights are rounded too."""
    graph, contract = read_float_model(job)
    observed, steps = observe_first(graph, Calibration(job, contract).first(), per_channel)
    save(observed, job.out / "statistics.bin")
    weights.save(steps, job.out / "weights.bin")


def observe_first(graph: Graph, samples: list[Numbered], per_channel: bool | None) -> tuple[Observed, weights.Steps]:
    """One run of each sample serves both the statistics and the rounding."""
    if per_channel is None:
        return observe(graph, samples), {}
    rounder = weights.Rounder(graph, len(samples))
    return observe(graph, samples, rounder), rounder.steps(per_channel)


def observe(graph: Graph, samples: Iterable[Numbered], rounder: weights.Rounder | None = None) -> Observed:
    tensors, bounds = observed_tensors(graph), channel_bounds(graph)
    scores = {op.inputs[0] for op in graph.ops if graph.op_name(op) == "SOFTMAX"}
    observed = Observed(*({tensor: TensorStatistics() for tensor in tensors} for _ in range(2)))
    observer = Observer(graph, list(dict.fromkeys([*tensors, *(rounder.tensors if rounder else ())])))
    for position, sample, is_aside in samples:
        statistics = observed.aside if is_aside else observed.fitted
        for tensor, values in observer.observe(sample):
            if rounder:
                rounder.add(tensor, values)
            if not (found := statistics.get(tensor)):
                continue
            found.add(
                np.minimum(np.maximum(values, bounds[tensor][0]), bounds[tensor][1]) if tensor in bounds else values
            )
            if values.size and not math.isfinite(found.high - found.low):
                raise InputError(
                    f"Calibration sample {position} makes {graph.name(tensor)} NaN or infinite, which no integer "
                    "range can hold. Check that sample, and the model's weights."
                )
            if tensor in scores:
                found.add_rows(values)
    return observed


def merge(job: Job) -> None:
    save(load(*job.group("shard").values()), job.out / "statistics.bin")
