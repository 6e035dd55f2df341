"""What rknn-toolkit2 takes, and where on an RK3588 it usually puts an op that is in 8 bits.

tests/npus checks, op by op, which of them the toolkit refuses or has no kernel for.
"""

from collections.abc import Iterator

from ...compiler.ir import ops
from ...compiler.ir.graph import Graph
from ...compiler.ir.op import Op
from ...records.devices import Analysis
from ..devices.analysis import Finding, fatal, risk
from ..devices.qdq import CUT_OFF, predict
from ..devices.support import Runtime, lacks, takes

NO_KERNEL = "The toolkit has no kernel for it, so the board may need a custom op."
_NOTE = (
    "This is a prediction for targets=[rknn]. The toolkit's decision also depends on the chip, and on each op's sizes "
    "and options."
)


def _on_cpu(_: Op) -> Iterator[Finding]:
    yield risk("The toolkit leaves it to the board's CPU.", "Replace it, if it takes too long there.", expect_cpu=True)


def _custom(_: Op) -> Iterator[Finding]:
    yield risk(NO_KERNEL, CUT_OFF, expect_cpu=True)


def _custom_in_float(op: Op) -> Iterator[Finding]:
    yield from _custom(op) if op.x.dtype == "float32" else _on_cpu(op)


def _constant_slopes(op: ops.Prelu) -> Iterator[Finding]:
    if not op.y.is_constant:
        yield fatal("Its slopes are computed at run time.", "Write it as relu(x) - slopes * relu(-x).")


ROCKCHIP = Runtime(
    takes(ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv, ops.FullyConnected, ops.BatchMatMul),
    takes(ops.AveragePool2D, ops.MaxPool2D, ops.ResizeBilinear, ops.ResizeNearestNeighbor),
    takes(ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1, ops.LeakyRelu, ops.Elu, ops.Gelu),
    takes(ops.Prelu, limits=[_constant_slopes]),
    takes(ops.HardSwish, ops.Logistic, ops.Tanh, ops.Softmax, ops.L2Normalization),
    takes(ops.Add, ops.AddN, ops.Sub, ops.Mul, ops.Square, ops.SquaredDifference, ops.Abs, ops.Neg, ops.Maximum),
    takes(ops.Mean, ops.Sum, ops.Cumsum, ops.Select, ops.SelectV2, ops.LogicalAnd),
    takes(ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Transpose, ops.DepthToSpace),
    takes(ops.Concatenation, ops.Pack, ops.Unpack, ops.Split, ops.SplitV, ops.Slice, ops.StridedSlice, ops.Gather),
    takes(ops.Pad, ops.PadV2, ops.MirrorPad, ops.SpaceToBatchNd, ops.BatchToSpaceNd),
    takes(ops.Cast, ops.Quantize, ops.Dequantize),
    takes(ops.Div, ops.FloorDiv, ops.Pow, ops.Exp, ops.Log, ops.Sqrt, ops.Rsqrt, ops.Sin, ops.Cos, limits=[_on_cpu]),
    takes(ops.Floor, ops.Round, ops.LogSoftmax, ops.LocalResponseNormalization, ops.RightShift, limits=[_on_cpu]),
    takes(ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual, limits=[_on_cpu]),
    takes(ops.LogicalNot, ops.ReduceMax, ops.ReduceMin, ops.ReduceAny, ops.ReduceAll, limits=[_on_cpu]),
    takes(ops.ArgMax, ops.ArgMin, ops.TopKV2, ops.OneHot, ops.GatherNd, ops.EmbeddingLookup, limits=[_on_cpu]),
    takes(ops.Tile, ops.BroadcastTo, ops.Fill, ops.ReverseV2, ops.SpaceToDepth, limits=[_on_cpu]),
    takes(
        ops.UnsortedSegmentSum,
        ops.UnsortedSegmentProd,
        ops.UnsortedSegmentMax,
        ops.UnsortedSegmentMin,
        limits=[_on_cpu],
    ),
    takes(ops.Atan2, ops.Ceil, ops.Sign, ops.Minimum, ops.LogicalOr, ops.BitwiseXor, ops.ReduceProd, limits=[_custom]),
    takes(ops.FloorMod, limits=[_custom_in_float]),
    lacks(ops.While, remedy="Export one step of the loop, and feed its state back with model.state."),
    passes=[],
)


def analyse(graph: Graph) -> Analysis:
    return predict("rknn", ROCKCHIP, graph, _NOTE)
