"""Picks the few ops that stay in float, by the error that they save for the work and the bytes that they cost.

Float, and not 16 bits, since XNNPACK has no 16-bit kernels and LiteRT's own are many times slower.
"""

import math
from dataclasses import replace
from typing import Any

from ...records.quantization import Precision
from ..tflite.flatbuffer import Graph
from ..tflite.precision import WEIGHTED, multiply_adds
from . import regions
from .design import Design, Precisions
from .kernels import operands
from .layers import Layer, each_rounded_alone, find_layers, with_readers
from .output_error import as_source
from .subject import Subject
from .subset import Calibration
from .trying import Trials, decibels, output_error
from .writer import write

ENOUGH_DB = 40
WORTH_FLOAT = 0.93  # of the error
_SHARES = (0.06, 0.24)  # of the multiply-adds, tried in turn
_SMALL, _SMALL_SHARE = 2e6, 0.48  # so few take no time either way, and the file need only stay mostly integer
_EXTRA_BYTES, _EXTRA_SHARE = 2**21, 0.06  # the file may grow by the larger
_AFFORDABLE = 1.5e12  # multiply-adds for ranking the layers
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_CHEAP_SAMPLES = 2, 12, 48
_LAYERS = (*WEIGHTED, "BATCH_MATMUL")
_NORMALIZING = ("RSQRT", "SQRT", "DIV", "SQUARED_DIFFERENCE", "L2_NORMALIZATION")


def kinds(graph: Graph) -> dict[str, frozenset[int]]:
    """Sets of ops that cost no multiply-adds. Each is all that lies between the layers, around some kind of op."""
    glue = {op.outputs[0]: op for op in graph.ops if graph.op_name(op) not in _LAYERS and not _looks_up(graph, op)}
    producers, consumers, tail = graph.producers(), graph.consumers(), regions.tail(graph)

    def around(names: tuple[str, ...]) -> frozenset[int]:
        found, waiting = set[int](), [op for op in glue.values() if graph.op_name(op) in names]
        while waiting:
            if (result := (op := waiting.pop()).outputs[0]) in glue and result not in found:
                found.add(result)
                waiting += [producers[tensor] for tensor in operands(graph, op) if tensor in producers]
                waiting += [reader for tensor in op.outputs for reader in consumers[tensor]]
        return frozenset(found)

    found = {
        "gates": around(("TANH",)),
        "the tail": frozenset(tail),
        "the front": frozenset(regions.front(graph)),
        "normalization": around(_NORMALIZING),
        "softmax": around(("SOFTMAX",)) - tail,
    }
    return {name: ops for name, ops in found.items() if regions.computes(graph, ops) or regions.splits(graph, ops)}


def _looks_up(graph: Graph, op: Any) -> bool:
    return graph.op_name(op) == "GATHER" and graph.is_constant(op.inputs[0])


def mixed(
    design: Design, subject: Subject, calibration: Calibration, trials: Trials, fixed: set[int]
) -> tuple[Precisions, list[str]]:
    """With the names of the layers that went to float. The ops `fixed` keep the precision that they have."""
    graph, contract, quantized = design.graph, subject.contract, write(design)
    least = trials.measure("before mixing", quantized) or 0
    best: tuple[Precisions, list[str]] = design.precisions, []
    layers = [layer for layer in find_layers(graph) if Precision.int8 in map(design.precision, layer.ops)]
    total = sum(multiply_adds(graph, op) for op in graph.ops)
    count = min(
        int(_AFFORDABLE / max(len(layers) * total / 2, 1)), _MOST_CHEAP_SAMPLES if trials.is_cheap else _MOST_SAMPLES
    )
    if decibels(least) >= ENOUGH_DB or count < _FEWEST_SAMPLES:
        return best
    error_of, powers = output_error(graph, contract, samples := calibration.fitted(count)), []
    for results in each_rounded_alone(graph, quantized, layers, subject.fed(samples)):
        errors = (error_of.of_sample(sample, as_source(outputs, contract)) for sample, outputs in enumerate(results))
        powers.append(min(sum(errors), 1e6) ** 2)
    for share in (*_SHARES, *[_SMALL_SHARE] * (total < _SMALL)):
        floated, names = _within(design, layers, powers, share * total, fixed)
        precisions = design.precisions | dict.fromkeys(floated, Precision.float32)
        name = f"{len(names)} layers in float, within {share:.0%} of the multiply-adds"
        if names != best[1] and decibels(least) < ENOUGH_DB:
            error = trials.measure(name, write(replace(design, precisions=precisions)), least, WORTH_FLOAT)
            best, least = (best, least) if error is None else ((precisions, names), error)
    return best


def _within(
    design: Design, layers: list[Layer], powers: list[float], work: float, fixed: set[int]
) -> tuple[set[int], list[str]]:
    """Takes whichever layer saves most for what it adds, until nothing fits."""
    graph, consumers = design.graph, design.graph.consumers()
    weights = {op.outputs[0]: _weights(graph, op) for op in graph.ops}
    room = max(_EXTRA_BYTES, _EXTRA_SHARE * sum(weights.values()))
    floated = {op.outputs[0] for op in graph.ops if design.precision(op) == Precision.float32}
    costs = {op.outputs[0]: (_at_most(graph, op) / max(work, 1), 3 * weights[op.outputs[0]] / room) for op in graph.ops}
    needs = {
        i: {op.outputs[0] for op in with_readers(graph, layer, consumers)} - fixed for i, layer in enumerate(layers)
    }
    spent, taken = (sum(costs[result][0] for result in floated), 0.0), []

    def added(index: int) -> tuple[float, float]:
        new = needs[index] - floated
        return sum(costs[result][0] for result in new), sum(costs[result][1] for result in new)

    negligible = sum(powers) / len(powers) / 20
    while options := [
        i for i in needs if powers[i] > negligible and all(a + b <= 1 for a, b in zip(spent, added(i), strict=True))
    ]:
        taken.append(index := max(options, key=lambda i: powers[i] / (max(added(i)) + 1e-3)))
        spent = spent[0] + added(index)[0], spent[1] + added(index)[1]
        floated |= needs.pop(index)
    return floated & design.precisions.keys(), list(dict.fromkeys(layers[index].name for index in sorted(taken)))


def _at_most(graph: Graph, op: Any) -> int:
    """Multiply-adds. A transposed convolution is often counted, and run, as a plain one with zeros filled in."""
    if graph.op_name(op) != "TRANSPOSE_CONV":
        return multiply_adds(graph, op)
    return math.prod(graph.shape(op.outputs[0])[:-1]) * math.prod(graph.shape(op.inputs[1]))


def _weights(graph: Graph, op: Any) -> int:
    return sum(math.prod(graph.shape(tensor)) for tensor in op.inputs if tensor >= 0 and graph.is_constant(tensor))
