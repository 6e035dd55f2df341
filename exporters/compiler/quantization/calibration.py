"""Observes the float model's activations, once, for every range method that follows."""

import functools
import itertools
import math
from collections.abc import Iterable

import numpy as np

from ...engine.stage import Job
from ...records.errors import InputError
from ..tflite.flatbuffer import Graph
from .activations import channel_bounds
from .observer import Observer
from .preparing import read_float_model
from .ranges import observed_tensors
from .statistics import Observed, TensorStatistics, load, save
from .subset import Calibration, Sample


def calibrate(job: Job, shard: int, shards: int) -> None:
    graph, contract = read_float_model(job)
    samples = itertools.islice(enumerate(Calibration(job, contract)), shard, None, shards)
    save(observe(graph, samples), job.out / "statistics.bin")


def observe(graph: Graph, samples: Iterable[tuple[int, tuple[Sample, bool]]]) -> Observed:
    """Each sample comes with its position, and with whether it is held aside."""
    tensors, bounds = observed_tensors(graph), channel_bounds(graph)
    scores = {op.inputs[0] for op in graph.ops if graph.op_name(op) == "SOFTMAX"}
    observed = Observed(*({tensor: TensorStatistics() for tensor in tensors} for _ in range(2)))
    observer = Observer(graph, tensors)
    for position, (sample, is_aside) in samples:
        statistics = observed.aside if is_aside else observed.fitted
        for tensor, values in observer.observe(sample):
            found = statistics[tensor]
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
    save(functools.reduce(Observed.merge, map(load, job.group("shard").values())), job.out / "statistics.bin")
