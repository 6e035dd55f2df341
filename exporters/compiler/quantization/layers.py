"""A model as layers, which the search and `explain` take to float one by one."""

from dataclasses import dataclass, field

from ...records.quantization import Precision
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Value
from .activations import Consumers
from .kernels import passes_values_on
from .precisions import Precisions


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
