"""A model as layers, and the error that each of them causes when it alone is quantized."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ...records.quantization import Precision
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Value
from .activations import Consumers
from .kernels import passes_values_on
from .precisions import Precisions
from .running import Arrays, PartialRun
from .search.objective import OutputError, as_source


@dataclass
class Layer:
    """A trained op, with the activations, pools and sums that follow it."""

    name: str
    ops: list[Op] = field(default_factory=list)

    def with_readers(self, consumers: Consumers) -> list[Op]:
        """Its ops and their readers, which all have to be float for its results to stay unrounded."""
        found = list(self.ops)
        for op in found:  # grows as it goes
            if op in self.ops or passes_values_on(op):
                found += [reader for value in op.outputs for reader in consumers[value] if reader not in found]
        return found


def integer_layers(precisions: Precisions, graph: Graph) -> list[Layer]:
    """The layers that have any 8-bit op, in the order of their first ops."""
    layers, owner = list[Layer](), dict[Value, int]()
    for op in graph.ops:
        earlier = [owner[value] for value in op.inputs if value in owner]
        if isinstance(op, ops.Layer) or not earlier:
            layers.append(Layer(op.origin.module or op.result.name))
            earlier = [len(layers) - 1]
        layers[max(earlier)].ops.append(op)
        owner |= dict.fromkeys(op.outputs, max(earlier))
    return [layer for layer in layers if any(precisions.get(op.result) == Precision.int8 for op in layer.ops)]


def layer_errors(
    graph: Graph, quantized: Graph, layers: list[Layer], error_of: OutputError
) -> Iterator[tuple[float, list[Arrays]]]:
    """For each layer, the error's power and each sample's outputs when only that layer rounds as in `quantized`."""
    twins, stored = quantized.producers(), quantized.values()
    partial = PartialRun(graph := graph.copy(), error_of.samples)
    positions = {op.result: position for position, op in enumerate(graph.ops)}
    for layer in layers:
        own, simulated = {op.result for op in layer.ops}, list[Op]()
        partial.advance(start := positions[layer.ops[0].result])
        for op in graph.ops[start:]:
            if op.result in own:
                _fake_quantize(Builder(graph, op.origin, simulated), op, twins.get(op.result, op), stored)
            else:
                simulated.append(op)
        arrays = partial.run(simulated, graph.outputs)
        rows = zip(*(arrays[value] for value in graph.outputs), strict=True)
        outputs = [as_source(list(row), error_of.contract) for row in rows]
        yield min(sum(map(error_of.of_sample, range(len(outputs)), outputs)), 1e6) ** 2, outputs


def _fake_quantize(builder: Builder, op: Op, twin: Op, stored: dict[int, Value]) -> None:
    """Builds a float op whose constants and results are rounded as those of its integer twin are."""
    inputs = list(op.inputs)
    for position, (real, constant) in enumerate(zip(op.inputs, twin.inputs, strict=True)):
        if real.is_constant and constant.is_constant and (real.dtype, constant.dtype) == ("float32", "int8"):
            inputs[position] = builder.constant(constant.quantized.dequantize(constant.constant), "float32")
    rounded = [value for value in op.outputs if (value.dtype, stored.get(value.id, value).dtype) == ("float32", "int8")]
    exact = {value: builder.value(value.dims, "float32") for value in rounded}
    builder.add_all(replace(op, inputs=inputs), [exact.get(value, value) for value in op.outputs])
    for value in rounded:
        builder.add(ops.Dequantize([builder.add(ops.Quantize([exact[value]]), stored[value.id].quantized)]), value)
