"""Passes on a finished 8-bit graph that replace ops that XNNPACK lacks, or runs slowly, with ones that it runs well.

A quick form is taken only where the table of kernel times says that it is so, and no later release is needed to run it.
Forms use only ops that the Edge TPU maps, and round once as the op itself does, unless they say otherwise.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from ...records.devices import Change
from ..ir import ops
from ..ir.builder import Builder
from ..ir.graph import Graph
from ..ir.op import Activation, Op
from ..ir.values import Quantization, Value
from ..passes import equivalents
from ..passes.base import Kind, Pass, Rewrite, run
from ..passes.base import rewrite as any_rewrite
from ..tflite.runtimes import needed_release
from .gains import fold_gains
from .kernel_times import kernel_time

_STEEPEST = 250  # XNNPACK refuses the whole file if a layer's result has a scale 256 times finer than its products'
_MOST_OPS = 32  # in one form, each of which adds some 150 bytes to the file
_WORTH_A_TABLE = 1 / 20  # of the file's time
_Form = Callable[[Builder, Kind], None]


def speed_up(graph: Graph, per_channel: bool = True, for_any_xnnpack: bool = False) -> list[Change]:
    """Gives the ops their quick forms, and returns the changes. Without `per_channel`, no weights get such scales."""
    passes = [*_FORMS, _slow_functions_as_tables(graph), fold_gains, *([product_as_depthwise] if per_channel else [])]
    return run([*passes, *([rescaling_as_sum.where(_is_8_bit)] if for_any_xnnpack else [])], graph)


def _slow_functions_as_tables(graph: Graph) -> Pass[Graph]:
    """The Edge TPU maps no table, so a function gets one only if it takes a real share of the file's time."""
    least = _WORTH_A_TABLE * sum(map(kernel_time, graph.ops))
    as_table = _where_quicker(ops.Rsqrt)(equivalents.function_as_table.edit.function)
    return as_table.where(lambda op: kernel_time(op) > least)


def _where_quicker(*kinds: type[Kind]) -> Callable[[_Form[Kind]], Rewrite[Kind]]:
    """Makes a pass of a function that builds another form of an 8-bit op."""

    def decorate(form: _Form[Kind]) -> Rewrite[Kind]:
        @functools.wraps(form)
        def try_form(builder: Builder, op: Kind) -> None:
            form(trial := Builder(builder.graph, builder.origin, []), op)
            is_quicker = 0 < len(trial.ops) <= _MOST_OPS and sum(map(kernel_time, trial.ops)) < kernel_time(op)
            if is_quicker and max(map(needed_release, trial.ops)) <= needed_release(op):
                builder.ops += trial.ops

        return any_rewrite(*kinds, exact=False)(try_form).where(_is_8_bit)

    return decorate


def _is_8_bit(op: Op) -> bool:
    return not op.x.is_constant and all(v.dtype == "int8" and v.quantization and v.size for v in (op.x, op.result))


def _parts(builder: Builder, x: Value) -> tuple[Value, Value]:
    """max(x, 0) and min(x, 0). With its zero point at one end of the integers, a tensor saturates at zero."""
    above, below = (builder.add(ops.Quantize([x]), Quantization("int8", x.quantized.scale, end)) for end in (-128, 127))
    return above, below


def _depthwise(builder: Builder, x: Value, steps: np.ndarray, scales: np.ndarray) -> ops.DepthwiseConv2D:
    """A depthwise convolution with these weights, and with the bias of zeros that old kernels need."""
    weights = builder.constant(steps, Quantization("int8", scales, 0, 3 * (scales.size > 1)))
    bias = builder.constant(np.zeros(x.shape[-1]), Quantization("int32", weights.quantized.scales * x.quantized.scale))
    return ops.DepthwiseConv2D([x, weights, bias])


@_where_quicker(ops.Prelu, ops.LeakyRelu)
def prelu_as_sum(builder: Builder, op: Op) -> None:
    """Scales the negative part alone, by slopes of any size and sign. One term of the sum is always zero.

    Before: PRELU(x, slopes)
    After:  max(x, 0) + min(x, 0) * slopes, with a QUANTIZE for each part
    """
    slopes = builder.scalar(op.alpha, op.x) if isinstance(op, ops.LeakyRelu) else op.inputs[1]
    above, below = _parts(builder, op.x)
    builder.add(ops.Add([above, builder.add(ops.Mul([below, slopes]), op.result.quantized)]), op.result)


