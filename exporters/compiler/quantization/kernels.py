"""What the quantizer asks about an op, where the answer depends on its operands as well as on its definition."""

from collections.abc import Iterable

from ...records.quantization import Precision
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op, Tie
from ..ir.values import Value


def reals(values: Iterable[Value]) -> list[Value]:
    """The float32 values among these. Integers and booleans are never quantized."""
    return [value for value in values if value.dtype == "float32"]


def operands(op: Op) -> list[Value]:
    """The op's float32 inputs that are not constant."""
    return [value for value in reals(op.inputs) if not value.is_constant]


def has_kernel(op: Op, precision: Precision) -> bool:
    """Whether LiteRT can compute the op in this integer type."""
    return precision in op.versions and not (isinstance(op, ops.Layer) and op.bias and not op.bias.is_constant)


def tie_of(op: Op) -> Tie:
    """The op's tie. Padding with minus infinity, as before a max pool, can use the lowest integer of its input."""
    is_lowest = isinstance(op, ops.PadV2) and op.fill.is_constant and op.fill.constant.item() < -1e30
    return Tie.picks if is_lowest else op.tie


def is_copy(op: Op) -> bool:
    """Whether the result has all values of a computed input, and so the same range."""
    reshapes = isinstance(op, ops.Reshape | ops.Transpose | ops.Squeeze | ops.ExpandDims)
    enlarges = isinstance(op, ops.Pad | ops.PadV2 | ops.ResizeNearestNeighbor) and tie_of(op) == Tie.picks
    return (reshapes or enlarges) and not op.x.is_constant


def passes_values_on(op: Op) -> bool:
    """Whether the op only hands its inputs' values to its readers, so that those decide which of them matter."""
    moves = isinstance(op, ops.Move) and not isinstance(op, ops.Gather | ops.Tile)
    return moves or isinstance(op, ops.Pad | ops.ResizeNearestNeighbor | ops.MaxPool2D)


def has_constant_parameters(layer: ops.Layer) -> bool:
    """Whether its weights are constant, and its bias if it has one."""
    return layer.weights.is_constant and (not layer.bias or layer.bias.is_constant)


def plain_layers(graph: Graph) -> list[ops.Layer]:
    """The layers with a computed input and constant weights, whose last axis runs over all channels of that input."""
    layers = (op for op in graph.ops if isinstance(op, ops.Layer) and has_constant_parameters(op))
    return [op for op in layers if not op.x.is_constant and op.x.shape[-1] == op.weights.shape[-1]]
