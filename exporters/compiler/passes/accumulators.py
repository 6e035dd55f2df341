"""Whether some input could overflow the accumulator of an integer op. LiteRT's kernels would wrap round silently."""

import math

import numpy as np

from ...records.errors import StageError
from ..ir import ops
from ..ir.graph import Graph
from ..ir.op import Op
from ..ir.values import Value

# What the sum of a layer's products must stay below. With 16-bit activations it has 64 bits, but is then multiplied.
CAPACITY = {"int8": 2**31, "int16": 2**47}


def reach(value: Value) -> int:
    """The most steps that an element of the quantized value can lie from zero."""
    limits, zero = np.iinfo(value.dtype), value.quantized.zero_point
    return max(limits.max - zero, zero - limits.min)


def channel_sizes(weights: np.ndarray, axis: int) -> np.ndarray:
    """For each output channel, the sum of its weights' absolute values."""
    rows = np.moveaxis(weights, axis, 0).reshape(weights.shape[axis], -1)
    return np.abs(rows, dtype=np.float32).sum(1, dtype=np.float64)


def overflows(op: Op) -> bool:
    """Whether the worst input would take the op's sum past what its kernel can hold."""
    if not op.outputs or (dtype := op.result.dtype) not in CAPACITY or not op.result.quantization:
        return False
    match op:
        case ops.Layer(weights=weights, output_axis=axis):
            most = reach(weights) * weights.size / weights.shape[axis]
            sizes = channel_sizes(weights.constant, axis) if weights.is_constant else most
            bias = np.abs(op.bias.constant.astype(np.float64)) if op.bias else 0
            return bool(np.max(sizes * reach(op.x) + bias) >= CAPACITY[dtype])
        case ops.BatchMatMul():
            return op.x.shape[-2 if op.adj_x else -1] * reach(op.x) * reach(op.y) >= CAPACITY[dtype]
        case ops.Mean() | ops.Sum():  # these have 32 bits for either type
            return op.x.size // max(op.result.size, 1) * reach(op.x) >= CAPACITY["int8"]
        case ops.AveragePool2D():
            return math.prod(op.window) * -np.iinfo(dtype).min >= CAPACITY["int8"]
    return False


def refuse_overflow(graph: Graph) -> None:
    """Raises if any op could overflow. The quantizer leaves room, so this is for what it cannot split or rescale."""
    if op := next(filter(overflows, graph.ops), None):
        raise StageError(
            f"The sums in the {op.name} at {op.result.name} could overflow its integer accumulator. Keep that op in "
            f"float with quant.rules=[{{op:{op.name}}}], or use a smaller input."
        )