@_where_quicker(ops.Abs)
def abs_as_difference(builder: Builder, op: ops.Abs) -> None:
    """Subtracts the negative part from the positive one.

    Before: ABS(x)
    After:  max(x, 0) - min(x, 0), with a QUANTIZE for each part
    """
    builder.add(ops.Sub(list(_parts(builder, op.x))), op.result)


@_where_quicker(ops.Relu, ops.Relu6, ops.ReluN1To1, ops.Relu0To1)
def clip_as_sum(builder: Builder, op: ops.Clip) -> None:
    """Fuses a clamp into a sum, since XNNPACK has no integer one that stands alone.

    Before: x ─ RELU
    After:  x ─ ADD 0 with RELU
    """
    kind = op.result.quantized
    ends = kind.quantize(np.array(op.bounds))
    for activation, clip in ops.CLIPS.items():
        if (kind.quantize(np.array(clip.bounds)) == ends).all():
            builder.add(ops.Add([op.x, builder.constant(0, _symmetric(kind))], activation=activation), op.result)
            return


@any_rewrite(ops.Quantize, exact=False)
def rescaling_as_sum(builder: Builder, op: ops.Quantize) -> None:
    """Changes a tensor's scale with a sum, since builds of XNNPACK round a QUANTIZE differently.

    Before: x ─ QUANTIZE to another scale
    After:  x ─ ADD 0
    """
    kind = op.result.quantized
    if 1 / _STEEPEST < op.x.quantized.scale / kind.scale < _STEEPEST and op.x.quantized.scale != kind.scale:
        builder.add(ops.Add([op.x, builder.constant(0, _symmetric(kind))]), op.result)


def _symmetric(kind: Quantization) -> Quantization:
    return Quantization("int8", kind.scale)


@_where_quicker(ops.HardSwish)
def hard_swish_as_products(builder: Builder, op: ops.HardSwish) -> None:
    """Spells out the hard-swish of a model that brought its own scales. The gate is rounded too, to 1 / 255.

    Before: HARD_SWISH(x)
    After:  x * relu6(x + 3) * (1 / 6)
    """
    kind = op.result.quantized
    if kind.scale >= 3 / 255:  # so that the gate's rounding moves no result by more than half a step
        three = builder.constant(127, Quantization("int8", 3 / 127))
        gate = builder.add(ops.Add([op.x, three], activation=Activation.relu6), Quantization.over((0, 6)))
        product = builder.add(ops.Mul([op.x, gate]), kind.with_scale(kind.scale * 6))
        builder.add(ops.Mul([product, builder.scalar(1 / 6, product)]), op.result)


@_where_quicker(ops.SquaredDifference)
def squared_difference_as_product(builder: Builder, op: ops.SquaredDifference) -> None:
    """Squares a difference. That is rounded too, which moves the largest results by two steps, and others by less.

    Before: SQUARED_DIFFERENCE(x, y)
    After:  d * d with d = x - y
    """
    reach = math.sqrt(op.result.quantized.bounds[1])
    difference = builder.add(ops.Sub([op.x, op.y]), Quantization.over((0, reach), symmetric=True))
    builder.add(ops.Mul([difference, difference]), op.result)


