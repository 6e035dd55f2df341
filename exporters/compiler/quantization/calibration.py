"""Observes the float model's activations, once, for every range method that follows."""

import functools
import itertools
import math

from ...data.samples import read_samples
from ...engine.stage import Job
from ...inference.runtimes.runner import encode_inputs
from ...records.contract import Contract
from ...records.errors import InputError
from ..tflite.flatbuffer import Graph
from .observer import Observer
from .ranges import observed_tensors
from .statistics import TensorStatistics, load, save


def calibrate(job: Job, shard: int, shards: int) -> None:
    graph, contract = Graph.read(job.inputs["model"]), Contract.read(job.inputs["contract"])
    statistics = {tensor: TensorStatistics() for tensor in observed_tensors(graph)}
    observer = Observer(graph, list(statistics))
    samples = enumerate(read_samples(job.inputs["samples"], contract))
    for position, sample in itertools.islice(samples, shard, None, shards):
        for tensor, values in observer.observe(encode_inputs(sample, contract)):
            statistics[tensor].add(values)
            if values.size and not math.isfinite(statistics[tensor].high - statistics[tensor].low):
                raise InputError(
                    f"Calibration sample {position} makes {graph.name(tensor)} NaN or infinite, which no integer "
                    "range can hold. Check that sample, and the model's weights."
                )
    save(statistics, job.out / "statistics.bin")


def merge(job: Job) -> None:
    shards = [load(path) for path in job.group("shard").values()]
    merged = {
        tensor: functools.reduce(TensorStatistics.merge, (shard[tensor] for shard in shards)) for tensor in shards[0]
    }
    save(merged, job.out / "statistics.bin")
