"""What each of LiteRT's integer kernels asks of its tensors. A test runs every row, with XNNPACK and without."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from ...records.quantization import Precision
from ..tflite.flatbuffer import Graph
from ..tflite.precision import WEIGHTED, layer_parts
from .grids import Range


class Tie(Enum):
    """How the grid of an op's results depends on those of its operands."""

    free = auto()
    picks = auto()  # one grid, and each result is one of the operand's values
    blends = auto()  # one grid, and a result may lie between them
    joins = auto()  # one grid for several operands


@dataclass(frozen=True)
class Kernel:
    int8: int  # the op's version for that type
    int16: int | None = None
    tie: Tie = Tie.free
    result: Range | None = None  # the kernel writes only on this range's grid


_PICKS = {
    **dict.fromkeys(("RESHAPE", "SQUEEZE", "EXPAND_DIMS"), (1, 1)),
    **dict.fromkeys(("MAX_POOL_2D", "MIRROR_PAD", "PAD", "REDUCE_MAX", "REDUCE_MIN", "TOPK_V2"), (2, 3)),
    **dict.fromkeys(("GATHER", "RESIZE_NEAREST_NEIGHBOR", "SLICE", "SPLIT", "UNPACK"), (2, 4)),
    **dict.fromkeys(("BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND"), (2, 4)),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), (2, None)),
    **dict.fromkeys(("SPLIT_V", "STRIDED_SLICE"), (2, 2)),
    **dict.fromkeys(("BROADCAST_TO", "REVERSE_V2"), (3, 3)),
    "GATHER_ND": (1, 3),
    "TILE": (3, None),
    "TRANSPOSE": (2, 5),
}
_COMPARISONS = ("ARG_MAX", "ARG_MIN", "EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
KERNELS = {
    **{name: Kernel(*versions, Tie.picks) for name, versions in _PICKS.items()},
    **dict.fromkeys(_COMPARISONS, Kernel(2)),
    "AVERAGE_POOL_2D": Kernel(2, 3, Tie.blends),
    "RESIZE_BILINEAR": Kernel(2, 4, Tie.blends),
    "CONCATENATION": Kernel(2, 3, Tie.joins),
    "MAXIMUM": Kernel(2, 4, Tie.joins),
    "MINIMUM": Kernel(2, 4, Tie.joins),
    "PACK": Kernel(2, 3, Tie.joins),
    "PADV2": Kernel(2, 3, Tie.joins),
    "SELECT": Kernel(2, 2, Tie.joins),
    "SELECT_V2": Kernel(1, 1, Tie.joins),
    "L2_NORMALIZATION": Kernel(2, result=(-1, 127 / 128)),
    "LOG_SOFTMAX": Kernel(2, result=(-255 / 16, 0)),
    "LOGISTIC": Kernel(2, 3, result=(0, 255 / 256)),
    "SOFTMAX": Kernel(2, 3, result=(0, 255 / 256)),
    "TANH": Kernel(2, 3, result=(-1, 127 / 128)),
    "CONV_2D": Kernel(3, 4),
    "DEPTHWISE_CONV_2D": Kernel(3, 5),
    "FULLY_CONNECTED": Kernel(4, 7),
    "TRANSPOSE_CONV": Kernel(2, 2),
    "BATCH_MATMUL": Kernel(2, 3),
    "ABS": Kernel(2, 3),
    "ADD": Kernel(2, 3),
    "DIV": Kernel(2),  # written as products; see division.py
    "ELU": Kernel(1),
    "EXP": Kernel(2, 2),
    "GELU": Kernel(2),
    "HARD_SWISH": Kernel(1),
    "LEAKY_RELU": Kernel(1, 2),
    "LOG": Kernel(2, 2),
    "MEAN": Kernel(2, 3),
    "MUL": Kernel(2, 4),
    "PRELU": Kernel(1),
    "RELU": Kernel(2, 3),
    "RELU6": Kernel(2, 3),
    "RELU_0_TO_1": Kernel(1),
    "RELU_N1_TO_1": Kernel(1),
    "RSQRT": Kernel(2, 3),
    "SQRT": Kernel(2, 2),
    "SQUARED_DIFFERENCE": Kernel(2),
    "SUB": Kernel(2, 5),
    "SUM": Kernel(2, 2),
}


def reals(graph: Graph, tensors: list[int]) -> list[int]:
    """Integer and boolean tensors stay as they are."""
    return [tensor for tensor in tensors if tensor >= 0 and graph.dtype(tensor) == "float32"]


def operands(graph: Graph, op: Any) -> list[int]:
    """The real ones that the model computes."""
    return [tensor for tensor in reals(graph, op.inputs) if not graph.is_constant(tensor)]


def has_kernel(graph: Graph, op: Any, precision: Precision) -> bool:
    kernel = KERNELS.get(name := graph.op_name(op))
    if name in WEIGHTED and (bias := layer_parts(graph, op)[2]) >= 0 and not graph.is_constant(bias):
        return False
    return kernel is not None and (precision == Precision.int8 or kernel.int16 is not None)


def tie_of(graph: Graph, op: Any) -> Tie:
    name = graph.op_name(op)
    if name == "PADV2" and graph.is_constant(op.inputs[2]) and graph.constant(op.inputs[2]).item() < -1e30:
        return Tie.picks  # before a max pool, where the grid's lowest value does as well
    return KERNELS[name].tie if name in KERNELS else Tie.free
