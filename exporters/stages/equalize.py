"""The float model, computing the same with channels of even size."""

from edgebake.contract import Contract
from edgebake.job import Job
from edgebake.quantization.equalization import equalize
from edgebake.tflite.finishing import write_model
from edgebake.tflite.flatbuffer import Graph


def equalize_channels(job: Job) -> None:
    graph = Graph.read(job.inputs["model"])
    equalize(graph)
    write_model(graph, Contract.read(job.inputs["contract"]), job.out)
