"""Observes the float model's activations, once, for every quantization that follows."""

import math

from edgebake.contract import Contract
from edgebake.data.samples import read_samples
from edgebake.errors import InputError
from edgebake.job import Job
from edgebake.quantization.observer import Observer, float_activations
from edgebake.quantization.statistics import TensorStatistics, save
from edgebake.runtimes.runner import encode_inputs
from edgebake.tflite.flatbuffer import Graph


def calibrate(job: Job) -> None:
    graph, contract = Graph.read(job.inputs["model"]), Contract.read(job.inputs["contract"])
    statistics = {tensor: TensorStatistics() for tensor in float_activations(graph)}
    observer = Observer(graph, list(statistics))
    for position, sample in enumerate(read_samples(job.inputs["samples"], contract)):
        for tensor, values in observer.observe(encode_inputs(sample, contract)).items():
            statistics[tensor].add(values)
            if values.size and not math.isfinite(statistics[tensor].high - statistics[tensor].low):
                raise InputError(
                    f"Calibration sample {position} makes {graph.name(tensor)} NaN or infinite, which no integer "
                    "range can hold. Check that sample, and the model's weights."
                )
    save({graph.name(tensor): found for tensor, found in statistics.items()}, job.out / "statistics.bin")
