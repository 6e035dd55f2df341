"""What each layer costs: the error at the model's outputs when only that layer is quantized."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from ...engine.stage import Job
from ...evaluation.numerics import Comparison
from ...inference.decoding.restore import restore
from ...records.contract import Contract
from ...records.files import write_json
from ...records.quantization import LayerCost, Rule, Sensitivity
from ...records.verdict import judged_parts
from ..tflite.flatbuffer import Graph
from ..tflite.naming import module_of
from ..tflite.precision import float_ops, multiply_adds
from . import statistics
from .layers import Simulator, find_layers, rules_for
from .ranges import complete
from .rules import kept_in_float
from .stepping import Stepper
from .subset import few_samples

_SAMPLES = 8
_UNLIKE_RANGES = 10


def rank_layers(job: Job) -> None:
    graph, contract = Graph.read(job.inputs["model"]), Contract.read(job.inputs["contract"])
    chosen = few_samples(job, contract, _SAMPLES)
    stepper = Stepper(graph, chosen)
    simulator = Simulator(graph, quantized := Graph.read(job.inputs["quantized"]))
    flags = list(_flags(graph, simulator, complete(graph, statistics.load(job.inputs["statistics"]))))

    def outputs(ops: list[Any]) -> list[list[np.ndarray]]:
        values = stepper.run(ops, set(graph.main.outputs))
        arrays = [
            [
                array.transpose(np.argsort(tensor.permutation)) if tensor.permutation else array
                for array in values[index]
            ]
            for index, tensor in zip(graph.main.outputs, contract.outputs, strict=True)
        ]
        return [restore(list(sample), contract) for sample in zip(*arrays, strict=True)]

    work = _integer_work(graph, quantized)
    expected, layers = outputs(graph.ops), []
    for layer in find_layers(graph):
        start = graph.ops.index(layer.ops[0])
        stepper.advance(start)
        comparison = Comparison(contract.source_outputs)
        ops = [new for op in graph.ops[start:] for new in (simulator.rounded(op) if op in layer.ops else [op])]
        for pair in zip(expected, outputs(ops), strict=True):
            comparison.add(*pair)
        parts = judged_parts(comparison.summary())
        worst = min((part for part in parts if part.kind != "index"), key=lambda part: part.sqnr_db)
        sqnr = 0.0 if comparison.problems else worst.sqnr_db
        rules = rules_for(graph, layer)
        floated = kept_in_float(graph, msgspec.convert(rules, list[Rule]), False)
        layers.append(
            LayerCost(layer.name, sqnr, worst.name, rules, work={n: w for n, w in work.items() if n in floated})
        )
    total = sum(10 ** (-cost.sqnr_db / 10) for cost in layers)
    for cost in layers:
        cost.share = 10 ** (-cost.sqnr_db / 10) / total
    write_json(job.out / "layers.json", Sensitivity(len(chosen), sorted(layers, key=lambda c: c.sqnr_db), flags))


def _integer_work(graph: Graph, quantized: Graph) -> dict[str, float]:
    """By the name of its result, the share of all multiply-adds of each op that is not in float already."""
    counts = {graph.name(op.outputs[0]): multiply_adds(graph, op) for op in graph.ops}
    in_float, total = {quantized.name(op.outputs[0]) for op in float_ops(quantized)}, sum(counts.values())
    return {name: count / total for name, count in counts.items() if count and name not in in_float}


def _flags(graph: Graph, simulator: Simulator, observed: statistics.Statistics) -> Iterator[dict[str, str]]:
    for op in graph.ops:
        tensor = op.outputs[0]
        if not (scale := simulator.scale(tensor)) or tensor not in observed:
            continue
        where = {"module": module_of(graph, op) or "", "tensor": graph.name(tensor)}
        values, counts = observed[tensor].histogram()
        sizes, counts = np.abs(values[np.abs(values) > 1e-30]), counts[np.abs(values) > 1e-30]
        if len(sizes):
            order = np.argsort(sizes)
            typical = sizes[order][np.searchsorted(np.cumsum(counts[order]), 0.75 * counts.sum())]
            if typical < scale / 2:
                message = (
                    f"One step is {scale:.3g}, so three quarters of its values, all below {typical:.3g}, round to 0."
                )
                yield where | {"kind": "scale", "message": message}
        spans = [max(observed[t].high, 0) - min(observed[t].low, 0) for t in op.inputs if t in observed]
        if graph.op_name(op) == "CONCATENATION" and spans and max(spans) > _UNLIKE_RANGES * min(spans):
            message = f"It joins ranges from {min(spans):.3g} to {max(spans):.3g} wide, which must share one scale."
            yield where | {"kind": "concatenation", "message": message}
