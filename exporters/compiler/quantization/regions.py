"""The parts of a model that lie before and after its trained layers."""

from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op, Tie
from ..ir.values import Value
from .kernels import operands, tie_of

Region = frozenset[Value]  # some ops, each by its first result, so that it holds for every copy of the graph
_NARROWEST_EMBEDDING = 8
_SPLITTING = ops.Slice, ops.StridedSlice, ops.Split, ops.SplitV, ops.Unpack, ops.Gather


def tail(graph: Graph) -> Region:
    """Every op that no trained layer comes after. A model without one is all body."""
    trained, body = _trained(graph), set[Value]()
    for op in reversed(graph.ops):
        if body.intersection(op.outputs) or op.result in trained:
            body.update(op.inputs, op.outputs)
    return Region(op.result for op in graph.ops if trained and op.result not in body)


def front(graph: Graph) -> Region:
    """Every op that comes after no trained layer, and before one."""
    trained, later = _trained(graph), set[Value]()
    for op in graph.ops:
        if later.intersection(op.inputs) or op.result in trained:
            later.update(op.outputs)
    return Region(op.result for op in graph.ops if trained and op.result not in later) - tail(graph)


def computes(graph: Graph, region: Region) -> bool:
    """Whether the region does more than move real values about."""
    return any(tie_of(op) != Tie.picks and operands(op) for op in graph.ops if op.result in region)


def splits(graph: Graph, region: Region) -> bool:
    """Whether the region takes tensors apart, whose parts may have unlike ranges."""
    return any(isinstance(op, _SPLITTING) and operands(op) for op in graph.ops if op.result in region)


def _trained(graph: Graph) -> set[Value]:
    producers, consumers = graph.producers(), graph.consumers()

    def computed_by(op: Op) -> Op | None:
        before = producers.get(operands(op)[0]) if operands(op) else None
        while before and tie_of(before) == Tie.picks:
            before = producers.get(operands(before)[0]) if operands(before) else None
        return before

    def is_only_squared(value: Value) -> bool:
        return bool(consumers[value]) and all(
            all(map(is_only_squared, op.outputs))
            if tie_of(op) == Tie.picks
            else isinstance(op, ops.Mul) and op.x == op.y
            for op in consumers[value]
        )

    def is_layer(op: Op) -> bool:
        if isinstance(op, ops.Gather):  # an embedding, and not a table of anchors
            return op.x.is_constant and op.x.dtype == "float32" and op.x.shape[-1] >= _NARROWEST_EMBEDDING
        if not isinstance(op, ops.Layer | ops.BatchMatMul):
            return False
        return not (isinstance(computed_by(op), ops.Softmax) and op.result.shape[-1] == 1)  # that is an expectation

    trained, spectral = set[Value](), set[Value]()  # the second holds what is computed from a spectrum alone
    for op in graph.ops:
        reads_spectrum = bool(operands(op)) and spectral.issuperset(operands(op))
        if not is_layer(op):
            spectral.update(op.outputs if reads_spectrum else ())
        elif (not computed_by(op) and is_only_squared(op.result)) or (reads_spectrum and _only_pools(op)):
            spectral.add(op.result)
        else:
            trained.add(op.result)
    return trained


def _only_pools(layer: Op) -> bool:
    """Whether no weight is negative, as in a bank of mel filters."""
    weights = [value.constant for value in layer.inputs[:2] if value.is_constant]
    return bool(weights) and weights[0].min() >= 0
