"""Rewrites what the GPU delegate refuses, and checks what is left."""

from edgebake.contract import Contract
from edgebake.devices import mobile_gpu
from edgebake.errors import StageError
from edgebake.job import Job
from edgebake.tflite.finishing import write_model
from edgebake.tflite.flatbuffer import Graph


def package(job: Job) -> None:
    graph = Graph.read(job.inputs["artifact"] / "model.tflite")
    rewrites = mobile_gpu.prepare(graph)
    analysis = mobile_gpu.analyse(graph)
    if blockers := analysis["blockers"]:
        first = blockers[0]
        raise StageError(
            f"The GPU delegate refuses {len(blockers)} ops, first {first['op']} at {first['tensor']}: "
            f"{first['reason']} {first['remedy']} With consumer=generic, those ops are left to run on the CPU."
        )
    write_model(
        graph, Contract.read(job.inputs["artifact"] / "contract.json"), job.out, rewrites=rewrites, analysis=analysis
    )
