"""What the QNN provider's HTP backend takes. tests/npus holds this table to the provider, op by op."""

from collections.abc import Iterator

from ...compiler.ir import ops
from ...compiler.ir.graph import Graph
from ...compiler.ir.op import Op
from ...records.devices import Analysis
from ..devices.analysis import Finding, fatal, risk
from ..devices.qdq import CUT_OFF, predict
from ..devices.support import Runtime, lacks, takes

_NOTE = (
    "This is a prediction for targets=[qnn]. The provider can refuse more ops, because of their sizes or on a chip "
    "without float16."
)


def _of_integers(op: ops.FloorMod) -> Iterator[Finding]:
    if op.x.dtype == "float32":
        yield fatal("The NPU computes remainders only for integers.", CUT_OFF)


def _inclusive(op: ops.Cumsum) -> Iterator[Finding]:
    if op.exclusive:
        yield fatal(
            "The NPU has no exclusive cumulative sum.", "Take the inclusive sum, and subtract the input from it."
        )


def _six_axes(_: Op) -> Iterator[Finding]:
    yield risk("In ONNX it has a tensor of six axes, which the provider takes only in some shapes.", CUT_OFF)


HEXAGON = Runtime(
    takes(ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv, ops.FullyConnected, ops.BatchMatMul),
    takes(ops.AveragePool2D, ops.MaxPool2D, ops.ResizeBilinear, ops.ResizeNearestNeighbor),
    takes(ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1, ops.LeakyRelu, ops.Prelu, ops.Elu, ops.Gelu),
    takes(ops.HardSwish, ops.Logistic, ops.Tanh, ops.Softmax, ops.LogSoftmax),
    takes(ops.L2Normalization, ops.LocalResponseNormalization),
    takes(ops.Add, ops.AddN, ops.Sub, ops.Mul, ops.Div, ops.Pow, ops.Square, ops.SquaredDifference, ops.FloorDiv),
    takes(ops.Abs, ops.Neg, ops.Sign, ops.Exp, ops.Log, ops.Sqrt, ops.Rsqrt, ops.Sin, ops.Cos, ops.Atan2),
    takes(ops.Floor, ops.Ceil, ops.Round, ops.Maximum, ops.Minimum),
    takes(ops.FloorMod, limits=[_of_integers]),
    takes(ops.Equal, ops.NotEqual, ops.Less, ops.LessEqual, ops.Greater, ops.GreaterEqual),
    takes(ops.LogicalAnd, ops.LogicalOr, ops.LogicalNot, ops.Select, ops.SelectV2, ops.OneHot, ops.RightShift),
    takes(ops.Mean, ops.Sum, ops.ReduceMax, ops.ReduceMin, ops.ReduceAny, ops.ReduceAll),
    takes(ops.Cumsum, limits=[_inclusive]),
    takes(ops.ArgMax, ops.ArgMin, ops.TopKV2),
    takes(ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Transpose, ops.DepthToSpace, ops.SpaceToDepth),
    takes(ops.Concatenation, ops.Pack, ops.Unpack, ops.Split, ops.SplitV, ops.Slice, ops.StridedSlice, ops.ReverseV2),
    takes(ops.Gather, ops.GatherNd, ops.EmbeddingLookup, ops.Tile, ops.BroadcastTo, ops.Fill),
    takes(ops.Pad, ops.PadV2, ops.MirrorPad),
    takes(ops.SpaceToBatchNd, ops.BatchToSpaceNd, limits=[_six_axes]),
    takes(ops.UnsortedSegmentSum, ops.UnsortedSegmentProd),
    takes(ops.Cast, ops.Quantize, ops.Dequantize),
    lacks(ops.While, remedy="Export one step of the loop, and feed its state back with model.state."),
    passes=[],
)


def analyse(graph: Graph) -> Analysis:
    return predict("qnn", HEXAGON, graph, _NOTE)
