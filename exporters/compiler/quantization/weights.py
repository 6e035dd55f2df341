"""Chooses each weight's integer. That depends on no range, so every range method shares the result."""

import math

from ...engine.stage import Job
from ...records.contract import Contract
from ..tflite.flatbuffer import Graph
from . import rounding
from .observer import Observer
from .subset import few_samples
from .windows import Windows

_SAMPLES = 48
_WINDOWS = 3072


def round_weights(job: Job, per_channel: bool) -> None:
    graph, contract = Graph.read(job.inputs["model"]), Contract.read(job.inputs["contract"])
    ops = list(rounding.roundable_ops(graph))
    chosen = few_samples(job, contract, _SAMPLES)
    kernels = [graph.shape(op.inputs[1]) for op in ops]
    layers = [
        (op, Windows(graph, op), rounding.Moments(math.prod(k[1:-1]), k[-1]))
        for op, k in zip(ops, kernels, strict=True)
    ]
    observer = Observer(graph, list(dict.fromkeys(op.inputs[0] for op in ops)))
    for sample in chosen:
        for tensor, values in observer.observe(sample):
            for op, windows, moments in layers:
                if op.inputs[0] == tensor:
                    moments.add(windows.draw(values, _WINDOWS // len(chosen)))
    rounded = {
        (op.inputs[1], by_channel): rounding.round_adaptively(graph.constant(op.inputs[1]), moments, by_channel)
        for op, _, moments in layers
        # Some targets need dense weights per tensor, whatever the recipe says.
        for by_channel in sorted({per_channel, per_channel and graph.op_name(op) == "CONV_2D"})
    }
    rounding.save(rounded, job.out / "weights.bin")
