"""Mixed precision: picks the few ops that stay in float, by the error that they save for their work and bytes.

Float, and not 16 bits, since XNNPACK has no 16-bit kernels and LiteRT's own are many times slower.
"""

import math
from collections.abc import Iterator

from ....records.quantization import Precision
from ...ir import ops
from ...ir.graph import Graph
from ...ir.op import Op
from ...ir.values import Value
from ..kernels import operands
from ..layers import Layer, integer_layers, layer_errors
from ..model import Scheme
from ..regions import Region, computes, front, splits, tail
from ..samples import CalibrationSet
from ..search.objective import OutputError

_SHARES = (0.06, 0.24)  # of the multiply-adds, tried in turn
_SMALL, _SMALL_SHARE = 2e6, 0.48  # so few take no time either way, and the file need only stay mostly integer
_EXTRA_BYTES, _EXTRA_SHARE = 2**21, 0.06  # the file may grow by the larger
_AFFORDABLE = 1.5e12  # multiply-adds for ranking the layers
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_CHEAP_SAMPLES = 2, 12, 48


def float_regions(graph: Graph) -> dict[str, Region]:
    """Named candidates that cost no multiply-adds. Each is all that lies between the layers, around a kind of op."""
    tables = {op for op in graph.ops if isinstance(op, ops.Gather) and op.x.is_constant}
    between = {op for op in graph.ops if not isinstance(op, ops.Layer | ops.BatchMatMul)} - tables
    producers, consumers, decoding = graph.producers(), graph.consumers(), tail(graph)

    def around(*kinds: type[Op]) -> Region:
        found, waiting = set[Value](), [op for op in graph.ops if isinstance(op, kinds)]
        while waiting:
            if (op := waiting.pop()) in between and op.result not in found:
                found.add(op.result)
                waiting += [producers[value] for value in operands(op) if value in producers]
                waiting += [reader for value in op.outputs for reader in consumers[value]]
        return Region(found)

    found = {
        "gates": around(ops.Tanh),
        "the tail": decoding,
        "the front": front(graph),
        "normalization": around(ops.Rsqrt, ops.Sqrt, ops.Div, ops.SquaredDifference, ops.L2Normalization),
        "softmax": around(ops.Softmax) - decoding,
    }
    return {name: region for name, region in found.items() if computes(graph, region) or splits(graph, region)}


def float_layers(
    scheme: Scheme, quantized: Graph, samples: CalibrationSet, fixed: Region, is_cheap: bool
) -> Iterator[tuple[float, set[Value], list[str]]]:
    """Candidates for growing shares of the multiply-adds: the share, its float ops, and their layers' names.

    The ops `fixed` keep their precision. A model that is too costly to rank its layers gets no candidate.
    """
    graph, layers = scheme.model.graph, integer_layers(scheme)
    total = sum(op.multiply_adds() for op in graph.ops)
    count = min(int(_AFFORDABLE / max(len(layers) * total / 2, 1)), _MOST_CHEAP_SAMPLES if is_cheap else _MOST_SAMPLES)
    if count >= _FEWEST_SAMPLES:
        error_of = OutputError.against(graph, scheme.model.contract, samples.fitted(count))
        powers = [power for power, _ in layer_errors(graph, quantized, layers, error_of)]
        for share in (*_SHARES, *[_SMALL_SHARE] * (total < _SMALL)):
            yield share, *_within(scheme, layers, powers, share * total, fixed)


def _within(
    scheme: Scheme, layers: list[Layer], powers: list[float], work: float, fixed: Region
) -> tuple[set[Value], list[str]]:
    """Takes whichever layer saves most for what it adds, until nothing fits."""
    graph, consumers = scheme.model.graph, scheme.model.graph.consumers()
    weights = {op: sum(value.size for value in op.inputs if value.is_constant) for op in graph.ops}
    room = max(_EXTRA_BYTES, _EXTRA_SHARE * sum(weights.values()))
    floated = {op.result for op in graph.ops if scheme.precision(op) == Precision.float32}
    costs = {op.result: (_most_multiply_adds(op) / max(work, 1), 3 * weights[op] / room) for op in graph.ops}
    needs = {index: {op.result for op in layer.with_readers(consumers)} - fixed for index, layer in enumerate(layers)}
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
    return floated & scheme.precisions.keys(), list(dict.fromkeys(layers[index].name for index in sorted(taken)))


def _most_multiply_adds(op: Op) -> int:
    """A transposed convolution is often counted, and run, as a plain one with zeros filled in."""
    if isinstance(op, ops.TransposeConv):
        return math.prod(op.result.shape[:-1]) * op.weights.size
    return op.multiply_adds()
