"""Passes on the float model that leave its results alone, and suit integer kernels better."""

from collections import Counter
from pathlib import Path

import numpy as np

from ...records.quantization import Kernels
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Activation, Tie
from ..passes.base import Pass, graph_pass, rewrite, run
from ..passes.sizes import fix_sizes
from ..tflite.reader import read
from .kernel_times import LANES
from .kernels import has_constant_parameters, reals, tie_of

_MASK = -1e4  # as good as minus infinity to a softmax, and a number that statistics can hold
_ON_A_MASKS_WAY = ops.Add, ops.Sub, ops.Mul, ops.Select, ops.SelectV2, ops.Extremum, ops.Concatenation


def is_quantized_already(graph: Graph) -> bool:
    """Whether the source model brings its own scales, as a QDQ model does."""
    return any(isinstance(op, ops.Quantize) for op in graph.ops)


def read_prepared(path: Path) -> Graph:
    """Reads the prepare stage's model. Every stage that does so gets the same ids."""
    return read(path)


def prepare(graph: Graph, kernels: Kernels = Kernels.xnnpack) -> Graph:
    """Runs the passes that these kernels need on the graph, and returns it."""
    run(
        [fix_sizes, share_slopes, global_pool_as_mean, arithmetic_as_product, add_n_as_sums, boolean_cast_as_select],
        graph,
    )
    if not is_quantized_already(graph):  # whose scales are given for the ops as they are
        run(_FORMS[kernels], graph)
    soften_masks(graph)
    _number_results(graph)
    return graph


def _number_results(graph: Graph) -> None:
    """Names results by their place within their origin, so that a plan's names hold whatever the weights are.

    Outputs get such a name too, since their own will go to a conversion's result.
    """
    counts = Counter[str]()
    for op in (op for op in graph.ops if op.origin.op):
        for value in op.outputs:
            value.name = f"{op.origin}_{count}" if (count := counts[str(op.origin)]) else str(op.origin)
            counts[str(op.origin)] += 1


@rewrite(ops.Prelu)
def share_slopes(builder: Builder, op: ops.Prelu) -> None:
    """Stores a slope once if it is the same at every place. Kernels are quicker then, and the Edge TPU needs it.

    Before: PRELU(x, slopes [96, 96, 16])
    After:  PRELU(x, slopes [1, 1, 16])
    """
    if (slopes := op.y.data) is None or op.y.dtype != "float32" or op.x.shape != op.result.shape:
        return
    first = slopes[(slice(1),) * (slopes.ndim - 1)]
    if first.size < slopes.size and (slopes == first).all():
        builder.add(ops.Prelu([op.x, builder.constant(first, "float32")]), op.result)


@rewrite(ops.AveragePool2D)
def global_pool_as_mean(builder: Builder, op: ops.AveragePool2D) -> None:
    """Frees an average from its input's scale, which a pool has to keep although an average varies far less.

    Before: x ─ AVERAGE_POOL_2D over the whole picture
    After:  x ─ MEAN(1, 2)
    """
    if list(op.window) == op.x.shape[1:3] and op.result.shape[1:3] == [1, 1] and not op.activation:
        builder.add(ops.Mean([op.x, builder.constant([1, 2])], keep_dims=True), op.result)


@rewrite(ops.Square, ops.Pow, ops.Neg, ops.Div, exact=False)
def arithmetic_as_product(builder: Builder, op: ops.Elementwise) -> None:
    """Replaces ops that lack a good integer kernel.

    Before: -x,     x / c,       x²,    x³,        x to the power of ±0.5
    After:  x * -1, x * (1 / c), x * x, x * x * x, SQRT or RSQRT
    """
    x, constant = op.x, op.y.data if isinstance(op, ops.Binary) else np.array(2)
    if x.dtype != "float32" or constant is None:
        return
    if isinstance(op, ops.Neg):
        builder.add(ops.Mul([x, builder.scalar(-1, x)]), op.result)
    elif isinstance(op, ops.Div):
        if constant.all():
            builder.add(ops.Mul([x, builder.constant(1 / constant, x.dtype)], activation=op.activation), op.result)
    elif x.shape == op.result.shape and (power := set(constant.flat)) in ({2}, {3}):
        builder.add(ops.Mul([x if power == {2} else builder.add(ops.Mul([x, x])), x]), op.result)
    elif x.shape == op.result.shape and power in ({0.5}, {-0.5}):
        builder.add(ops.Sqrt([x]) if power == {0.5} else ops.Rsqrt([x]), op.result)


