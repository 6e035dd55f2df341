"""Replaces TensorFlow's pools of volumes, which its converter leaves as Flex ops."""

from collections.abc import Sequence

from ..ir import ops
from ..ir.builder import Builder
from ..ir.values import Value
from ..passes.base import rewrite
from .writer import flex_node

_POOLS = {"FlexMaxPool3D": ops.MaxPool2D, "FlexAvgPool3D": ops.AveragePool2D}


@rewrite(ops.Opaque, exact=False)
def split_3d_pools(builder: Builder, op: ops.Opaque) -> None:
    """Pools over the height and width, and then over the depth.

    Before: x [n, d, h, w, c] ─ MaxPool3D
    After:  x as [n * d, h, w, c] ─ MAX_POOL_2D ─ as [n, d, h * w, c] ─ MAX_POOL_2D
    """
    if op.code not in _POOLS or (attributes := flex_node(op).attr)["data_format"].s == b"NCDHW":
        return
    (batch, depth, *picture), window, strides = op.x.shape, attributes["ksize"].list.i, attributes["strides"].list.i

    def pooled(x: Value, shape: Sequence[int], sizes: tuple[int, int], steps: tuple[int, int]) -> Value:
        is_same = attributes["padding"].s == b"SAME"
        return builder.add(_POOLS[op.code]([builder.reshape(x, shape)], window=sizes, strides=steps, is_same=is_same))

    flat = pooled(op.x, [batch * depth, *picture], (window[2], window[3]), (strides[2], strides[3]))
    y = pooled(flat, [batch, depth, flat.shape[1] * flat.shape[2], picture[2]], (window[1], 1), (strides[1], 1))
    builder.reshape(y, op.result)
