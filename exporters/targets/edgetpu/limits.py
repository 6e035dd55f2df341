"""The limits of single ops in compiler 16. Each function yields blockers and doubts. `support` says for which ops."""

from collections.abc import Iterator
from math import prod

import numpy as np

from ...compiler.ir import ops
from ...compiler.ir.op import Op
from ...compiler.ir.values import Value
from ..devices.analysis import Finding, blocker, may_map, risk
from .rewrites import squeezes_only_leading_axes

SOFTMAX_LIMIT = 16_000  # the only size limit that Coral documents
# The largest cases seen to map.
RELAYOUT_ELEMENTS = 65_536
MEAN_ELEMENTS = 8_192
# The smallest cases seen to be refused.
BILINEAR_FACTOR = 15
RESIZED_SIDE = 1024

REBUILD = "Build with targets=[edgetpu], which rewrites it."
ON_HOST = "End the model before it (head=raw), and do this step in your application."
_SMALLER = "Use a smaller input.size, or end the model before it (head=raw)."


def undocumented(_: Op) -> Iterator[Finding]:
    yield may_map("Coral's documentation does not list it, but the compiler has been seen to put it on the Edge TPU.")


def no_activation(op: Op) -> Iterator[Finding]:
    if op.activation:
        yield blocker("It has a fused activation.", REBUILD)


def equal_dilation(op: ops.Convolution) -> Iterator[Finding]:
    if op.dilations[0] != op.dilations[1]:
        yield blocker("Its dilation differs between height and width.", REBUILD)


def dense(op: ops.FullyConnected) -> Iterator[Finding]:
    if prod(op.result.shape[:-1]) > 1:
        yield blocker(f"Its output {op.result.shape} has more than one row.", "Write the layer as a 1x1 convolution.")
    if op.has_per_channel_weights:
        yield risk(
            "Its weights have a scale per channel, which is newer than the compiler: results may be wrong.",
            "Build with targets=[edgetpu], which gives dense weights one scale.",
        )


def joined_constants(op: ops.Concatenation) -> Iterator[Finding]:
    constants = [value for value in op.inputs if value.is_constant]
    if constants and (len(op.inputs) != 2 or not all(map(_is_zero, constants))):
        yield blocker(
            "It concatenates a constant, which the Edge TPU supports only if that is all zeros and one of two inputs.",
            ON_HOST,
        )


def not_over_batch(op: ops.Reduction) -> Iterator[Finding]:
    if any(axis < op.x.rank - 3 for axis in op.reduced_axes()):
        yield blocker("It reduces over the batch.", "Leave the batch out of its axes.")


def mean(op: ops.Mean) -> Iterator[Finding]:
    shape, axes = op.x.shape, op.reduced_axes()
    if len(shape) - 1 in axes and shape[-1] % 4:
        yield blocker(f"It averages {shape[-1]} channels.", "Make their number a multiple of 4.")
    if (count := prod(shape[axis] for axis in axes)) > MEAN_ELEMENTS:
        yield risk(f"It averages {count:,} values; above {MEAN_ELEMENTS:,}, some are refused.", "Pool in two steps.")


def slope_per_channel(op: ops.Prelu) -> Iterator[Finding]:
    if prod(op.y.shape[:-1]) > 1:
        yield blocker("Its slope varies along more than the channels.", "Use one slope per channel.")


def softmax(op: ops.Softmax) -> Iterator[Finding]:
    if (length := prod(op.x.shape[-1:])) > SOFTMAX_LIMIT:
        yield blocker(f"It spans {length:,} elements, and the limit is {SOFTMAX_LIMIT:,}.", ON_HOST)
    if prod(op.x.shape[:-1]) > 1:
        yield may_map(
            "Coral documents only one row, but the compiler has been seen to put the softmax of attention on the Edge "
            "TPU."
        )
        if op.x.size > SOFTMAX_LIMIT:
            yield risk(f"It holds {op.x.size:,} elements; the limit of {SOFTMAX_LIMIT:,} may apply.", _SMALLER)


def leading_axes(op: ops.Squeeze) -> Iterator[Finding]:
    if not squeezes_only_leading_axes(op):
        yield blocker("It removes a dimension that is not a leading one.", REBUILD)


def plain_slice(op: ops.StridedSlice) -> Iterator[Finding]:
    if op.ellipsis_mask or op.new_axis_mask:
        yield blocker("It uses an ellipsis or adds an axis.", "Spell out every axis, and reshape separately.")
    if np.any(op.strides.constant != 1):
        yield risk("Coral documents only strides of 1.", "Use a strided convolution or SPACE_TO_DEPTH.")


def relayout(op: Op) -> Iterator[Finding]:
    if op.x.size >= RELAYOUT_ELEMENTS:
        yield risk(
            f"It moves {op.x.size:,} elements, and the compiler refuses some such ops from {RELAYOUT_ELEMENTS:,} "
            "elements up.",
            _SMALLER,
        )


def resize(op: ops.Resize) -> Iterator[Finding]:
    if not op.x.rank == op.result.rank == 4:
        return
    sides = op.result.shape[1:3]
    factor = max(after / max(before, 1) for before, after in zip(op.x.shape[1:3], sides, strict=True))
    if max(sides) >= RESIZED_SIDE:
        yield risk(f"Resizing to {RESIZED_SIDE} pixels or more is refused.", _SMALLER, expect_cpu=True)
    elif isinstance(op, ops.ResizeBilinear) and factor > 2:
        yield risk(
            f"It enlarges {factor:.3g} times, and the compiler refuses large factors to protect precision.",
            "Enlarge by 2 at a time, use nearest-neighbour, or resize on the host.",
            expect_cpu=factor >= BILINEAR_FACTOR,
        )


def _is_zero(value: Value) -> bool:
    return bool(np.all(value.constant == (value.quantization.zero_point if value.quantization else 0)))
