"""Turns explicit padding into what a file can say: SAME, none, or an op of its own."""

from dataclasses import replace

import numpy as np

from ...records.errors import StageError
from ..ir import ops
from ..ir.builder import Builder
from ..ir.dims import is_open, stand_ins
from ..ir.graph import Graph
from ..ir.values import Value
from .base import graph_pass
from .peephole import Editor, rule


def has_no_explicit_pads(graph: Graph) -> bool:
    """Whether every op with a window is SAME or VALID."""
    return all(op.pads == ops.NO_PADS for op in graph.all_ops() if isinstance(op, ops.Windowed))


@graph_pass(ensures=[has_no_explicit_pads])
def choose_padding(graph: Graph) -> bool:
    """Chooses SAME where that gives the same result at every size that the input can have, and else pads apart.

    Before: x [15, 15] ─ CONV_2D 3x3, stride 2, pads 1      x [16, 16] ─ CONV_2D 3x3, stride 2, pads 1
    After:  x ─ CONV_2D SAME                                x ─ PAD ─ CONV_2D VALID
    """
    is_changed = False
    for each in graph.graphs():
        given, each.ops = each.ops, []
        for op in given:
            if isinstance(op, ops.Windowed) and op.pads != ops.NO_PADS:
                _choose(Builder(each, op.origin), op)
                is_changed = True
            else:
                each.ops.append(op)
    return is_changed


@rule(ops.Convolution)
def absorb_pad(editor: Editor, op: ops.Convolution) -> Value | None:
    """Takes a PAD into the convolution after it, where that saves an op.

    Before: x ─ PAD ─ CONV_2D VALID
    After:  x ─ CONV_2D with pads, which become SAME
    """
    pad = editor.writer(op.x, ops.Pad)
    if not pad or op.is_same or not pad.paddings.is_constant or pad.paddings.constant[[0, 3]].any():
        return None
    (top, bottom), (left, right) = (pad.paddings.constant[1:3] + op.pads).tolist()
    padded = replace(op, inputs=[pad.x, *op.inputs[1:]], pads=((top, bottom), (left, right)))
    return editor.rebuild(padded, op.result) if op.pads != ops.NO_PADS or _can_be(padded, is_same=True) else None


def _choose(builder: Builder, op: ops.Windowed) -> None:
    is_valid = _can_be(op, is_same=False)
    plain = replace(op, inputs=list(op.inputs), pads=ops.NO_PADS, is_same=not is_valid and _can_be(op, is_same=True))
    margins = np.array([(0, 0), *op.pads, (0, 0)])
    if is_valid or plain.is_same:
        builder.add(plain, op.result)
    elif isinstance(plain, ops.TransposeConv):
        size = plain.output_shape
        plain.output_shape = builder.constant(size.integers + margins.sum(1))
        whole = builder.add(plain, op.result.quantization)
        builder.add(ops.Slice([whole, builder.constant(margins[:, 0]), size]), op.result)
    elif isinstance(plain, ops.Convolution):
        plain.x = builder.add(ops.Pad([op.x, builder.constant(margins)]))
        builder.add(plain, op.result)
    else:
        raise StageError(
            f"The {op.name} at {op.result.name} is padded by {op.pads}, and TFLite's pools know only SAME padding. "
            "Pad its input in the model, and give the pool no padding."
        )


def _can_be(op: ops.Windowed, *, is_same: bool) -> bool:
    """Whether SAME, or else VALID, puts the same windows in the same places as the op's own pads."""
    if is_open(*op.pads[0], *op.pads[1]):
        return is_same and op.pads == op.same_pads()
    picture = op.result if isinstance(op, ops.TransposeConv) else op.x
    for dim, stride, reach, (before, after) in zip(picture.dims[1:3], op.strides, op.reach, op.pads, strict=True):
        # The padding of SAME depends only on what the stride leaves over.
        for size in stand_ins(dim, stride, reach):
            windows = -(-size // stride) if is_same else (size - reach) // stride + 1
            missing = max(0, (windows - 1) * stride + reach - size)
            if before != missing // 2 or windows != (size + before + after - reach) // stride + 1:
                return False
    return True