@_where_quicker(ops.AveragePool2D)
def average_pool_as_depthwise(builder: Builder, op: ops.AveragePool2D) -> None:
    """Convolves with equal weights. A pool does not count its padding, so a border is scaled up and rounded again.

    Before: x ─ AVERAGE_POOL_2D
    After:  x ─ DEPTHWISE_CONV_2D, and with padding ─ MUL by each place's window / what it covers of x
    """
    size = math.prod(op.window)
    mean = _depthwise(builder, op.x, np.ones((1, *op.window, op.x.shape[-1])), np.array([1 / size]))
    mean.strides, mean.is_same = op.strides, op.is_same
    sides = zip(op.x.shape[1:3], op.result.shape[1:3], op.window, op.strides, op.effective_pads(), strict=True)
    gains = size / np.outer(*(_covered(*side) for side in sides))
    if gains.max() == 1:
        mean.activation = op.activation
        builder.add(mean, op.result)
    elif gains.max() <= 4:  # a corner of an odd window; beyond that, the first rounding would grow to several steps
        kind = Quantization("int8", 1 / (255 // gains.max()), -128)  # in which 1 is exact
        factors = builder.constant(kind.quantize(gains[None, :, :, None]), kind)
        builder.add(ops.Mul([builder.add(mean), factors], activation=op.activation), op.result)


def _covered(length: int, count: int, window: int, stride: int, pads: tuple[int, int]) -> np.ndarray:
    """How many places of the input each window along one axis covers."""
    starts = np.arange(count) * stride - pads[0]
    return np.minimum(starts + window, length) - np.maximum(starts, 0)


@_where_quicker(ops.StridedSlice)
def subsampling_as_depthwise(builder: Builder, op: ops.StridedSlice) -> None:
    """Lets a convolution skip the pixels, since XNNPACK slices only without strides.

    Before: x ─ STRIDED_SLICE [:, 1::2, ::2, :]
    After:  x ─ SLICE [:, 1:, :, :] ─ DEPTHWISE_CONV_2D 1x1 with strides of 2
    """
    if op.x.rank != 4 or op.result.rank != 4 or not all(value.is_constant for value in op.inputs[1:]):
        return
    picked = [range(size)[entry] for size, entry in zip(op.x.shape, op.index(), strict=False) if type(entry) is slice]
    steps = [each.step for each in picked]
    if len(picked) != 4 or op.new_axis_mask or steps[::3] != [1, 1] or min(steps) < 1 or max(steps) == 1:
        return
    x, begin = op.x, [each.start for each in picked]
    if any(begin) or [len(range(0, size, step)) for size, step in zip(x.shape, steps, strict=True)] != op.result.shape:
        sizes = [each[-1] + 1 - each.start for each in picked]
        x = builder.add(ops.Slice([x, builder.constant(begin), builder.constant(sizes)]))
    copy = _depthwise(builder, x, np.ones((1, 1, 1, x.shape[-1])), np.ones(1))
    copy.strides = steps[1], steps[2]
    builder.add(copy, op.result)


@_where_quicker(ops.Gather)
def gather_whole_rows(builder: Builder, op: ops.Gather) -> None:
    """Gathers along the first axis, where each index copies one block, and not along the last.

    Before: x [1, 40, 40, 32] ─ GATHER along the channels
    After:  x ─ TRANSPOSE to [32, 1, 40, 40] ─ GATHER along the first axis ─ TRANSPOSE back
    """
    last = op.x.rank - 1
    if 0 < op.axis % op.x.rank == last and op.indices.rank == 1 and not op.batch_dims:
        rows = builder.add(ops.Gather([builder.transpose(op.x, [last, *range(last)]), op.indices]))
        builder.transpose(rows, [*range(1, last + 1), 0], op.result)


@_where_quicker(ops.Mul)
def product_as_depthwise(builder: Builder, op: ops.Mul) -> None:
    """Gives a picture's channels their gains with a convolution, whose kernel is the quicker one.

    Before: x ─ MUL by a constant for each channel
    After:  x ─ DEPTHWISE_CONV_2D 1x1, whose weights are ±1 with the gains as their scales
    """
    if op.x.rank != 4 or op.x.shape != op.result.shape or not op.y.is_constant:
        return
    if not 1 < op.y.size == op.y.shape[-1]:
        return
    gains = op.y.quantized.dequantize(op.y.constant).ravel()
    scales = np.where(gains, np.abs(gains), op.y.quantized.scale)
    if scales.max() * op.x.quantized.scale < _STEEPEST * op.result.quantized.scale:
        layer = _depthwise(builder, op.x, np.sign(gains).reshape(1, 1, 1, -1), scales)
        layer.activation = op.activation
        builder.add(layer, op.result)


_FORMS: list[Pass[Graph]] = [
    *(prelu_as_sum, abs_as_difference, clip_as_sum, hard_swish_as_products, squared_difference_as_product),
    *(average_pool_as_depthwise, subsampling_as_depthwise, gather_whole_rows),
    _where_quicker(ops.MirrorPad)(equivalents.mirror_pad_as_slices.edit.function),
    _where_quicker(ops.BroadcastTo)(equivalents.repeat_as_concatenation.edit.function),
]
