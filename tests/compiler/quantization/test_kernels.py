"""The table of integer kernels, against the kernels themselves."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

from edgebake.compiler.quantization.kernels import KERNELS
from edgebake.compiler.tflite.precision import float_ops
from edgebake.records.quantization import Precision, Rule
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, quantize, sqnr

X, Y, SHAPE = 0, 1, [1, 4, 4, 4]
RANDOM = np.random.default_rng(1)
PADDING, AXIS, HALVES = [[0, 0], [1, 1], [1, 1], [0, 0]], np.int32(3), [[1, 4, 4, 2]] * 2
KERNEL, BIAS, CHOICE = RANDOM.normal(size=(4, 3, 3, 4)), RANDOM.normal(size=4), RANDOM.random(SHAPE) > 0.5
POSITIVE = ("DIV", "LOG", "RSQRT", "SQRT")
COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
OPS = {
    **dict.fromkeys(("ABS", "ELU", "EXP", "HARD_SWISH", "LOG", "LOGISTIC", "LOG_SOFTMAX", "RELU", "RELU6"), ([X],)),
    **dict.fromkeys(("RELU_0_TO_1", "RELU_N1_TO_1", "RSQRT", "SQRT", "TANH"), ([X],)),
    **dict.fromkeys(("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"), ([X, Y],)),
    **dict.fromkeys(("SELECT", "SELECT_V2"), ([CHOICE, X, Y],)),
    **{name: ([X, Y], getattr(s, f"{name.title()}OptionsT")()) for name in ("ADD", "SUB", "MUL", "DIV")},
    **dict.fromkeys(COMPARISONS, ([X, Y], None, None, ["bool"])),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"), ([X, [1]], s.ReducerOptionsT(), [[1, 4, 4]])),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), ([X], s.Pool2DOptionsT(0, 1, 1, 2, 2))),
    "ARG_MAX": ([X, AXIS], s.ArgMaxOptionsT(s.TensorType.INT32), [[1, 4, 4]], ["int32"]),
    "ARG_MIN": ([X, AXIS], s.ArgMinOptionsT(s.TensorType.INT32), [[1, 4, 4]], ["int32"]),
    "BATCH_MATMUL": ([X, Y], s.BatchMatMulOptionsT()),
    "BATCH_TO_SPACE_ND": ([X, [1, 1], [[1, 0], [0, 0]]], None, [[1, 3, 4, 4]]),
    "BROADCAST_TO": ([X, [2, 4, 4, 4]], None, [[2, 4, 4, 4]]),
    "CONCATENATION": ([X, Y], s.ConcatenationOptionsT(3), [[1, 4, 4, 8]]),
    "CONV_2D": ([X, KERNEL, BIAS], s.Conv2DOptionsT(0, 1, 1)),
    "DEPTHWISE_CONV_2D": ([X, KERNEL[:1], BIAS], s.DepthwiseConv2DOptionsT(0, 1, 1, 1)),
    "DEPTH_TO_SPACE": ([X], s.DepthToSpaceOptionsT(2), [[1, 8, 8, 1]]),
    "EXPAND_DIMS": ([X, np.int32(0)], None, [[1, *SHAPE]]),
    "FULLY_CONNECTED": ([X, KERNEL[:, 0, 0], BIAS], s.FullyConnectedOptionsT(keepNumDims=True)),
    "GATHER": ([X, [3, 0, 1, 1]], s.GatherOptionsT(3)),
    "GATHER_ND": ([X, [[0, 2]]], None, [[1, 4, 4]]),
    "GELU": ([X], s.GeluOptionsT()),
    "L2_NORMALIZATION": ([X], s.L2NormOptionsT()),
    "LEAKY_RELU": ([X], s.LeakyReluOptionsT(0.1)),
    "MIRROR_PAD": ([X, PADDING], s.MirrorPadOptionsT(), [[1, 6, 6, 4]]),
    "PACK": ([X, Y], s.PackOptionsT(2), [[2, *SHAPE]]),
    "PAD": ([X, PADDING], None, [[1, 6, 6, 4]]),
    "PADV2": ([X, PADDING, 0.5], None, [[1, 6, 6, 4]]),
    "PRELU": ([X, [0.1, -0.6, 1.4, 0.3]],),
    "RESHAPE": ([X, [4, 16]], None, [[4, 16]]),
    "RESIZE_BILINEAR": ([X, [8, 8]], s.ResizeBilinearOptionsT(), [[1, 8, 8, 4]]),
    "RESIZE_NEAREST_NEIGHBOR": ([X, [8, 8]], s.ResizeNearestNeighborOptionsT(), [[1, 8, 8, 4]]),
    "REVERSE_V2": ([X, [1]],),
    "SLICE": ([X, [0, 0, 0, 1], HALVES[0]], None, HALVES[:1]),
    "SOFTMAX": ([X], s.SoftmaxOptionsT(1.0)),
    "SPACE_TO_BATCH_ND": ([X, [2, 2], [[0, 0], [0, 0]]], None, [[4, 2, 2, 4]]),
    "SPACE_TO_DEPTH": ([X], s.SpaceToDepthOptionsT(2), [[1, 2, 2, 16]]),
    "SPLIT": ([AXIS, X], s.SplitOptionsT(2), HALVES),
    "SPLIT_V": ([X, [2, 2], AXIS], s.SplitVOptionsT(2), HALVES),
    "SQUEEZE": ([X], s.SqueezeOptionsT([0]), [SHAPE[1:]]),
    "STRIDED_SLICE": ([X, [0] * 4, SHAPE, [1, 1, 1, 2]], s.StridedSliceOptionsT(), HALVES[:1]),
    "TILE": ([X, [2, 1, 1, 1]], None, [[2, 4, 4, 4]]),
    "TOPK_V2": ([X, np.int32(2)], None, HALVES, ["float32", "int32"]),
    "TRANSPOSE": ([X, [0, 3, 1, 2]],),
    "TRANSPOSE_CONV": ([[1, 8, 8, 4], KERNEL, X, BIAS], s.TransposeConvOptionsT(0, 2, 2), [[1, 8, 8, 4]]),
    "UNPACK": ([X], s.UnpackOptionsT(4, 3), [[1, 4, 4]] * 4),
}
ROWS = [(name, bits) for name, kernel in KERNELS.items() for bits in ("int8", "int16") if getattr(kernel, bits)]


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize(("name", "bits"), ROWS)
def test_each_row_runs_and_is_right(name, bits, kernels):
    sketch = Sketch(SHAPE, SHAPE)
    sketch.op(name, *OPS[name])
    # The second input is on another grid, and ties and near ties are left to chance nowhere.
    samples = [[x, y * 3] for x, y in sketch.samples(low=0.2 if name in POSITIVE else -1)]
    if name in (*COMPARISONS, "ARG_MAX", "ARG_MIN", "TOPK_V2"):
        samples = [[np.sign(x) * np.ceil(np.abs(x) * 4) / 4, np.rint(y) + 0.1] for x, y in samples]
        samples = [[x, np.where(CHOICE, 0, y).astype("f")] for x, y in samples] + [[0 * x for x in samples[0]]]
    quantized = quantize(sketch.graph, samples, [Rule(precision=Precision(bits))])
    (op,) = (op for op in quantized.ops if quantized.op_name(op) == {"DIV": "RSQRT"}.get(name, name))

    assert not float_ops(quantized)
    assert bits in map(quantized.dtype, op.inputs)
    assert sqnr(sketch.graph, quantized, samples, kernels) > (25 if bits == "int8" else 40)
