"""The TensorFlow ops that a graph may hold. Others can read and write files, reach the network or call Python."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from ...records.errors import InputError

_ARITHMETIC = """
    Abs Acos Acosh Add AddN AddV2 All Angle Any ArgMax ArgMin Asin Asinh Atan Atan2 Atanh BatchMatMul BatchMatMulV2
    BatchMatMulV3 Bincount BitwiseAnd BitwiseOr BitwiseXor Bucketize Cast Ceil ClipByValue Complex ComplexAbs Conj Cos
    Cosh Cross Cumprod Cumsum DenseBincount Div DivNoNan Einsum Equal Erf Erfc EuclideanNorm Exp Expm1 FFT FFT2D Floor
    FloorDiv FloorMod Greater GreaterEqual IFFT IFFT2D IRFFT IRFFT2D Imag Invert IsFinite IsInf IsNan LeftShift Less
    LessEqual LinSpace Log Log1p LogMatrixDeterminant LogicalAnd LogicalNot LogicalOr MatMul MatrixDeterminant
    MatrixInverse MatrixSolve Max Maximum Mean Min Minimum Mod Mul MulNoNan Neg NotEqual Pow Prod RFFT RFFT2D Range Real
    RealDiv Reciprocal RightShift Rint Round Rsqrt SegmentMax SegmentMin SegmentSum Select SelectV2 Sigmoid Sign Sin
    Sinh Sqrt Square SquaredDifference Sub Sum Tan Tanh TruncateDiv TruncateMod UnsortedSegmentMax UnsortedSegmentMin
    UnsortedSegmentProd UnsortedSegmentSum Xdivy Xlog1py Xlogy
"""
_LAYERS = """
    AvgPool AvgPool3D BiasAdd CombinedNonMaxSuppression Conv Conv2D Conv2DBackpropInput Conv3D Conv3DBackpropInputV2
    CropAndResize DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput Dequantize Dilation2D Elu
    FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel FusedBatchNorm FusedBatchNormV2
    FusedBatchNormV3 ImageProjectiveTransformV3 L2Loss LRN LeakyRelu LogSoftmax MaxPool MaxPool3D MaxPoolV2
    MaxPoolWithArgmax Multinomial NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5
    QuantizeAndDequantizeV2 QuantizeAndDequantizeV4 QuantizeV2 RandomStandardNormal RandomUniform RandomUniformInt Relu
    Relu6 ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor ScaleAndTranslate Selu Softmax Softplus Softsign
    TopKV2
"""
_MOVEMENT = """
    BatchToSpaceND Bitcast BroadcastArgs BroadcastTo ConcatV2 Const DepthToSpace Diag DiagPart Empty EnsureShape
    ExpandDims ExtractImagePatches ExtractVolumePatches Fill Gather GatherNd GatherV2 Identity IdentityN
    InvertPermutation ListDiff LowerBound MatrixBandPart MatrixDiag MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3
    MirrorPad OneHot OnesLike Pack Pad PadV2 Placeholder PlaceholderWithDefault Rank Reshape ReverseSequence ReverseV2
    Roll ScatterNd Shape ShapeN Size Slice Snapshot SpaceToBatchND SpaceToDepth SparseToDense Split SplitV Squeeze
    StopGradient StridedSlice TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate
    TensorStridedSliceUpdate Tile Transpose Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2 Unpack UnravelIndex
    UpperBound Where ZerosLike
"""
_CONTROL = """
    Assert Case EmptyTensorList Enter Exit If LoopCond Merge NextIteration NoOp PartitionedCall StatefulPartitionedCall
    StatelessCase StatelessIf StatelessWhile Switch TensorListConcatV2 TensorListElementShape TensorListFromTensor
    TensorListGather TensorListGetItem TensorListLength TensorListPopBack TensorListPushBack TensorListReserve
    TensorListResize TensorListScatterIntoExistingList TensorListScatterV2 TensorListSetItem TensorListStack While
"""
COMPUTING = frozenset((_ARITHMETIC + _LAYERS + _MOVEMENT + _CONTROL).split())
# TensorFlow adds these to every SavedModel. They do touch files, so a signature must not reach them.
CHECKPOINTING = {"MergeV2Checkpoints", "RestoreV2", "SaveV2", "ShardedFilename", "StaticRegexFullMatch", "StringJoin"}


def require_ops(path: Path, graph: Any, allowed: Collection[str] = COMPUTING) -> None:
    """Raises InputError if the GraphDef, or any function in its library, has another op."""
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    # A call may name an op in the place of a function.
    called = set(_called(nodes)) - {function.signature.name for function in functions}
    called |= {own.signature.name for own in functions if own.signature.attr}  # and so may a template's defaults
    if refused := sorted(op for op in {node.op for node in nodes} | called if op not in allowed):
        raise InputError(
            f"{path} has the op {refused[0]}, which may read or write files or run code, so edgebake does not run it. "
            "If you trust the file, open it with TensorFlow itself."
        )


def drop_unused_functions(graph: Any) -> None:
    functions, used, waiting = graph.library.function, set(), list(_called(graph.node))
    while waiting:
        if (name := waiting.pop()) not in used:
            used.add(name)
            waiting += _called(node for own in functions if own.signature.name == name for node in own.node_def)
    for position in reversed(range(len(functions))):
        if functions[position].signature.name not in used:
            del functions[position]


def _called(holders: Iterable[Any]) -> Iterator[str]:
    """Yields the functions that the attributes of these nodes name. Each such reference has attributes of its own."""
    for value in (value for holder in holders for value in holder.attr.values()):
        references = [value.func] if value.HasField("func") else value.list.func
        yield from (reference.name for reference in references)
        yield from _called(references)
