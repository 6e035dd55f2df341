"""Which ops compiler 16 maps, which versions it parses, and the passes that rewrite the others."""

from ...compiler.ir import ops
from ...compiler.ir.graph import Graph
from ...compiler.ir.op import Op
from ...compiler.passes.base import Pass
from ...compiler.passes.equivalents import (
    depth_to_space_as_transpose_conv,
    mirror_pad_as_slices,
    repeat_as_concatenation,
    unfuse_activation,
)
from ...compiler.passes.grouped import ungroup
from ...compiler.tflite.schema import OP_NAMES
from ..devices.shapes import static_shapes
from ..devices.support import Runtime, lacks, takes
from . import limits, rewrites
from .limits import ON_HOST, REBUILD

# The compiler is as old as TensorFlow 2.6, and rejects a whole file for one op or version added since.
PARSED_BUILTINS = {name for code, name in OP_NAMES.items() if code <= 145}

_APPROXIMATE = "Set edgetpu.approximate=true, or train with ReLU6."
_AS_SLICE = (
    "Index with a constant range, which targets=[edgetpu] turns into a slice, or do this step in your application."
)
_AS_PRODUCT = "Multiply by the reciprocal if the divisor is constant, or do this step in your application."
_EXACT = (
    rewrites.leaky_relu_as_prelu,
    unfuse_activation,
    rewrites.unit_clamp_as_two_clamps,
    repeat_as_concatenation,
    rewrites.split_v_as_slices,
    rewrites.unpack_as_slices,
    rewrites.gather_as_slice,
    rewrites.squeeze_as_reshape,
    rewrites.padv2_as_pad,
    mirror_pad_as_slices,
    depth_to_space_as_transpose_conv,
    rewrites.equalise_dilation,
)


def _is_quantized(op: Op) -> bool:
    """Whether it gives 8-bit activations. An op on indices stays on the CPU whatever it is written as."""
    quantization = op.result.quantization
    return op.result.dtype in ("int8", "uint8") and quantization is not None and not quantization.is_per_channel


APPROXIMATIONS: list[Pass[Graph]] = [
    rewrites.hard_swish_as_product.where(_is_quantized),
    rewrites.gelu_as_sigmoid_product.where(_is_quantized),
]

# What it takes is Coral's table of supported operations, and two more ops that compiled models show.
EDGE_TPU = Runtime(
    takes(ops.Conv2D, version=5, limits=[limits.equal_dilation], remedy=REBUILD),
    takes(ops.DepthwiseConv2D, version=6, limits=[limits.equal_dilation]),
    takes(ops.TransposeConv, version=3, limits=[limits.no_activation], remedy=REBUILD),
    takes(ops.FullyConnected, version=9, limits=[limits.dense], remedy=REBUILD),
    takes(ops.AveragePool2D, ops.MaxPool2D, version=3, limits=[limits.no_activation]),
    takes(ops.Add, ops.Maximum, ops.Minimum, ops.Pad, ops.Split, version=4),
    takes(ops.Mul, ops.Sub, ops.Slice, version=5),
    takes(ops.Logistic, ops.Relu, ops.Relu6, ops.Tanh, ops.Pack, "UNIDIRECTIONAL_SEQUENCE_LSTM", version=3),
    takes(ops.L2Normalization, ops.Quantize, ops.Rsqrt, ops.SpaceToDepth, ops.SquaredDifference, version=2),
    takes(ops.ExpandDims, ops.ReluN1To1, version=1),
    takes(ops.Prelu, version=1, limits=[limits.slope_per_channel]),
    takes(ops.Softmax, version=3, limits=[limits.softmax]),
    takes(ops.Mean, version=3, limits=[limits.not_over_batch, limits.mean]),
    takes(ops.ReduceMax, ops.ReduceMin, version=3, limits=[limits.not_over_batch]),
    takes(ops.Sum, version=2, limits=[limits.not_over_batch]),
    takes(ops.Concatenation, version=3, limits=[limits.no_activation, limits.joined_constants]),
    takes(ops.Reshape, version=1, limits=[limits.relayout]),
    takes(ops.Transpose, version=5, limits=[limits.relayout]),
    takes(ops.Squeeze, version=2, limits=[limits.leading_axes]),
    takes(ops.StridedSlice, version=6, limits=[limits.plain_slice]),
    takes(ops.ResizeBilinear, ops.ResizeNearestNeighbor, version=4, limits=[limits.resize]),
    takes(ops.BatchMatMul, version=4, limits=[limits.undocumented]),
    takes(ops.Tile, version=2, limits=[limits.undocumented], remedy=REBUILD),
    lacks(ops.DepthToSpace, ops.LeakyRelu, ops.MirrorPad, ops.SplitV, version=2, remedy=REBUILD),
    lacks(ops.PadV2, ops.Unpack, version=4, remedy=REBUILD),
    lacks(ops.Relu0To1, remedy=REBUILD),
    lacks(ops.HardSwish, version=1, remedy=_APPROXIMATE),
    lacks(ops.Gelu, remedy=_APPROXIMATE),
    lacks(ops.Gather, version=5, remedy=_AS_SLICE),
    lacks(ops.Div, version=2, remedy=_AS_PRODUCT),
    lacks(ops.Cast, ops.Exp, version=1, remedy=ON_HOST),
    lacks(ops.ArgMax, ops.TopKV2, version=2, remedy=ON_HOST),
    lacks(ops.GatherNd, version=3, remedy=ON_HOST),
    lacks(ops.ArgMin, ops.FloorDiv, ops.FloorMod, remedy=ON_HOST),
    lacks(ops.Log, ops.Sqrt, version=1),
    lacks(ops.Abs, ops.Dequantize, version=4),
    passes=[static_shapes, ungroup, *(each.where(_is_quantized) for each in _EXACT)],
)
