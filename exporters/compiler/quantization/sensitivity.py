"""What each layer costs: the error at the model's outputs when only that layer is quantized."""

from collections.abc import Iterator
from dataclasses import replace

import msgspec
import numpy as np

from ...engine.stage import Job
from ...evaluation.numerics import Comparison
from ...records.files import read_record, write_json
from ...records.manifest import Details
from ...records.quantization import LayerCost, Precision, Quant, Rule, Sensitivity
from ...records.verdict import judged_parts
from ..tflite.flatbuffer import Graph
from ..tflite.naming import module_of
from ..tflite.precision import multiply_adds
from .layers import each_rounded_alone, find_layers, rules_for, with_readers
from .output_error import as_source
from .ranges import complete
from .rules import matched
from .statistics import Statistics
from .subject import Subject
from .subset import Calibration
from .trying import output_error
from .writer import write

_SAMPLES = 8
_UNLIKE_RANGES = 10


def rank_layers(job: Job, settings: Quant, per_channel_dense: bool) -> None:
    subject, adaptation = Subject.adapted(job)
    graph, contract, chosen = subject.graph, subject.contract, read_record(job.inputs["details"], Details).quantization
    design = subject.design(
        dict(adaptation.precisions), replace(settings, method=chosen.method if chosen else None), per_channel_dense
    )
    quantized, samples, consumers = write(design), Calibration(job, contract).fitted(_SAMPLES), graph.consumers()
    error_of, total = output_error(graph, contract, samples), sum(multiply_adds(graph, op) for op in graph.ops)
    layers = [layer for layer in find_layers(graph) if Precision.int8 in map(design.precision, layer.ops)]
    costs = []
    for layer, results in zip(layers, each_rounded_alone(graph, quantized, layers, subject.fed(samples)), strict=True):
        comparison, found = Comparison(error_of.tensors), [as_source(outputs, contract) for outputs in results]
        for pair in zip(error_of.expected, found, strict=True):
            comparison.add(*pair)
        parts = [part for part in judged_parts(comparison.summary()) if part.kind != "index"]
        worst = min(parts or comparison.summary(), key=lambda part: part.sqnr_db)
        rules = rules_for(graph, with_readers(graph, layer, consumers))
        floated = [op for rule in msgspec.convert(rules, list[Rule]) for op in matched(graph, rule)]
        work = {
            graph.name(op.outputs[0]): count / total
            for op in floated
            if (count := multiply_adds(graph, op)) and design.precision(op) != Precision.float32
        }
        power = min(sum(map(error_of.of_sample, range(len(found)), found)) ** 2, 1e12)
        costs.append(
            LayerCost(layer.name, 0.0 if comparison.problems else worst.sqnr_db, worst.name, rules, power, work)
        )
    power = sum(cost.share for cost in costs)
    for cost in costs:
        cost.share = cost.share / power if power else 1 / len(costs)
    flags = list(_flags(graph, quantized, complete(subject.observed_graph, subject.observed.whole)))
    write_json(job.out / "layers.json", Sensitivity(len(samples), sorted(costs, key=lambda c: -c.share), flags))


def _flags(graph: Graph, quantized: Graph, observed: Statistics) -> Iterator[dict[str, str]]:
    for op in graph.ops:
        tensor = op.outputs[0]
        if not (scale := float(quantized.scales(tensor).max(initial=0))) or tensor not in observed:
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
