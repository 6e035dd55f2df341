"""Reports what each layer's quantization costs in accuracy."""

import re
from collections.abc import Iterator

import msgspec
import numpy as np

from ...engine.stage import Job
from ...evaluation.numerics import Comparison
from ...records.files import read_record, write_json
from ...records.manifest import Details
from ...records.quantization import LayerCost, LayerNoise, Precision, Quant, Rule, Sensitivity
from ...records.verdict import judged_parts
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op
from .activations import IDENTITY, find_responses
from .integer_graph import quantize
from .layers import integer_layers, layer_errors
from .model import CalibratedModel
from .precisions import matched
from .ranges import complete, span
from .samples import CalibrationSet
from .search.loop import apply, transform_of
from .search.objective import OutputError
from .search.phases import read_adapted
from .transforms.base import Phase

_SAMPLES = 8
_UNLIKE_RANGES = 10


def noise_by_module(model: CalibratedModel, quantized: Graph) -> list[LayerNoise]:
    """Each module's lowest SQNR, from the rounding and clipping of its own outputs alone. That needs no inference."""
    responses, stored = find_responses(model.observed_graph, model.contract), quantized.values()
    statistics, worst = model.statistics.whole, dict[str, float]()
    for op in model.observed_graph.ops:
        twin, module = stored.get(op.result.id, op.result), op.origin.module
        if op.result in statistics and twin.dtype == "int8" and module:
            (values, counts), kind = statistics[op.result].histogram(), twin.quantized
            function = responses.get(op.result, IDENTITY).function
            rounded = (kind.quantize(values).astype(float) - kind.zero_point) * kind.scale
            signal, noise = counts @ function(values) ** 2, counts @ (function(rounded) - function(values)) ** 2
            if signal and noise:
                worst[module] = min(worst.get(module, np.inf), round(float(10 * np.log10(signal / noise)), 1))
    return [LayerNoise(module, sqnr) for module, sqnr in worst.items()]


def rank_layers(job: Job, settings: Quant, per_channel_dense: bool) -> None:
    """Writes layers.json, which ranks the layers by the error at the outputs when each alone is quantized."""
    state, details = read_adapted(job, settings, per_channel_dense)[0], read_record(job.inputs["details"], Details)
    steps = details.quantization.plan.steps if details.quantization and details.quantization.plan else []
    for step in (step for step in steps if transform_of(step).phase == Phase.ranges):
        state = apply(state, step)
    model, graph, scheme = state.model, state.model.graph, state.scheme
    error_of = OutputError.against(graph, model.contract, CalibrationSet(job, model.contract).fitted(_SAMPLES))
    quantized, layers, consumers = quantize(scheme), integer_layers(scheme.precisions, graph), graph.consumers()
    total, costs = sum(op.multiply_adds() for op in graph.ops), []
    for layer, (power, outputs) in zip(layers, layer_errors(graph, quantized, layers, error_of), strict=True):
        comparison = Comparison(error_of.tensors)
        for pair in zip(error_of.expected, outputs, strict=True):
            comparison.add(*pair)
        parts = [part for part in judged_parts(comparison.summary()) if part.kind != "index"]
        worst = min(parts or comparison.summary(), key=lambda part: part.sqnr_db)
        rules = _rules_for(graph, layer.with_readers(consumers))
        floated = [op for rule in msgspec.convert(rules, list[Rule]) for op in matched(graph, rule)]
        costly = [op for op in floated if op.multiply_adds() and scheme.precision(op) != Precision.float32]
        work = {op.result.name: op.multiply_adds() / total for op in costly}
        sqnr_db = 0.0 if comparison.problems else worst.sqnr_db
        costs.append(LayerCost(layer.name, sqnr_db, worst.name, rules, power, work))
    power = sum(cost.share for cost in costs)
    for cost in costs:
        cost.share = cost.share / power if power else 1 / len(costs)
    costs.sort(key=lambda cost: -cost.share)
    write_json(job.out / "layers.json", Sensitivity(len(error_of.samples), costs, list(_flags(model, quantized))))


def _rules_for(graph: Graph, kept: list[Op]) -> list[dict[str, str]]:
    """The rules that keep these ops in float."""
    modules, rules = {op.origin.module for op in graph.ops}, []
    for op in kept:
        is_leaf = op.origin.module and not any(other.startswith(f"{op.origin.module}.") for other in modules)
        pattern = re.sub(r"([*?[])", r"[\1]", op.origin.module)
        rules.append({"module": pattern} if is_leaf else {"module": pattern, "op": op.name})
    return [rule for position, rule in enumerate(rules) if rule not in rules[:position]]


def _flags(model: CalibratedModel, quantized: Graph) -> Iterator[dict[str, str]]:
    seen, stored = complete(model.observed_graph, model.statistics.whole), quantized.values()
    for op in model.graph.ops:
        if op.result not in seen or not (kind := stored.get(op.result.id, op.result).quantization):
            continue
        where = {"module": op.origin.module, "tensor": op.result.name}
        values, counts = seen[op.result].histogram()
        sizes, counts = np.abs(values[np.abs(values) > 1e-30]), counts[np.abs(values) > 1e-30]
        if len(order := np.argsort(sizes)):
            typical, step = sizes[order][np.searchsorted(np.cumsum(counts[order]), 0.75 * counts.sum())], kind.scale
            if typical < step / 2:
                text = f"One step is {step:.3g}, so three quarters of its values, all below {typical:.3g}, round to 0."
                yield where | {"kind": "scale", "message": text}
        spans = [span((seen[value].low, seen[value].high)) for value in op.inputs if value in seen]
        if isinstance(op, ops.Concatenation) and spans and max(spans) > _UNLIKE_RANGES * min(spans):
            text = f"It joins ranges from {min(spans):.3g} to {max(spans):.3g} wide, which must share one scale."
            yield where | {"kind": "concatenation", "message": text}