@rewrite(ops.AddN)
def add_n_as_sums(builder: Builder, op: ops.AddN) -> None:
    """Adds two operands at a time, since ADD_N has no integer kernel.

    Before: ADD_N(a, b, c)
    After:  (a + b) + c
    """
    total, *others = op.inputs
    for count, other in enumerate(others, 1):
        total = builder.add(ops.Add([total, other]), op.result if count == len(others) else None)


@rewrite(ops.HardSwish, exact=False)
def hard_swish_as_gate(builder: Builder, op: ops.HardSwish) -> None:
    """Spells out a hard-swish. XNNPACK has no integer one, and LiteRT's takes several times as long as three ops.

    Before: HARD_SWISH(x)
    After:  x * relu6(x + 3) * (1 / 6)
    """
    gate = builder.add(ops.Add([op.x, builder.constant(3, "float32")], activation=Activation.relu6))
    builder.add(ops.Mul([builder.add(ops.Mul([op.x, gate])), builder.constant(1 / 6, "float32")]), op.result)


@rewrite(ops.TransposeConv)
def sub_pixel_convolution(builder: Builder, op: ops.TransposeConv) -> None:
    """Computes all places of a narrow upsampling at once, which fills the kernel's lanes and gives each its own scale.

    Before: x ─ TRANSPOSE_CONV 2x2 with strides of 2, to 1 channel
    After:  x ─ CONV_2D 1x1 to 4 channels ─ DEPTH_TO_SPACE
    """
    (channels, side, other_side, depth), (_, height, width, _) = op.weights.shape, op.x.shape
    is_tiling = (
        side == other_side > 1 and op.strides == (side, side) and op.result.shape[1:3] == [height * side, width * side]
    )
    if not is_tiling or channels >= LANES or op.x.dtype != "float32" or not has_constant_parameters(op):
        return
    weights = op.weights.constant.transpose(1, 2, 0, 3).reshape(-1, 1, 1, depth)
    bias = np.tile(op.bias.constant, side**2) if op.bias else np.zeros(len(weights))
    constants = [builder.constant(each, "float32") for each in (weights, bias)]
    places = builder.add(ops.Conv2D([op.x, *constants], activation=op.activation))
    builder.add(ops.DepthToSpace([places], block_size=side), op.result)


@rewrite(ops.Cast)
def boolean_cast_as_select(builder: Builder, op: ops.Cast) -> None:
    """Turns booleans into numbers with an op that can write quantized ones.

    Before: CAST(x) to float32
    After:  SELECT_V2(x, 1, 0)
    """
    if (op.x.dtype, op.result.dtype) == ("bool", "float32"):
        builder.add(ops.SelectV2([op.x, builder.scalar(1, op.result), builder.scalar(0, op.result)]), op.result)


@graph_pass()
def soften_masks(graph: Graph) -> bool:
    """Clamps the huge constants that mask a softmax's scores.

    Before: SOFTMAX(scores + [0, -inf])
    After:  SOFTMAX(scores + [0, -10000])
    """
    scores = {op.x for op in graph.ops if isinstance(op, ops.Softmax)}
    for op in reversed(graph.ops):
        if op.result in scores and (isinstance(op, _ON_A_MASKS_WAY) or tie_of(op) == Tie.picks):
            scores.update(reals(op.inputs))
    masks = [value for value in scores if value.is_constant and np.abs(value.constant).max(initial=0) > -_MASK]
    for mask in masks:
        mask.data = np.asarray(mask.constant.clip(_MASK, -_MASK))
    return bool(masks)


# Kernels that have an op of their own for something keep that op.
_FORMS: dict[Kernels, list[Pass[Graph]]] = {
    Kernels.xnnpack: [hard_swish_as_gate, sub_pixel_convolution],
    Kernels.edgetpu: [hard_swish_as_gate],
    Kernels.gpu: [],
    Kernels.micro: [],
    Kernels.vela: [],
}
