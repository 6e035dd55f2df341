"""The ops that TFLite Micro has, and how to do without some that it lacks."""

from ....compiler.ir import ops
from ....compiler.ir.graph import Graph
from ....compiler.passes import equivalents, fewer_axes
from ....compiler.passes.dense import dense_as_convolution
from ....compiler.passes.grouped import ungroup
from ....compiler.tflite.runtimes import BROADCASTING
from ....records.errors import StageError
from ...devices.shapes import static_shapes
from ...devices.support import Runtime, takes
from ...vela.compiler import CUSTOM_OP
from .rewrites import add_zero_bias, concatenate_in_groups, relu6_as_product

_WITHOUT_8_BITS = ops.Gelu, ops.Relu0To1, ops.ReluN1To1, ops.Exp, ops.Log, ops.Sqrt, ops.Sin, ops.Cos
_WITHOUT_16_BITS = (
    *(ops.Exp, ops.Log, ops.Sqrt, ops.ReduceMax, ops.ReduceMin),
    *(ops.BatchBlocks, ops.Gather, ops.GatherNd, ops.MirrorPad, ops.ResizeBilinear),
)
_IRREGULAR_METHODS = {
    ops.BatchMatMul.builtin: "AddBatchMatMul",
    ops.Cumsum.builtin: "AddCumSum",
    ops.PadV2.builtin: "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    CUSTOM_OP: "AddEthosU",
}

# It reads no op versions.
TFLITE_MICRO = Runtime(
    takes(ops.Conv2D, ops.DepthwiseConv2D, ops.TransposeConv, ops.FullyConnected, ops.BatchMatMul),
    takes(ops.AveragePool2D, ops.MaxPool2D, "L2_POOL_2D", ops.ResizeBilinear, ops.ResizeNearestNeighbor),
    takes(ops.Add, ops.AddN, ops.Sub, ops.Mul, ops.Div, ops.FloorDiv, ops.FloorMod, ops.SquaredDifference),
    takes(ops.Maximum, ops.Minimum, ops.SelectV2, ops.LogicalAnd, ops.LogicalNot, ops.LogicalOr),
    takes(ops.Equal, ops.NotEqual, ops.Greater, ops.GreaterEqual, ops.Less, ops.LessEqual),
    takes(ops.Abs, ops.Neg, ops.Ceil, ops.Floor, ops.Round, ops.Square, ops.Sqrt, ops.Rsqrt),
    takes(ops.Exp, ops.Log, ops.Sin, ops.Cos, ops.Logistic, ops.Tanh, ops.Softmax, ops.LogSoftmax),
    takes(ops.Relu, ops.Relu6, ops.LeakyRelu, ops.Prelu, ops.Elu, ops.HardSwish, ops.L2Normalization),
    takes(ops.Mean, ops.Sum, ops.Cumsum, ops.ReduceAll, ops.ReduceMax, ops.ReduceMin, ops.ArgMax, ops.ArgMin),
    takes(ops.Cast, ops.Quantize, ops.Dequantize),
    takes(ops.Reshape, ops.Squeeze, ops.ExpandDims, ops.Transpose, ops.ReverseV2, ops.BroadcastTo, ops.Fill),
    takes(ops.Concatenation, ops.Pack, ops.Unpack, ops.Split, ops.SplitV, ops.Slice, ops.StridedSlice),
    takes(ops.Gather, ops.GatherNd, ops.EmbeddingLookup, ops.Pad, ops.PadV2, ops.MirrorPad),
    takes(ops.SpaceToDepth, ops.DepthToSpace, ops.SpaceToBatchNd, ops.BatchToSpaceNd),
    takes(ops.While, "IF", "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"),
    takes("BROADCAST_ARGS", "DYNAMIC_UPDATE_SLICE", "SHAPE", "ZEROS_LIKE", "SVDF", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    takes(CUSTOM_OP),
    passes=[
        static_shapes,
        ungroup,
        # Copies from before 2024 would take a dense layer's first scale for all.
        dense_as_convolution.where(lambda op: op.has_per_channel_weights),
        equivalents.function_as_signed_table.only(*_WITHOUT_8_BITS),
        equivalents.gelu_as_tanh,
        equivalents.clamp_as_bounds,
        relu6_as_product,
        equivalents.computed_in_float.only(*_WITHOUT_16_BITS).where(lambda op: op.x.dtype == "int16"),
        equivalents.repeat_as_concatenation.where(lambda op: isinstance(op, ops.Tile) or op.result.rank > 5),
        concatenate_in_groups,
        equivalents.select_as_broadcasting,
        equivalents.unfuse_activation.only(ops.TransposeConv),
        add_zero_bias,
        equivalents.broadcast_over_fewer_axes.only(*BROADCASTING),
        # With five axes, CMSIS-NN's 8-bit TRANSPOSE writes nothing and its PAD skips one, and neither says so.
        fewer_axes.transpose_in_steps,
        fewer_axes.pad_in_steps,
        fewer_axes.slice_in_steps.where(lambda op: isinstance(op, ops.StridedSlice) or op.x.rank > 5),
        fewer_axes.product_over_one_batch,
        fewer_axes.rows_as_matrix.where(lambda op: op.result.rank > 4),
        # With CMSIS-NN, an assertion in the 8-bit dense layer can fail from three axes on.
        fewer_axes.rows_as_matrix.only(ops.FullyConnected).where(lambda op: op.x.dtype == "int8"),
    ],
)


def resolver_method(name: str) -> str:
    """The method of MicroMutableOpResolver that adds the op with this name."""
    return _IRREGULAR_METHODS.get(name, "Add" + name.title().replace("_", ""))


def used_ops(graph: Graph) -> list[str]:
    """The names of the graph's ops, each once whatever its versions. Refuses a graph with any that it lacks."""
    first = {op.name: op.place for op in reversed(list(graph.all_ops()))}
    if missing := [first[name] for name in sorted(first) if not TFLITE_MICRO[name].runs]:
        listed = ", ".join(f"{place['op']} (at {place['module'] or place['tensor']})" for place in missing)
        raise StageError(
            f"TFLite Micro has no {listed}. Change that part of the model, or end the model before it with "
            "model.outputs."
        )
    return sorted(first)
