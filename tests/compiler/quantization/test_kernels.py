"""The integer types that each op's definition lists, against the kernels themselves."""

import numpy as np
import pytest

from edgebake.compiler.ir.op import DEFINITIONS
from edgebake.compiler.ir.summary import float_ops
from edgebake.records.quantization import Precision, Rule
from tests.compiler.quantization.sketch import KERNEL_SETS, Sketch, quantize, sqnr

X, Y, SHAPE = "x", "y", [1, 4, 4, 4]
RANDOM = np.random.default_rng(1)
PADDING, AXIS, SAME = [[0, 0], [1, 1], [1, 1], [0, 0]], 3, {"is_same": True}
KERNEL, BIAS, CHOICE = RANDOM.normal(size=(4, 3, 3, 4)), RANDOM.normal(size=4), RANDOM.random(SHAPE) > 0.5
POSITIVE = ("DIV", "LOG", "RSQRT", "SQRT")
COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
OPS = {  # the inputs of each, and its attributes
    **dict.fromkeys(("ABS", "ELU", "EXP", "HARD_SWISH", "LOG", "LOGISTIC", "LOG_SOFTMAX", "RELU", "RELU6"), ([X],)),
    **dict.fromkeys(("RELU_0_TO_1", "RELU_N1_TO_1", "RSQRT", "SQRT", "TANH", "GELU", "L2_NORMALIZATION"), ([X],)),
    **dict.fromkeys(("ADD", "SUB", "MUL", "DIV", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"), ([X, Y],)),
    **dict.fromkeys((*COMPARISONS, "BATCH_MATMUL", "PACK"), ([X, Y],)),
    **dict.fromkeys(("SELECT", "SELECT_V2"), ([CHOICE, X, Y],)),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REVERSE_V2"), ([X, [1]],)),
    **dict.fromkeys(("MAX_POOL_2D", "AVERAGE_POOL_2D"), ([X], {"window": (2, 2), **SAME})),
    **dict.fromkeys(("ARG_MAX", "ARG_MIN"), ([X, AXIS],)),
    **dict.fromkeys(("DEPTH_TO_SPACE", "SPACE_TO_DEPTH"), ([X], {"block_size": 2})),
    **dict.fromkeys(("MIRROR_PAD", "PAD"), ([X, PADDING],)),
    **dict.fromkeys(("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), ([X, [8, 8]],)),
    "BATCH_TO_SPACE_ND": ([X, [1, 1], [[1, 0], [0, 0]]],),
    "BROADCAST_TO": ([X, [2, 4, 4, 4]],),
    "CONCATENATION": ([X, Y], {"axis": AXIS}),
    "CONV_2D": ([X, KERNEL, BIAS], SAME),
    "DEPTHWISE_CONV_2D": ([X, KERNEL[:1], BIAS], SAME),
    "EXPAND_DIMS": ([X, 0],),
    "FULLY_CONNECTED": ([X, KERNEL[:, 0, 0], BIAS], {"keep_num_dims": True}),
    "GATHER": ([X, [3, 0, 1, 1]], {"axis": AXIS}),
    "GATHER_ND": ([X, [[0, 2]]],),
    "LEAKY_RELU": ([X], {"alpha": 0.1}),
    "PADV2": ([X, PADDING, 0.5],),
    "PRELU": ([X, [0.1, -0.6, 1.4, 0.3]],),
    "RESHAPE": ([X, [4, 16]],),
    "SLICE": ([X, [0, 0, 0, 1], [1, 4, 4, 2]],),
    "SOFTMAX": ([X],),
    "SPACE_TO_BATCH_ND": ([X, [2, 2], [[0, 0], [0, 0]]],),
    "SPLIT": ([AXIS, X], {"num_splits": 2}),
    "SPLIT_V": ([X, [2, 2], AXIS],),
    "SQUEEZE": ([X], {"squeeze_dims": (0,)}),
    "STRIDED_SLICE": ([X, [0] * 4, SHAPE, [1, 1, 1, 2]],),
    "TILE": ([X, [2, 1, 1, 1]],),
    "TOPK_V2": ([X, 2],),
    "TRANSPOSE": ([X, [0, 3, 1, 2]],),
    "TRANSPOSE_CONV": ([[1, 8, 8, 4], KERNEL, X, BIAS], {"strides": (2, 2), **SAME}),
    "UNPACK": ([X], {"axis": AXIS}),
}
COMPUTING = {name: kind for name, kind in DEFINITIONS.items() if "QUANTIZE" not in name}
ROWS = [(name, bits) for name, kind in COMPUTING.items() for bits in ("int8", "int16") if bits in kind.versions]


@pytest.mark.parametrize("kernels", KERNEL_SETS)
@pytest.mark.parametrize(("name", "bits"), ROWS)
def test_each_row_runs_and_is_right(name, bits, kernels):
    sketch = Sketch(SHAPE, SHAPE)
    sketch.op(DEFINITIONS[name], *OPS[name])
    # The second input has another scale, and ties and near ties are left to chance nowhere.
    samples = [[x, y * 3] for x, y in sketch.samples(low=0.2 if name in POSITIVE else -1)]
    if name in (*COMPARISONS, "ARG_MAX", "ARG_MIN", "TOPK_V2"):
        samples = [[np.sign(x) * np.ceil(np.abs(x) * 4) / 4, np.rint(y) + 0.1] for x, y in samples]
        samples = [[x, np.where(CHOICE, 0, y).astype("f")] for x, y in samples] + [[0 * x for x in samples[0]]]
    quantized = quantize(sketch.graph, samples, [Rule(precision=Precision(bits))])
    (op,) = (op for op in quantized.ops if op.name == {"DIV": "RSQRT"}.get(name, name))

    assert not float_ops(quantized)
    assert bits in [value.dtype for value in op.inputs]
    assert sqnr(sketch.graph, quantized, samples, kernels) > (25 if bits == "int8" else 40)
