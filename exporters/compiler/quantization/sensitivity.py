"""Reports what each layer's quantization costs in accuracy."""

import math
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
from ..ir.values import Value
from .activations import IDENTITY, find_responses
from .layers import Layer, integer_layers
from .model import CalibratedModel
from .precisions import matched
from .ranges import complete, span
from .ranking import WEIGHT_NOISE, probe_count, weight_steps
from .samples import FIRST
from .search.loop import apply, transform_of
from .search.objective import decibels, source_outputs
from .search.phases import read_adapted
from .search.state import State
from .statistics import Statistics
from .transforms.base import Phase

_UNLIKE_RANGES = 10


def noise_by_module(model: CalibratedModel, quantized: Graph) -> list[LayerNoise]:
    """Each module's lowest SQNR, from rounding its own weights and outputs alone. That needs no inference."""
    graph, twins, worst = model.observed_graph, quantized.producers(), dict[str, float]()
    responses, seen, stored = find_responses(graph, model.contract), model.statistics.whole, quantized.values()
    known = complete(graph, seen)
    for op in graph.ops:
        twin, module = stored.get(op.result.id, op.result), op.origin.module
        if op.result in seen and twin.dtype == "int8" and module:
            (values, counts), kind = seen[op.result].histogram(), twin.quantized
            function = responses.get(op.result, IDENTITY).function
            rounded = (kind.quantize(values).astype(float) - kind.zero_point) * kind.scale
            error = math.sqrt(_weight_noise(op, twins[twin], known, bool(model.rounded)))
            shifted = values + error * (np.abs(values) > 1e-30)  # what a ReLU has clamped stays zero
            signal = counts @ function(values) ** 2
            noise = sum(counts @ (function(changed) - function(values)) ** 2 for changed in (rounded, shifted))
            if signal and noise:
                worst[module] = min(worst.get(module, np.inf), round(float(10 * np.log10(signal / noise)), 1))
    return [LayerNoise(module, sqnr) for module, sqnr in worst.items()]


def _weight_noise(op: Op, twin: Op, seen: Statistics, is_adaptive: bool) -> float:
    """The mean square of the error that rounding a layer's weights causes in its result."""
    if not (isinstance(op, ops.Layer) and isinstance(twin, ops.Layer) and op.weights.is_constant and op.x in seen):
        return 0
    values, counts = seen[op.x].histogram()
    shares, terms = counts / max(counts.sum(), 1), op.weights.size / op.weights.shape[op.output_axis]
    # Adaptive rounding cancels what an input's offset would add.
    power = WEIGHT_NOISE * (shares @ (values - shares @ values) ** 2) if is_adaptive else shares @ values**2
    return float(power * terms * np.square(weight_steps(op, twin), dtype=np.float64).mean() / 12)


def rank_layers(job: Job, settings: Quant, per_channel_dense: bool) -> None:
    """Writes layers.json, which ranks the finished file's layers by the search's own ranking of their tensors."""
    state, details = read_adapted(job, settings, per_channel_dense)[0], read_record(job.inputs["details"], Details)
    steps = details.quantization.plan.steps if details.quantization and details.quantization.plan else []
    for step in (step for step in steps if transform_of(step).phase > Phase.float_model):
        state = apply(state, step)
    graph, samples = state.model.graph, len(state.context.samples.fitted(FIRST))
    flags = list(_flags(state.model, state.graph))
    write_json(job.out / "layers.json", Sensitivity(min(probe_count(graph), samples), layer_costs(state), flags))


def layer_costs(state: State) -> list[LayerCost]:
    """The integer layers, the one that causes most of the error at the outputs first."""
    graph, powers, parts = state.model.graph, dict(state.ranking), _worst_parts(state)
    consumers, total, costs = graph.consumers(), sum(op.multiply_adds() for op in graph.ops), []
    by_name = dict[str, Layer]()  # a module may hold several, as when its padding reads the model's input
    for layer in integer_layers(state.precisions, graph):
        by_name.setdefault(layer.name, Layer(layer.name)).ops.extend(layer.ops)
    for layer in by_name.values():
        # An input is rounded for the first layer that reads it.
        own = [value for op in layer.ops for value in (*(x for x in op.inputs if x in graph.inputs), *op.outputs)]
        power, rules = sum(powers.pop(value, 0) for value in own), _rules_for(graph, layer.with_readers(consumers))
        floated = [op for rule in msgspec.convert(rules, list[Rule]) for op in matched(graph, rule)]
        costly = [op for op in floated if op.multiply_adds() and state.precisions.get(op.result) == Precision.int8]
        work = {op.result.name: op.multiply_adds() / total for op in costly}
        hurts = min(parts[value] for value in _reached(graph, layer) or graph.outputs)[1]
        costs.append(LayerCost(layer.name, decibels(math.sqrt(power)), hurts, rules, power, work))
    power = sum(cost.share for cost in costs)
    for cost in costs:
        cost.share = cost.share / power if power else 1 / len(costs)
    return sorted(costs, key=lambda cost: -cost.share)


def _worst_parts(state: State) -> dict[Value, tuple[float, str]]:
    """For each output of the graph, the SQNR and the name of its worst part, as measured on the whole model."""
    objective, outputs = state.context.test.objective, state.model.graph.outputs
    comparison = Comparison(objective.tensors)
    for pair in zip(
        objective.expected, source_outputs(state.graph, objective.contract, objective.samples), strict=True
    ):
        comparison.add(*pair)
    worst = [
        min((math.inf if part.kind == "index" else part.sqnr_db, part.name) for part in judged_parts([output]))
        for output in comparison.summary()
    ]
    is_decoded = objective.contract.restore or len(worst) != len(outputs)  # so that any output may depend on any
    return dict(zip(outputs, [min(worst)] * len(outputs) if is_decoded else worst, strict=True))


def _reached(graph: Graph, layer: Layer) -> list[Value]:
    """The outputs that depend on the layer."""
    later = set(layer.ops[0].outputs)
    for op in graph.ops:
        if not later.isdisjoint(op.inputs):
            later.update(op.outputs)
    return [value for value in graph.outputs if value in later]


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
                text = f"Its scale is {step:.3g}, so three quarters of its values, all below {typical:.3g}, round to 0."
                yield where | {"kind": "scale", "message": text}
        spans = [span((seen[value].low, seen[value].high)) for value in op.inputs if value in seen]
        if isinstance(op, ops.Concatenation) and spans and max(spans) > _UNLIKE_RANGES * min(spans):
            text = (
                f"It concatenates tensors whose ranges are from {min(spans):.3g} to {max(spans):.3g} wide, and they "
                "must share one scale."
            )
            yield where | {"kind": "concatenation", "message": text}
